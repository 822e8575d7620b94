package baseline

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/tree"
)

// items is a record's state other than files, by surface.
type items map[audit.Surface][]surface.Item

func itemsOf(record *state.Manifest) (all items, err error) {
	all = items{}
	return all, json.Unmarshal(record.Surfaces, &all)
}

func (all items) storeIn(record *state.Manifest) (err error) {
	record.Surfaces, err = json.Marshal(all)
	return err
}

func (all items) has(on audit.Surface, item surface.Item) bool {
	return slices.ContainsFunc(all[on], func(other surface.Item) bool { return other.ID == item.ID })
}

// without returns the items that none of the others has.
func (all items) without(others ...items) items {
	rest := items{}
	for on, list := range all {
		rest[on] = slices.DeleteFunc(slices.Clone(list), func(item surface.Item) bool {
			return slices.ContainsFunc(others, func(other items) bool { return other.has(on, item) })
		})
	}
	return rest
}

// list returns what a setup would record now beside the files of a record's roots.
func list(ctx context.Context, s enrolment.Setup, record state.Manifest, links map[string]string) (items, aspect.Set, error) {
	r := &recording{Setup: s, record: &record, links: links}
	if _, err := r.readItems(ctx); err != nil {
		return nil, nil, err
	}
	all, err := itemsOf(&record)
	return all, record.Looked, err
}

// gainedItems returns the state other than files that r's policy reaches and old's did not, and
// the aspects that are then looked at. places are those whose files old has not looked at.
func (r *recording) gainedItems(ctx context.Context, old *enrolment.Enrolment, places []string) (gained items, looked aspect.Set, err error) {
	// The old policy lists before and after the new one, so that what comes or goes meanwhile is not gained.
	former, was := old.Former(), *r.record
	was.Privileges = old.Baseline.Privileges
	before, _, err := list(ctx, former, was, r.links)
	if err != nil {
		return nil, nil, err
	}
	present, seen, err := list(ctx, r.Setup, *r.record, r.links)
	if err != nil {
		return nil, nil, err
	}
	after, _, err := list(ctx, former, was, r.links)
	if err != nil {
		return nil, nil, err
	}
	gained, looked = present.without(before, after), old.Baseline.Looked
	switch {
	case former.FilesOnly && !r.FilesOnly:
		return gained, looked.With(seen...), nil
	case former.Policy.Containers.Socket != r.Policy.Containers.Socket:
		looked = slices.DeleteFunc(slices.Clone(looked), aspect.Name.OfContainers)
		looked = looked.With(slices.DeleteFunc(seen, func(name aspect.Name) bool { return !name.OfContainers() })...)
	}
	for _, mount := range present[audit.Mount] {
		if !gained.has(audit.Mount, mount) && mountedFor(mount.Name, places, old.Baseline.Roots) {
			gained[audit.Mount] = append(gained[audit.Mount], mount)
		}
	}
	return gained, looked, nil
}

// mountedFor reports whether a mount point bears on some new places, and hides no old root.
func mountedFor(point string, places []string, old []tree.Root) bool {
	holds := func(path string) bool { return pattern.Within(point, path) }
	if !strings.HasPrefix(point, "/") || slices.ContainsFunc(tree.Paths(old), holds) {
		return false
	}
	inOld := tree.Innermost(old, point)
	return slices.ContainsFunc(places, func(place string) bool {
		return holds(place) || pattern.Within(place, point) && (inOld == nil || pattern.Within(inOld.Path, place))
	})
}
