package saved

import (
	"errors"
	"slices"
)

// An evaluation counts on its snapshots, so they give way to nothing, and age only while unused.
// They stay within the cap because one that would not is refused.

// ErrNoRoom means that the snapshots would take more than the store may.
var ErrNoRoom = errors.New("the snapshots together would be larger than size under [saved] allows")

// CommitAs is Commit into another series than the base's.
func (w *Work) CommitAs(of Series, v *Version) error {
	other := *w
	other.series = of
	return other.Commit(v)
}

// Bytes returns what some versions take together. A part that they share counts once.
func Bytes(versions []*Version) (total int64) {
	counted := map[string]bool{}
	for _, v := range versions {
		for _, p := range v.Parts {
			if !counted[p.ID] {
				counted[p.ID], total = true, total+p.Bytes
			}
		}
	}
	return total
}

// splitSnapshots returns the newest version of each snapshot, and the other series.
func splitSnapshots(all [][]*Version) (snapshots []*Version, others [][]*Version) {
	for _, versions := range all {
		if newest := versions[len(versions)-1]; newest.Kind == Snapshot {
			snapshots = append(snapshots, newest)
		} else {
			others = append(others, versions)
		}
	}
	return snapshots, others
}

// hasRoomFor reports whether a snapshot fits beside those of other names.
func (s Store) hasRoomFor(v *Version) bool {
	snapshots, _ := splitSnapshots(s.bySeries())
	snapshots = slices.DeleteFunc(snapshots, func(other *Version) bool { return other.Series == v.Series })
	return Bytes(append(snapshots, v)) <= s.Cap()
}

// inUse reports whether a task that started from a snapshot of this name is still open.
func (s Store) inUse(v *Version) bool {
	return v.Kind == Snapshot && slices.ContainsFunc(s.works(), func(w *Work) bool { return w.series == v.Series && w.Base != nil })
}
