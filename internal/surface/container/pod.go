package container

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	"github.com/moby/moby/api/types/container"

	"github.com/scrub/scrub/internal/surface"
)

// pod is one of Podman's. Its Docker API shows only the pod's containers, and will
// not remove the infra container among them.
type pod struct {
	ID, Name, InfraID string
	Containers        []struct{ ID string }
}

func (d *engine) podsPath() string { return "/v" + d.libpod + "/libpod/pods/" }

func (d *engine) pods(ctx context.Context) (pods []pod, err error) {
	err = d.ask(ctx, http.MethodGet, d.podsPath()+"json", func(in *json.Decoder) error { return in.Decode(&pods) })
	return pods, err
}

func (d *engine) removePod(ctx context.Context, id string) error {
	path := d.podsPath() + url.PathEscape(id)
	// A forced removal would first give it ten seconds to act.
	_ = d.ask(ctx, http.MethodPost, path+"/kill?signal=SIGKILL", nil)
	return d.ask(ctx, http.MethodDelete, path+"?force=true", nil)
}

// addPods adds all containers too. A pod takes its containers with it, so it stays
// if one of them does, and then so does its infra container.
func (a *appraisal) addPods(pods []pod, all []container.Summary) {
	infra := map[string]bool{}
	for _, p := range pods {
		infra[p.InfraID] = true
	}
	a.addContainers(slices.DeleteFunc(slices.Clone(all), func(c container.Summary) bool { return infra[c.ID] }))
	for _, p := range pods {
		item, ours := surface.Item{ID: "pod " + p.ID, Name: "pod " + p.Name}, false
		for _, member := range p.Containers {
			ours = ours || a.ours["container "+member.ID]
			if a.staying[member.ID] || a.baseline["container "+member.ID] {
				a.needed[item.ID] = "holds container " + shortID(member.ID) + ", which stays"
			}
		}
		if a.add(item, ours) {
			a.needed["container "+p.InfraID] = "part of " + item.Name + ", which stays"
		}
		a.ours["container "+p.InfraID] = ours
	}
	a.addContainers(slices.DeleteFunc(slices.Clone(all), func(c container.Summary) bool { return !infra[c.ID] }))
}
