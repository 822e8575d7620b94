package container

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/build"
	"github.com/moby/moby/api/types/container"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/rules"
)

const (
	composeProject = "com.docker.compose.project"
	notCompared    = surface.InBaseline + "; its content is not compared"
)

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
		item.Saved = s.recipeOf(n.Network)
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
	switch sort := sortOf(item.ID); {
	case item.Spared != "" || a.Recording():
	case a.unchanged(item):
		if sort == "container" || sort == "plugin" {
			a.Survivors = append(a.Survivors, surface.Note{Name: item.Name, Why: notCompared})
		}
	case a.IsAdmins("container", item):
		item.Spared = surface.TheAdmins
	case !a.looked[sort] && !a.baseline[item.ID]:
		item.Spared, a.unjudged[sort] = surface.NotLookedAt, true
	case a.needed[item.ID] != "":
		item.Spared = a.needed[item.ID]
	case !a.baseline[item.ID] && a.wantedByNeighbour(item, names) != "":
		item.Spared = a.wantedByNeighbour(item, names)
	case a.busy != "" && !attributable:
		item.Spared, a.waiting[item.ID] = a.awaitsNeighbour(), true
		item.Deferred = true
	}
	a.Items = append(a.Items, item)
	return item.Spared != "" || a.baseline[item.ID]
}

// KeepsOneOf returns a test for an entry that keeps an object of any of these names.
func KeepsOneOf(names ...string) func(rules.Keep) bool {
	return func(k rules.Keep) bool {
		return slices.ContainsFunc(names, func(name string) bool { return pattern.Text(k.Container, name) })
	}
}

func (a *appraisal) keptAs(names []string) string { return a.Kept(KeepsOneOf(names...)) }

func (a *appraisal) awaitsNeighbour() string {
	return "may belong to the running task of " + a.busy + "; it goes when all are idle"
}

// unchanged reports whether an item is as it was recorded.
func (a *appraisal) unchanged(item surface.Item) bool {
	return a.baseline[item.ID] && slices.ContainsFunc(a.Baseline["container"], func(was surface.Item) bool { return was.ID == item.ID && was.Value == item.Value })
}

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
