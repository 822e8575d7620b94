package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
)

// Surface is the surface of what a Docker or Podman daemon holds. An item's
// id is a sort and the daemon's name for the thing, such as "volume data".
type Surface struct{ *Scope }

// Name implements surface.Surface.
func (Surface) Name() string { return "container" }

// List gives the items in an order in which they can be removed.
func (s Surface) List(ctx context.Context) (surface.Listing, error) {
	var listing surface.Listing
	unrecorded := s.LookedAt(aspect.ContainerDaemon) && !s.LookedAt(aspect.Containers("container"))
	err := s.connect(ctx, func(brief context.Context, d *engine) error {
		if unrecorded {
			listing.Gaps = []surface.Note{{Name: "containers at " + s.socket(), Why: "the daemon was down when the baseline was recorded, so nothing of it is touched; if all that it holds is yours, run `scrub baseline update --all`"}}
			return nil
		}
		all, err := takeInventory(brief, d)
		if err != nil {
			return err
		}
		a := s.appraise(all)
		if s.Traces != nil {
			a.follow(brief, d, all.containers, all.volumes)
		}
		if s.Recording() { // a large volume may take longer than a daemon is given
			a.recordVolumes(ctx, d, all)
		} else {
			a.compareVolumes(ctx, d, all)
			a.noteLosses()
		}
		listing = a.Listing
		listing.Looked = listing.Looked.With(aspect.ContainerDaemon)
		return nil
	})
	switch excused := errors.Is(err, errDown) && s.Policy.Containers.Optional; {
	case excused && s.Recording():
		return surface.Listing{Looked: aspect.Set{aspect.ContainerDaemon}}, nil
	case excused && unrecorded:
		return surface.Listing{Survivors: []surface.Note{{Name: "containers at " + s.socket(), Why: "the daemon is down, as it was for the baseline, so no task can read them"}}}, nil
	}
	return listing, err
}

// Undo implements surface.Surface.
func (s Surface) Undo(ctx context.Context, change surface.Change) error {
	sort, id, _ := strings.Cut(change.Item().ID, " ")
	limit := engineTime
	if change.Was != nil {
		limit = copyTime
	}
	return s.connectFor(ctx, limit, func(ctx context.Context, d *engine) error {
		switch {
		case sort == "tag":
			return s.undoTag(ctx, d, id, change)
		case sort+" " == contentPrefix:
			return s.undoContent(ctx, d, id, change.Was)
		case change.Now == nil:
			return s.remake(ctx, d, change.Was)
		case change.Was != nil && sort != "cache":
			return noCopy(sort)
		}
		if err := d.remove(ctx, sort, id); err != nil && !errdefs.IsNotFound(err) {
			return err
		}
		if sort == "container" {
			s.Traces.removed(id)
		}
		return nil
	})
}

func (d *engine) remove(ctx context.Context, sort, id string) (err error) {
	switch sort {
	case "service":
		_, err = d.ServiceRemove(ctx, id, client.ServiceRemoveOptions{})
	case "config":
		_, err = d.ConfigRemove(ctx, id, client.ConfigRemoveOptions{})
	case "secret":
		_, err = d.SecretRemove(ctx, id, client.SecretRemoveOptions{})
	case "swarm":
		err = d.leaveSwarm(ctx)
	case "pod":
		err = d.removePod(ctx, id)
	case "container":
		err = d.removeContainer(ctx, id)
	case "volume":
		_, err = d.VolumeRemove(ctx, id, client.VolumeRemoveOptions{})
	case "network":
		err = persist(ctx, saying("in use by task"), func() error { // a removed service's tasks end in their own time
			_, err := d.NetworkRemove(ctx, id, client.NetworkRemoveOptions{})
			return err
		})
	case "history":
		err = d.forgetBuild(ctx, id)
	case "image":
		err = removeImage(ctx, d.Client, id)
	case "cache":
		_, err = d.BuildCachePrune(ctx, client.BuildCachePruneOptions{All: true, Filters: client.Filters{}.Add("id", id)})
	case "plugin":
		_, err = d.PluginRemove(ctx, id, client.PluginRemoveOptions{Force: true})
	}
	return err
}

func (d *engine) removeContainer(ctx context.Context, id string) error {
	if ownContainer()(id) {
		return fmt.Errorf("scrub runs in container %s", shortID(id))
	}
	// Podman's forced removal would first give it ten seconds to act.
	_, _ = d.ContainerKill(ctx, id, client.ContainerKillOptions{Signal: "KILL"})
	return persist(ctx, saying("already in progress"), func() error { // one that was run with --rm removes itself
		_, err := d.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true})
		return err
	})
}

func (s Surface) undoTag(ctx context.Context, d *engine, tag string, change surface.Change) error {
	if change.Was != nil {
		return s.retag(ctx, d, change.Was)
	}
	images, err := d.ImageList(ctx, client.ImageListOptions{All: true})
	i := slices.IndexFunc(images.Items, func(m image.Summary) bool { return m.ID == change.Now.Value && slices.Contains(m.RepoTags, tag) })
	if i < 0 {
		return err
	}
	// A daemon deletes an image with its last tag, so a recorded one gets its own back first.
	if s.RecordedIDs("container")["image "+change.Now.Value] {
		own := slices.DeleteFunc(s.RecordedAs("container", "tag "), func(was surface.Item) bool { return was.Value != change.Now.Value })
		if len(own) == 0 && len(images.Items[i].RepoTags) == 1 {
			return fault.New("give the image a tag of its own, then run `scrub baseline update`", "removing this tag would delete a recorded image that has no other")
		}
		for _, was := range own {
			if err := s.retag(ctx, d, &was); err != nil {
				return err
			}
		}
	}
	if _, err = d.ImageRemove(ctx, tag, client.ImageRemoveOptions{}); errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (s Surface) retag(ctx context.Context, d *engine, was *surface.Item) error {
	if err := s.Copies.load(ctx, d, was.Value); err != nil {
		return err
	}
	_, err := d.ImageTag(ctx, client.ImageTagOptions{Source: was.Value, Target: strings.TrimPrefix(was.ID, "tag ")})
	return err
}

// removeImage forces only where no container is in the way, since Podman would
// remove that too. Parents are never pruned: they may be recorded.
func removeImage(ctx context.Context, api *client.Client, id string) error {
	all, err := api.ContainerList(ctx, client.ContainerListOptions{All: true})
	if err != nil {
		return err
	}
	used := false
	for _, c := range all.Items {
		used = used || imageID(c.ImageID) == id
	}
	_, err = api.ImageRemove(ctx, id, client.ImageRemoveOptions{Force: !used})
	return err
}
