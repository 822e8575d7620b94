package images

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/container"
)

const (
	// idleAge is how long an image stays that no saving task pulls.
	idleAge = 8 * 24 * time.Hour
	// useGrain is how old the time of an image's last use may get, so that most uses write nothing.
	useGrain  = 24 * time.Hour
	mostSteps = 200
)

// index is the first part of a version. The others are the archives that it lists.
type index struct {
	Version int     `json:"version"`
	Images  []entry `json:"images"` // the one that was used last comes first
	// Steps says of each job that has run in place, by its stepDigest, whether it has ever pulled anything.
	Steps map[string]bool `json:"steps,omitempty"`
}

type entry struct {
	container.Pulled
	Part saved.Part `json:"part"`
	Used time.Time  `json:"used"`
}

func (m entry) label() string { return container.FamiliarTag(m.Names[0]) }

// readIndex gives an empty one for no version, or a damaged one.
func readIndex(store saved.Store, v *saved.Version) (x index) {
	if v == nil || len(v.Parts) == 0 {
		return index{}
	}
	err := state.ReadRecord(store.Path(v.Parts[0]), &x)
	if err != nil || slices.ContainsFunc(x.Images, func(m entry) bool { return len(m.Names) == 0 || !slices.Contains(v.Parts, m.Part) }) {
		return index{}
	}
	return x
}

// merged returns the entries after a task's pulls. A name belongs to what was last pulled by it, and
// an image goes with its last name. One that is new has no part yet.
func merged(old []entry, pulled []container.Pulled, now time.Time) (all []entry) {
	taken := func(name string) bool {
		return slices.ContainsFunc(pulled, func(p container.Pulled) bool { return slices.Contains(p.Names, name) })
	}
	for _, p := range pulled {
		if !slices.ContainsFunc(old, func(m entry) bool { return m.ID == p.ID }) {
			all = append(all, entry{Pulled: p, Used: now})
		}
	}
	for _, m := range old {
		m.Names = slices.DeleteFunc(slices.Clone(m.Names), taken)
		if i := slices.IndexFunc(pulled, func(p container.Pulled) bool { return p.ID == m.ID }); i >= 0 {
			m.Names, m.Base = append(m.Names, pulled[i].Names...), m.Base || pulled[i].Base
			if now.Sub(m.Used) > useGrain {
				m.Used = now
			}
		}
		if len(m.Names) > 0 {
			all = append(all, m)
		}
	}
	for i := range all {
		all[i].Names = slices.Compact(slices.Sorted(slices.Values(all[i].Names)))
	}
	slices.SortStableFunc(all, func(a, b entry) int { return b.Used.Compare(a.Used) })
	return all
}

// withStep returns the steps after one more job.
func (x index) withStep(step string, pulled bool) map[string]bool {
	ever, known := x.Steps[step]
	if step == "" || !known && len(x.Steps) >= mostSteps {
		return x.Steps
	}
	steps := map[string]bool{}
	maps.Copy(steps, x.Steps)
	steps[step] = ever || pulled
	return steps
}

// describe fills in a version's parts, names and digest.
func (x index) describe(v *saved.Version) {
	var ids []string
	for _, m := range x.Images {
		v.Parts, ids = append(v.Parts, m.Part), append(ids, m.ID)
		for _, name := range m.Names {
			v.Holds = append(v.Holds, container.FamiliarTag(name))
		}
	}
	slices.Sort(ids)
	slices.Sort(v.Holds)
	v.Digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, ids)))
}
