package container

import (
	"context"
	"slices"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
)

const swarmService = "com.docker.swarm.service.id" // a label of each container that a service runs

// inSwarm reports whether a daemon is a node of a swarm.
func inSwarm(node swarm.Info) bool {
	return node.LocalNodeState != "" && node.LocalNodeState != swarm.LocalNodeStateInactive
}

// soleNode reports whether all that a swarm holds is this machine's.
func soleNode(node swarm.Info) bool { return node.ControlAvailable && node.Nodes == 1 }

// takeSwarm adds what a swarm holds, unless that is other machines' too.
func (all *inventory) takeSwarm(ctx context.Context, d *engine) {
	info, err := d.Info(ctx, client.InfoOptions{})
	all.node = info.Info.Swarm
	all.note("swarm", err)
	switch {
	case err != nil || inSwarm(all.node) && !soleNode(all.node):
		all.cluster = true
	case inSwarm(all.node):
		services, err := d.ServiceList(ctx, client.ServiceListOptions{})
		all.note("service", err)
		configs, err := d.ConfigList(ctx, client.ConfigListOptions{})
		all.note("config", err)
		all.services, all.configs = services.Items, configs.Items
		all.takeSecrets(ctx, d)
	}
}

func (all *inventory) takeSecrets(ctx context.Context, d *engine) {
	secrets, err := d.SecretList(ctx, client.SecretListOptions{})
	all.secrets = secrets.Items
	all.note("secret", err)
}

// addSwarm adds Podman's secrets too.
func (a *appraisal) addSwarm(all inventory) {
	node := surface.Item{ID: "swarm " + all.node.NodeID, Name: "swarm", Needed: true}
	add := func(item surface.Item) (stays bool) {
		stays = a.add(item, false)
		if stays {
			a.needed[node.ID] = "holds " + item.Name + ", which stays"
		}
		return stays
	}
	for _, service := range all.services {
		item := surface.Item{ID: "service " + service.ID, Name: "service " + service.Spec.Name, Needed: true}
		used := []string{"work of " + service.ID}
		if runs := service.Spec.TaskTemplate.ContainerSpec; runs != nil {
			item.Value = a.Digest(slices.Concat([]string{runs.Image}, runs.Command, runs.Args, runs.Env)...)
			for _, secret := range runs.Secrets {
				used = append(used, "secret "+secret.SecretID)
			}
			for _, config := range runs.Configs {
				used = append(used, "config "+config.ConfigID)
			}
		}
		if add(item) {
			for _, id := range used {
				a.needed[id] = "used by " + item.Name + ", which stays"
			}
		}
	}
	for _, config := range all.configs {
		add(surface.Item{ID: "config " + config.ID, Name: "config " + config.Spec.Name, Needed: true})
	}
	for _, secret := range all.secrets {
		add(surface.Item{ID: "secret " + secret.ID, Name: "secret " + secret.Spec.Name, Needed: true})
	}
	swarmStays := inSwarm(all.node) && a.add(node, false)
	const clusters = "it is the swarm's, which may hold other machines' work"
	for _, c := range all.containers {
		switch service := c.Labels[swarmService]; {
		case service == "":
		case all.cluster || all.unseen["service"] != nil:
			a.needed["container "+c.ID] = clusters
		default: // a service replaces its containers as it likes
			a.needed["container "+c.ID] = a.needed["work of "+service]
		}
	}
	for _, n := range all.networks {
		switch builtIn := n.Ingress || n.Name == "docker_gwbridge"; {
		case all.cluster && (builtIn || n.Scope == "swarm"):
			a.needed["network "+n.Name] = clusters
		case swarmStays && builtIn:
			a.needed["network "+n.Name] = "part of the swarm, which stays"
		}
	}
}

// leaveSwarm ends a swarm that has no other node.
func (d *engine) leaveSwarm(ctx context.Context) error {
	info, err := d.Info(ctx, client.InfoOptions{})
	switch node := info.Info.Swarm; {
	case err != nil || !inSwarm(node):
		return err
	case !soleNode(node):
		return fault.New("run `docker swarm leave`, or `scrub baseline update` if it is meant", "the daemon has joined other machines, whose work it may hold")
	}
	_, err = d.SwarmLeave(ctx, client.SwarmLeaveOptions{Force: true})
	return err
}
