package surface

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/build"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/image"
	enginenet "github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

const composeProject = "com.docker.compose.project"

// stock is everything that a container daemon holds.
type stock struct {
	containers []container.Summary
	volumes    []volume.Volume
	networks   []enginenet.Summary
	images     []image.Summary
	cache      []build.CacheRecord
}

func takeStock(ctx context.Context, engine *client.Client) (stock, error) {
	ping, err := engine.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	if err != nil {
		return stock{}, err
	}
	// Containers come last, so that whatever a new one uses is seen to be in use.
	volumes, errVolumes := engine.VolumeList(ctx, client.VolumeListOptions{})
	networks, errNetworks := engine.NetworkList(ctx, client.NetworkListOptions{})
	images, errImages := engine.ImageList(ctx, client.ImageListOptions{All: true})
	all, errContainers := engine.ContainerList(ctx, client.ContainerListOptions{All: true})
	var usage client.DiskUsageResult
	if ping.BuilderVersion != "" { // Podman names no builder, and its build cache is images
		usage, err = engine.DiskUsage(ctx, client.DiskUsageOptions{BuildCache: true, Verbose: true})
	}
	return stock{all.Items, volumes.Items, networks.Items, images.Items, usage.BuildCache.Items},
		errors.Join(errVolumes, errNetworks, errImages, errContainers, err)
}

// appraisal turns a stock into items.
type appraisal struct {
	containers
	Listing
	baseline map[string]bool
	needed   map[string]string // by id: why a thing must stay for the sake of another
	ours     map[string]bool   // ids and Compose projects that belong to this task's containers
}

func (s containers) appraise(all stock) Listing {
	a := appraisal{containers: s, baseline: s.recorded("container"), needed: map[string]string{}, ours: map[string]bool{}}
	a.addContainers(all.containers)
	for _, v := range all.volumes {
		options, _ := json.Marshal(v.Options) // a map of strings always encodes
		anonymous := len(v.Name) == 64 && a.ours["volume "+v.Name]
		a.add(Item{ID: "volume " + v.Name, Name: "volume " + v.Name, Value: s.digest(v.Driver, string(options)), Needed: true},
			anonymous || a.ours["project "+v.Labels[composeProject]])
	}
	for _, n := range all.networks {
		// By name: a daemon gives its default bridge a new id at every start.
		a.add(Item{ID: "network " + n.Name, Name: "network " + n.Name, Value: n.Driver, Needed: true}, a.ours["project "+n.Labels[composeProject]])
	}
	a.addImages(all.images)
	slices.SortFunc(all.cache, func(a, b build.CacheRecord) int { return b.CreatedAt.Compare(a.CreatedAt) })
	for _, record := range all.cache {
		// Its description is a command line, which may hold a secret.
		a.add(Item{ID: "cache " + record.ID, Name: "build-cache " + record.ID, Detail: record.Type}, false)
	}
	return a.Listing
}

// add lists an item, and reports whether it will outlive the scrub.
func (a *appraisal) add(item Item, attributable bool, aliases ...string) (stays bool) {
	item.Spared = cmp.Or(item.Spared, a.keptAs(append(aliases, item.Name)))
	unchanged := a.baseline[item.ID] && slices.ContainsFunc(a.Baseline["container"], func(was Item) bool { return was.ID == item.ID && was.Value == item.Value })
	switch {
	case item.Spared != "" || a.recording():
	case unchanged:
		if strings.HasPrefix(item.ID, "container ") || strings.HasPrefix(item.ID, "volume ") {
			a.Survivors = append(a.Survivors, Note{item.Name, inBaseline + "; its content is not compared"})
		}
	case a.needed[item.ID] != "":
		item.Spared = a.needed[item.ID]
	case len(a.Neighbours) > 0 && !attributable:
		item.Spared = "may belong to the running task of " + a.Neighbours[0].Name + "; it goes when all are idle"
	}
	a.Items = append(a.Items, item)
	return item.Spared != "" || a.baseline[item.ID]
}

func (a *appraisal) keptAs(names []string) string {
	return a.kept(func(k rules.Keep) bool {
		return slices.ContainsFunc(names, func(name string) bool { return pattern.Text(k.Container, name) })
	})
}

