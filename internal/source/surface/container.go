package surface

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/fault"
)

const engineTime = 2 * time.Minute

// containers is the surface of what a Docker or Podman daemon holds. An item's
// id is a sort and the daemon's name for the thing, such as "volume data".
type containers struct{ *Scope }

func (containers) Name() string { return "container" }

// List gives the items in an order in which they can be removed.
func (s containers) List(ctx context.Context) (Listing, error) {
	var listing Listing
	err := s.connect(ctx, func(ctx context.Context, engine *client.Client) error {
		stock, err := takeStock(ctx, engine)
		if err == nil {
			listing = s.appraise(stock)
		}
		return err
	})
	return listing, err
}

func (s containers) Undo(ctx context.Context, change Change) error {
	sort, id, _ := strings.Cut(change.Item().ID, " ")
	if change.Was != nil && sort != "tag" {
		return fault.New("create it again as it was, or run `scrub baseline update`", "the baseline holds no copy of a %s, so it cannot be restored", sort)
	}
	return s.connect(ctx, func(ctx context.Context, engine *client.Client) (err error) {
		switch sort {
		case "container":
			if ownContainer()(id) {
				return fmt.Errorf("scrub runs in %s", change.Now.Name)
			}
			// Podman's forced removal would first give it ten seconds to act.
			_, _ = engine.ContainerKill(ctx, id, client.ContainerKillOptions{Signal: "KILL"})
			_, err = engine.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true})
		case "volume":
			_, err = engine.VolumeRemove(ctx, id, client.VolumeRemoveOptions{})
		case "network":
			_, err = engine.NetworkRemove(ctx, id, client.NetworkRemoveOptions{})
		case "tag":
			return s.undoTag(ctx, engine, id, change)
		case "image":
			err = removeImage(ctx, engine, id)
		case "cache":
			_, err = engine.BuildCachePrune(ctx, client.BuildCachePruneOptions{All: true, Filters: client.Filters{}.Add("id", id)})
		}
		if errdefs.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// connect takes nothing from the environment: DOCKER_HOST may be the task's.
func (s containers) connect(ctx context.Context, work func(context.Context, *client.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, engineTime)
	defer cancel()
	path := s.User.Expand(strings.TrimPrefix(s.Policy.Containers.Socket, "unix://"))
	engine, err := client.New(client.WithHost("unix://"+path), client.WithDialContext(func(ctx context.Context, _, _ string) (net.Conn, error) {
		if s.rootOf(path) != "" {
			return dialAs(ctx, s.User, path)
		}
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}))
	if err == nil {
		defer engine.Close() //nolint:errcheck // only idle connections are closed
		if err = work(ctx, engine); !client.IsErrConnectionFailed(err) {
			return err
		}
	}
	return fault.New("start the daemon, or correct containers.socket in the policy", "no container daemon answers at %s: %w", path, err)
}

func (s containers) undoTag(ctx context.Context, engine *client.Client, tag string, change Change) error {
	if change.Was != nil {
		return retag(ctx, engine, change.Was)
	}
	images, err := engine.ImageList(ctx, client.ImageListOptions{All: true})
	i := slices.IndexFunc(images.Items, func(m image.Summary) bool { return m.ID == change.Now.Value && slices.Contains(m.RepoTags, tag) })
	if i < 0 {
		return err
	}
	// A daemon deletes an image with its last tag, so a recorded one gets its own back first.
	if s.recorded("container")["image "+change.Now.Value] {
		own := slices.DeleteFunc(s.recordedAs("container", "tag "), func(was Item) bool { return was.Value != change.Now.Value })
		if len(own) == 0 && len(images.Items[i].RepoTags) == 1 {
			return fault.New("give the image a tag of its own, then run `scrub baseline update`", "removing this tag would delete a recorded image that has no other")
		}
		for _, was := range own {
			if err := retag(ctx, engine, &was); err != nil {
				return err
			}
		}
	}
	if _, err = engine.ImageRemove(ctx, tag, client.ImageRemoveOptions{}); errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func retag(ctx context.Context, engine *client.Client, was *Item) error {
	_, err := engine.ImageTag(ctx, client.ImageTagOptions{Source: was.Value, Target: strings.TrimPrefix(was.ID, "tag ")})
	if errdefs.IsNotFound(err) {
		return fault.New("pull or build the image again, or run `scrub baseline update`", "the image that it named has been deleted")
	}
	return err
}

// removeImage forces only where no container is in the way, since Podman would
// remove that too. Parents are never pruned: they may be recorded.
func removeImage(ctx context.Context, engine *client.Client, id string) error {
	all, err := engine.ContainerList(ctx, client.ContainerListOptions{All: true})
	if err != nil {
		return err
	}
	used := false
	for _, c := range all.Items {
		used = used || imageID(c.ImageID) == id
	}
	_, err = engine.ImageRemove(ctx, id, client.ImageRemoveOptions{Force: !used})
	return err
}
