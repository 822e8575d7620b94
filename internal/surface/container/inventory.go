package container

import (
	"context"
	"errors"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/build"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/image"
	enginenet "github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/plugin"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"
)

// sorts are in an order in which they can be removed. Tags go among the images.
var sorts = strings.Fields("service config secret swarm pod container volume network history image cache plugin")

func sortOf(id string) string {
	if sort, _, _ := strings.Cut(id, " "); sort != "tag" {
		return sort
	}
	return "image"
}

// inventory is everything that a container daemon holds.
type inventory struct {
	containers []container.Summary
	volumes    []volume.Volume
	networks   []enginenet.Summary
	images     []image.Summary
	pods       []pod
	plugins    []plugin.Plugin
	cache      []build.CacheRecord
	history    []string
	node       swarm.Info
	services   []swarm.Service
	configs    []swarm.Config
	secrets    []swarm.Secret

	cluster bool             // its swarm may have other nodes, so what that holds is not listed
	unseen  map[string]error // by sort
}

// note records that a sort could not be listed. A daemon that lacks it holds none.
func (all *inventory) note(sort string, err error) {
	if err != nil && !errdefs.IsNotFound(err) {
		all.unseen[sort] = err
	}
}

func takeInventory(ctx context.Context, d *engine) (inventory, error) {
	all := inventory{unseen: map[string]error{}}
	if d.isPodman() { // its build cache is images
		all.takeSecrets(ctx, d)
	} else {
		plugins, err := d.PluginList(ctx, client.PluginListOptions{})
		all.plugins = plugins.Items
		all.note("plugin", err)
		all.cache, err = d.buildCache(ctx)
		all.note("cache", err)
		all.history, err = d.buildHistory(ctx)
		all.note("history", err)
		all.takeSwarm(ctx, d)
	}
	// Containers come after what they use, so that whatever a new one uses is seen to be in use.
	volumes, errVolumes := d.VolumeList(ctx, client.VolumeListOptions{})
	networks, errNetworks := d.NetworkList(ctx, client.NetworkListOptions{})
	images, errImages := d.ImageList(ctx, client.ImageListOptions{All: true})
	list, errContainers := d.ContainerList(ctx, client.ContainerListOptions{All: true})
	all.containers, all.volumes, all.networks, all.images = list.Items, volumes.Items, networks.Items, images.Items
	if d.isPodman() {
		var err error
		all.pods, err = d.pods(ctx)
		all.note("pod", err)
	}
	return all, errors.Join(errVolumes, errNetworks, errImages, errContainers)
}