func (a *appraisal) addContainers(all []container.Summary) {
	own := ownContainer()
	for _, c := range all {
		item := Item{ID: "container " + c.ID, Name: "container " + shortID(c.ID), Detail: string(c.State) + ", from " + c.Image}
		if len(c.Names) > 0 {
			item.Name = "container " + strings.TrimPrefix(c.Names[0], "/")
		}
		if own(c.ID) {
			item.Spared = "scrub runs in it"
		}
		ours := a.attributable(c)
		stays := a.add(item, ours)
		for _, id := range uses(c) {
			if stays {
				a.needed[id] = "used by " + item.Name + ", which stays"
			}
			a.ours[id] = a.ours[id] || ours
		}
	}
}

// uses returns the ids of what a container depends on.
func uses(c container.Summary) []string {
	ids := []string{"image " + imageID(c.ImageID)}
	for _, m := range c.Mounts {
		if m.Type == "volume" {
			ids = append(ids, "volume "+m.Name)
		}
	}
	if c.NetworkSettings != nil {
		for name := range c.NetworkSettings.Networks {
			ids = append(ids, "network "+name)
		}
	}
	if project := c.Labels[composeProject]; project != "" {
		ids = append(ids, "project "+project)
	}
	return ids
}

// attributable reports whether a container mounts, or was composed in, a
// folder that is this task's alone. A daemon does not record who asked.
func (a *appraisal) attributable(c container.Summary) bool {
	paths := []string{c.Labels[composeProject+".working_dir"]}
	for _, m := range c.Mounts {
		if m.Type == "bind" {
			paths = append(paths, m.Source)
		}
	}
	theirs := func(path string) bool {
		return slices.ContainsFunc(a.Neighbours, func(u *account.User) bool { return u.Home != "/" && pattern.Within(u.Home, path) })
	}
	return !slices.ContainsFunc(paths, theirs) && slices.ContainsFunc(paths, func(path string) bool {
		root := a.rootOf(path)
		return path != "" && root != "/" && (a.rootAmong(path, a.Policy.Workspaces) || a.rootAmong(path, a.Policy.Restore) && pattern.Within(a.User.Home, root))
	})
}

// addImages lists each image after its tags and its children.
func (a *appraisal) addImages(all []image.Summary) {
	parents, depth := map[string]string{}, map[string]int{}
	for _, m := range all {
		parents[m.ID] = imageID(m.ParentID)
	}
	for _, m := range all {
		for id := m.ID; parents[id] != "" && depth[m.ID] < len(all); id = parents[id] {
			depth[m.ID]++
		}
	}
	slices.SortStableFunc(all, func(x, y image.Summary) int { return depth[y.ID] - depth[x.ID] })
	for _, m := range all {
		item := Item{ID: "image " + m.ID, Name: "image " + shortID(m.ID), Needed: true}
		var aliases []string
		for _, tag := range slices.DeleteFunc(m.RepoTags, func(tag string) bool { return tag == "<none>:<none>" }) {
			names := []string{"image " + tag, "image " + familiarTag(tag)}
			// An added image that is in use cannot lose its last tag. A moved tag is put back.
			if !a.baseline[item.ID] && !a.baseline["tag "+tag] {
				a.needed["tag "+tag] = a.needed[item.ID]
			}
			a.add(Item{ID: "tag " + tag, Name: "tag " + familiarTag(tag), Value: m.ID, Needed: true, Detail: "names image " + shortID(m.ID)}, false, names...)
			item.Detail, aliases = "tagged "+familiarTag(tag), append(aliases, names...)
		}
		if a.add(item, false, aliases...) {
			a.needed["image "+parents[m.ID]] = "a layer of " + item.Name + ", which stays"
		}
	}
}

// familiarTag drops what Podman puts before the names that people use.
func familiarTag(tag string) string {
	for _, prefix := range []string{"docker.io/library/", "docker.io/", "localhost/"} {
		tag = strings.TrimPrefix(tag, prefix)
	}
	return tag
}

// imageID adds the prefix that Podman leaves out in some of its answers.
func imageID(id string) string {
	if id == "" || strings.Contains(id, ":") {
		return id
	}
	return "sha256:" + id
}

func shortID(id string) string {
	id = strings.TrimPrefix(id, "sha256:")
	return id[:min(12, len(id))]
}

// ownContainer returns a test for the id of the container that scrub runs in.
// No one sign is always there, so any will do.
func ownContainer() func(id string) bool {
	signs := proc.Cgroup(os.Getpid())
	podman, _ := proc.ReadFile("/run/.containerenv")
	table, _ := mounts.All()
	for _, m := range table {
		if slices.Contains([]string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/run/.containerenv"}, m.Mountpoint) {
			signs += " " + m.Root
		}
	}
	host, _ := os.Hostname()
	return func(id string) bool { return strings.Contains(signs+string(podman), id) || host == shortID(id) }
}
