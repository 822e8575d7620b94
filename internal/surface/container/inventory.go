package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strconv"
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

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

const (
	composeProject = "com.docker.compose.project"
	notCompared    = surface.InBaseline + "; its content is not compared"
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

// Neighbour is another user of the same container daemon.
type Neighbour struct {
	Name    string
	Busy    bool     // its task may be alive
	Folders []string // those that are its alone
	// Compares says that its own scrubs compare the daemon too, with Recorded and Keep.
	Compares bool
	Recorded []surface.Item
	Keep     []rules.Keep
}

// appraisal turns an inventory into items.
type appraisal struct {
	Surface
	surface.Listing
	neighbours []Neighbour
	busy       string // the name of one of them, if any is
	baseline   map[string]bool
	looked     map[string]bool   // the sorts that the baseline has
	unjudged   map[string]bool   // the other sorts, if the daemon holds any such thing
	needed     map[string]string // by id: why a thing must stay for the sake of another
	ours       map[string]bool   // ids and Compose projects that belong to this task's containers
	waiting    map[string]bool   // ids that stay only because a neighbour is busy
	staying    map[string]bool   // by the daemon's id, the containers that outlive the scrub
}

func (s Surface) newAppraisal(neighbours []Neighbour) *appraisal {
	a := &appraisal{
		Surface: s, neighbours: neighbours, baseline: s.RecordedIDs("container"), looked: map[string]bool{}, unjudged: map[string]bool{},
		needed: map[string]string{}, ours: map[string]bool{}, waiting: map[string]bool{}, staying: map[string]bool{},
	}
	if i := slices.IndexFunc(neighbours, func(n Neighbour) bool { return n.Busy }); i >= 0 {
		a.busy = neighbours[i].Name
	}
	// Only an update gets this far with a daemon that is new to the baseline, and it shows all that it records.
	newDaemon := !s.LookedAt(aspect.ContainerDaemon)
	for _, sort := range sorts {
		a.looked[sort] = newDaemon || s.LookedAt(aspect.Containers(sort))
	}
	return a
}

func (s Surface) appraise(all inventory) *appraisal {
	var neighbours []Neighbour
	if s.Neighbours != nil { // only now, or a task that has just begun would lose what the inventory has of it
		neighbours = s.Neighbours()
	}
	a := s.newAppraisal(neighbours)
	// A build cache that has nothing older than the baseline was empty then.
	older := slices.ContainsFunc(all.cache, func(r build.CacheRecord) bool { return r.CreatedAt.Before(s.Recorded) })
	a.looked["cache"] = a.looked["cache"] || !older
	a.addSwarm(all)
	a.addPods(all.pods, all.containers)
	for _, v := range all.volumes {
		options, _ := json.Marshal(v.Options) // a map of strings always encodes
		anonymous := len(v.Name) == 64 && a.ours["volume "+v.Name]
		item := surface.Item{ID: "volume " + v.Name, Name: "volume " + v.Name, Value: s.Digest(v.Driver, string(options)), Needed: true}
		if a.add(item, anonymous || a.ours["project "+v.Labels[composeProject]]) {
			a.needed["plugin "+v.Driver] = "used by " + item.Name + ", which stays"
		}
	}
	for _, n := range all.networks {
		// By name: a daemon gives its default bridge a new id at every start.
		item := surface.Item{ID: "network " + n.Name, Name: "network " + n.Name, Value: n.Driver, Needed: n.Scope != "swarm" || !all.cluster}
		if a.add(item, a.ours["project "+n.Labels[composeProject]]) {
			a.needed["plugin "+n.Driver] = "used by " + item.Name + ", which stays"
		}
	}
	a.addImages(all.images)
	a.addBuilds(all.history, all.cache)
	for _, p := range all.plugins {
		settings := slices.Concat([]string{p.ID, strconv.FormatBool(p.Enabled)}, p.Settings.Args, p.Settings.Env)
		a.add(surface.Item{ID: "plugin " + p.Name, Name: "plugin " + p.Name, Value: s.Digest(settings...), Needed: true}, false)
	}
	slices.SortStableFunc(a.Items, func(x, y surface.Item) int {
		return slices.Index(sorts, sortOf(x.ID)) - slices.Index(sorts, sortOf(y.ID))
	})
	a.accountForSorts(all)
	if !a.Recording() {
		a.Survivors = append(a.Survivors, surface.Note{Name: "events at " + s.socket(), Why: "the daemon's log of recent events has names, labels and the commands of `exec`, and cannot be cleared"})
	}
	return a
}

// accountForSorts notes the sorts that were seen, and names those that were not.
func (a *appraisal) accountForSorts(all inventory) {
	if all.cluster {
		a.gap("swarm", "its services, configs and secrets may be other machines' too, so they are not compared")
	}
	for _, sort := range sorts {
		switch err := all.unseen[sort]; {
		case err != nil:
			a.gap("container "+sort, "it could not be listed: "+err.Error())
			a.Items = append(a.Items, a.RecordedAs("container", sort+" ")...)
		case all.cluster && slices.Contains([]string{"service", "config", "secret"}, sort):
			a.Items = append(a.Items, a.RecordedAs("container", sort+" ")...)
		case a.Recording():
			a.Listing.Looked = a.Listing.Looked.With(aspect.Containers(sort))
		case a.unjudged[sort]:
			a.gap("container "+sort, surface.NotLookedAt)
		}
	}
}

func (a *appraisal) gap(name, why string) {
	a.Gaps = append(a.Gaps, surface.Note{Name: name, Why: why})
}

// add lists an item, and reports whether it will outlive the scrub.
func (a *appraisal) add(item surface.Item, attributable bool, aliases ...string) (stays bool) {
	names := slices.Concat(aliases, []string{item.Name})
	item.Spared = cmp.Or(item.Spared, a.keptAs(names))
	unchanged := a.baseline[item.ID] && slices.ContainsFunc(a.Baseline["container"], func(was surface.Item) bool { return was.ID == item.ID && was.Value == item.Value })
	switch sort := sortOf(item.ID); {
	case item.Spared != "" || a.Recording():
	case unchanged:
		if sort == "container" || sort == "volume" || sort == "plugin" {
			a.Survivors = append(a.Survivors, surface.Note{Name: item.Name, Why: notCompared})
		}
	case !a.looked[sort] && !a.baseline[item.ID]:
		item.Spared, a.unjudged[sort] = surface.NotLookedAt, true
	case a.needed[item.ID] != "":
		item.Spared = a.needed[item.ID]
	case !a.baseline[item.ID] && a.wantedByNeighbour(item, names) != "":
		item.Spared = a.wantedByNeighbour(item, names)
	case a.busy != "" && !attributable:
		item.Spared, a.waiting[item.ID] = "may belong to the running task of "+a.busy+"; it goes when all are idle", true
	}
	a.Items = append(a.Items, item)
	return item.Spared != "" || a.baseline[item.ID]
}

// wantedByNeighbour says why another user's scrubs would miss an item, or returns "".
func (a *appraisal) wantedByNeighbour(item surface.Item, names []string) string {
	// Other values are keyed, and so differ from one baseline to the next.
	same := func(was surface.Item) bool {
		return was.ID == item.ID && (was.Value == item.Value || !strings.HasPrefix(item.ID, "tag "))
	}
	for _, n := range a.neighbours {
		switch {
		case slices.ContainsFunc(n.Recorded, same):
			return "in the baseline of " + n.Name + ", who shares the daemon"
		case slices.ContainsFunc(n.Keep, keepsOneOf(names)):
			return "kept by the policy of " + n.Name + ", who shares the daemon"
		}
	}
	return ""
}

func keepsOneOf(names []string) func(rules.Keep) bool {
	return func(k rules.Keep) bool {
		return slices.ContainsFunc(names, func(name string) bool { return pattern.Text(k.Container, name) })
	}
}

func (a *appraisal) keptAs(names []string) string { return a.Kept(keepsOneOf(names)) }

func (a *appraisal) addContainers(all []container.Summary) {
	own := ownContainer()
	for _, c := range all {
		item := surface.Item{ID: "container " + c.ID, Name: "container " + shortID(c.ID), Detail: string(c.State) + ", from " + c.Image}
		if len(c.Names) > 0 {
			item.Name = "container " + strings.TrimPrefix(c.Names[0], "/")
		}
		if own(c.ID) {
			item.Spared = "scrub runs in it"
		}
		paths := boundPaths(c)
		neighbour := a.neighbourAt(paths)
		if neighbour.Compares && !neighbour.Busy && c.State == container.StateRunning && !a.inOwnFolder(paths) {
			// Its jobs need not be tasks that scrub was told of.
			a.needed[item.ID] = "it runs in a folder of " + neighbour.Name + ", whose own scrub removes it"
		}
		ours := a.ours[item.ID] || neighbour.Name == "" && a.inOwnFolder(paths)
		stays := a.add(item, ours)
		a.ours[item.ID], a.staying[c.ID] = ours, stays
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

// boundPaths returns what a container mounts, and where it was composed. A daemon
// does not record who asked, so only these tell whose it is.
func boundPaths(c container.Summary) []string {
	paths := []string{c.Labels[composeProject+".working_dir"]}
	for _, m := range c.Mounts {
		if m.Type == "bind" {
			paths = append(paths, m.Source)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// neighbourAt returns the neighbour in whose folders one of the paths lies, or nobody.
func (a *appraisal) neighbourAt(paths []string) Neighbour {
	for _, n := range a.neighbours {
		for _, folder := range n.Folders {
			if folder != "/" && slices.ContainsFunc(paths, func(path string) bool { return pattern.Within(folder, path) }) {
				return n
			}
		}
	}
	return Neighbour{}
}

// inOwnFolder reports whether one of the paths lies in a folder that is this task's alone.
func (a *appraisal) inOwnFolder(paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		root := a.RootOf(path)
		return root != "/" && (a.RootAmong(path, a.Policy.Workspaces) || a.RootAmong(path, a.Policy.Restore) && pattern.Within(a.User.Home, root))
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
		item := surface.Item{ID: "image " + m.ID, Name: "image " + shortID(m.ID), Needed: true}
		var aliases []string
		for _, tag := range slices.DeleteFunc(m.RepoTags, func(tag string) bool { return tag == "<none>:<none>" }) {
			names := []string{"image " + tag, "image " + familiarTag(tag)}
			// An added image that is in use cannot lose its last tag. A moved tag is put back.
			if !a.baseline[item.ID] && !a.baseline["tag "+tag] {
				a.needed["tag "+tag] = a.needed[item.ID]
			}
			a.add(surface.Item{ID: "tag " + tag, Name: "tag " + familiarTag(tag), Value: m.ID, Needed: true, Detail: "names image " + shortID(m.ID)}, false, names...)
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
