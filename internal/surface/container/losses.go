package container

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
)

// noteLosses names what has been deleted during a task, and cannot be brought back. Its absence
// carries nothing to the next task, and a shut gate would not return it, so it is no finding.
// A volume with files is not among these: a later task may rely on its data, so it stays a finding.
func (a *appraisal) noteLosses() {
	if !a.Opened["container"] {
		return
	}
	present, lost := map[string]bool{}, map[string]bool{}
	for _, item := range a.Items {
		present[item.ID] = true
	}
	for _, was := range a.Baseline["container"] {
		switch sort, id, _ := strings.Cut(was.ID, " "); {
		case present[was.ID]:
		case sort == "container", sort == "image" && !a.Copies.has(id):
			lost[was.ID] = true
		}
	}
	var names []string
	for _, was := range a.Baseline["container"] {
		ofLostImage := strings.HasPrefix(was.ID, "tag ") && lost["image "+was.Value]
		if !lost[was.ID] && !ofLostImage {
			continue
		}
		a.Lost = append(a.Lost, was.ID)
		if !strings.HasPrefix(was.ID, "image ") && !a.IsAdmins("container", was) { // an image goes by its tags
			names = append(names, was.Name)
		}
	}
	if len(names) > 0 {
		a.Warnings = append(a.Warnings, "these were deleted during the task, and scrub has no copy: "+strings.Join(surface.Abridged(names), ", "))
	}
}

func (s *Scope) sealJSON(value any) []byte {
	text, _ := json.Marshal(value) // the daemon sent it as JSON
	return s.Seal(string(text))
}

// recipeOf returns what it takes to make a network again, or nil for a swarm's.
func (s *Scope) recipeOf(n network.Network) []byte {
	if n.Scope == "swarm" {
		return nil
	}
	return s.sealJSON(client.NetworkCreateOptions{
		Driver: n.Driver, EnableIPv6: &n.EnableIPv6, IPAM: &n.IPAM, Internal: n.Internal, Attachable: n.Attachable,
		ConfigOnly: n.ConfigOnly, ConfigFrom: n.ConfigFrom.Network, Options: n.Options, Labels: n.Labels,
	})
}

// remake makes a deleted network, or a deleted volume that held no data, as it was recorded.
func (s Surface) remake(ctx context.Context, d *engine, was *surface.Item) error {
	sort, name, _ := strings.Cut(was.ID, " ")
	if sort == "image" {
		return s.Copies.load(ctx, d, name)
	}
	if was.Saved == nil {
		return fault.New("if it can be done without, or once you have made it again, "+s.Acceptance(), "the baseline holds no copy of the %s, so it cannot be restored", sort)
	}
	recipe, err := s.Unseal(was)
	if err != nil {
		return err
	}
	if sort == "volume" {
		var options client.VolumeCreateOptions
		if err = json.Unmarshal([]byte(recipe), &options); err == nil {
			_, err = d.VolumeCreate(ctx, options)
		}
		return err
	}
	var options client.NetworkCreateOptions
	if err = json.Unmarshal([]byte(recipe), &options); err == nil {
		_, err = d.NetworkCreate(ctx, name, options)
	}
	return err
}

func noCopy(sort string) error {
	return fault.New("create it again as it was, or run `scrub baseline update`", "the baseline holds no copy of the %s, so it cannot be restored", sort)
}
