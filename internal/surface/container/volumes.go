package container

import (
	"context"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
)

// A recorded volume has these items beside its own.
const (
	contentPrefix = "content "
	inUsePrefix   = "in-use " // a running container could write to it when it was recorded
)

// anyVolume stands in Traces.Writers for mounts that the daemon's log may have lost.
const anyVolume = ""

// writtenBy returns the volumes that a container may write to.
func writtenBy(c container.Summary) (names []string) {
	for _, m := range c.Mounts {
		if m.Type == "volume" && m.RW {
			names = append(names, m.Name)
		}
	}
	return names
}

func runs(c container.Summary) bool {
	return slices.Contains([]container.ContainerState{container.StateRunning, container.StatePaused, container.StateRestarting}, c.State)
}

// recordVolumes adds the content of each volume that can be read.
func (a *appraisal) recordVolumes(ctx context.Context, d *engine, all inventory) {
	for _, v := range all.volumes {
		i := slices.IndexFunc(a.Items, func(item surface.Item) bool { return item.ID == "volume "+v.Name })
		if a.Items[i].Spared != "" {
			continue
		}
		now, err := a.contentOf(ctx, d, v)
		if empty := err == nil && now.Value == (surface.Content{}).String(); empty || v.Options["device"] != "" { // removing it destroys no data
			a.Items[i].Saved = a.sealJSON(client.VolumeCreateOptions{Name: v.Name, Driver: v.Driver, DriverOpts: v.Options, Labels: v.Labels})
		}
		if err == nil {
			a.Items = append(a.Items, now)
		}
		if slices.ContainsFunc(all.containers, func(c container.Summary) bool { return runs(c) && slices.Contains(writtenBy(c), v.Name) }) {
			a.Items = append(a.Items, surface.Item{ID: inUsePrefix + v.Name, Name: "use of volume " + v.Name})
		}
	}
}

func (a *appraisal) contentOf(ctx context.Context, d *engine, v volume.Volume) (item surface.Item, err error) {
	item = surface.Item{ID: contentPrefix + v.Name, Name: "content of volume " + v.Name}
	var now surface.Content
	folder, err := d.dataOf(v)
	if filesCompare := len(v.Options) > 0 && a.RootOf(folder) != "" && a.Wipes(folder); folder != "" && !filesCompare {
		now, _, err = surface.ReadContent(ctx, folder, math.MaxInt64)
	}
	item.Value, item.Detail = now.String(), "in "+folder
	if len(v.Options) == 0 {
		item.Detail += "; added files are set aside in " + filepath.Join(filepath.Dir(folder), asideFolder)
	}
	return item, err
}

// compareVolumes adds the content of each recorded volume, but for those that only the admin's containers write to.
func (a *appraisal) compareVolumes(ctx context.Context, d *engine, all inventory) {
	followed := map[string]bool{anyVolume: true}
	for _, v := range all.volumes {
		name, id := "volume "+v.Name, contentPrefix+v.Name
		if !a.baseline[name] || a.keptAs([]string{name, "content of " + name}) != "" || a.IsAdmins("container", surface.Item{ID: id}) {
			continue
		}
		followed[a.Digest("volume", v.Name)] = true
		admins, tasks := a.writersOf(v.Name, all.containers)
		if admins && !tasks {
			a.Survivors = append(a.Survivors, surface.Note{Name: "content of " + name, Why: "a container that stays writes to it, and none of a task's was seen to"})
			continue
		}
		item, err := a.contentOf(ctx, d, v)
		if err == nil && !a.baseline[id] {
			err = errors.New("it was not recorded; `scrub baseline update` does that")
		}
		if a.busy != "" && !a.unchanged(item) {
			item.Spared, item.Deferred = a.awaitsNeighbour(), true
		}
		switch {
		case err == nil:
			a.Items = append(a.Items, item)
		case tasks || len(a.Traces.writers(anyVolume)) > 0:
			a.gap(item.Name, "a task may have written to it, and it cannot be compared: "+err.Error())
		}
	}
	a.Traces.keepWriters(followed)
}

// writersOf says whose containers could write to a volume since it was recorded.
func (a *appraisal) writersOf(name string, all []container.Summary) (admins, tasks bool) {
	admins = a.baseline[inUsePrefix+name]
	ids := a.Traces.writers(a.Digest("volume", name))
	for _, c := range all {
		if runs(c) && slices.Contains(writtenBy(c), name) {
			ids = append(ids, c.ID)
		}
	}
	for _, id := range ids {
		stays := a.baseline["container "+id] || a.staying[id] && !a.waiting["container "+id]
		admins, tasks = admins || stays, tasks || !stays
	}
	return admins, tasks
}

// undoContent takes what has been added out of a volume that no container uses any more.
func (s Surface) undoContent(ctx context.Context, d *engine, name string, was *surface.Item) error {
	found, errVolume := d.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
	list, errContainers := d.ContainerList(ctx, client.ContainerListOptions{})
	if err := errors.Join(errVolume, errContainers); err != nil {
		return err
	}
	folder, err := d.dataOf(found.Volume)
	if err != nil {
		return err
	}
	added, err := surface.OnlyAdded(ctx, folder, was.Value)
	inUse := slices.ContainsFunc(list.Items, func(c container.Summary) bool { return slices.Contains(writtenBy(c), name) })
	switch {
	case inUse || s.RecordedIDs("container")[inUsePrefix+name]:
		err = errors.New("both a task's container and one that stays could write to it")
	case len(found.Volume.Options) > 0:
		err = errors.New("it shows a folder of the machine's, outside the roots")
	}
	if err != nil {
		cure := "put it right or remove the volume, then " + s.Acceptance() + `; if tasks may share it, add container = "volume ` + name + `" under [[keep]]`
		return fault.New(cure, "%w", err)
	}
	return setAside(ctx, folder, added)
}

// noteWriter remembers that a container could write to a volume at a time. The caller holds the lock.
func (t *Traces) noteWriter(volume, id string, at int64) {
	if t.Writers == nil {
		t.Writers = map[string]map[string]int64{}
	}
	if t.Writers[volume] == nil {
		t.Writers[volume] = map[string]int64{}
	}
	t.Writers[volume][id] = max(t.Writers[volume][id], at)
}

// forgetWriters drops what is no later than a time. The caller holds the lock.
func (t *Traces) forgetWriters(until int64) {
	for _, ids := range t.Writers {
		maps.DeleteFunc(ids, func(_ string, at int64) bool { return at <= until })
	}
}

func (t *Traces) writers(volume string) []string {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.Writers[volume]))
}

func (t *Traces) keepWriters(volumes map[string]bool) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		maps.DeleteFunc(t.Writers, func(volume string, ids map[string]int64) bool { return !volumes[volume] || len(ids) == 0 })
	}
}
