package saved

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
)

// ID is a short name for a series, by which a person can drop it.
func (s Series) ID() string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(s.prefix()))) }

// OnOffer returns each version that a task can be given: the newest of a series, and any of a
// bundle. It changes nothing, so it also reads those that are yet to be migrated.
func (s Store) OnOffer() []*Version {
	all := s.All()
	all = slices.DeleteFunc(slices.Clone(all), func(v *Version) bool {
		return v.Kind != Bundle && slices.ContainsFunc(all, func(other *Version) bool { return other.Series == v.Series && other.Revision > v.Revision })
	})
	for _, f := range s.formers() {
		v, err := s.readFormer(f)
		if err == nil && !slices.ContainsFunc(all, func(other *Version) bool { return slices.Equal(other.Parts, v.Parts) }) {
			all = append(all, v)
		}
	}
	slices.SortStableFunc(all, func(a, b *Version) int {
		return cmp.Or(cmp.Compare(a.prefix(), b.prefix()), cmp.Compare(a.Revision, b.Revision))
	})
	return all
}

// Survivors names each series that a later task can be handed.
func (s Store) Survivors() (survivors []audit.Survivor) {
	all := s.OnOffer()
	for i, v := range all {
		if i+1 < len(all) && all[i+1].Series == v.Series {
			continue
		}
		name := map[Kind]string{Warm: "warm folders", Images: "saved images"}[v.Kind]
		name = cmp.Or(name, string(v.Kind)+" "+v.Name)
		if labels := Audience(v.Labels, v.Labelled()); labels != "" {
			name += " (" + labels + ")"
		}
		survivors = append(survivors, audit.Survivor{Name: name, Why: fmt.Sprintf(
			"a task saved it for later tasks with the same labels; the newest version is %d, and `scrub saved drop %s` removes it", v.Revision, v.ID())})
	}
	return survivors
}

// Labelled reports whether a version's labels are known. They are not for a migrated bundle whose run has gone.
func (v *Version) Labelled() bool { return SeriesOf(v.Kind, v.Name, v.Labels) == v.Series }

// Audience says which tasks get a version with these labels, or returns "" for those without any.
func Audience(l audit.Labels, known bool) string {
	if !known {
		return "labels unknown"
	}
	var words []string
	for _, key := range []string{"repository", "team", "trust", audit.OriginLabel} {
		if value := l.All()[key]; value != "" {
			words = append(words, key+" "+value)
		}
	}
	return strings.Join(words, ", ")
}

// Unoffered returns the series that have notes, but no version on offer.
func (s Store) Unoffered() (all []Series) {
	offered := s.All()
	for _, n := range s.notes(func(Series) bool { return true }) {
		if !slices.Contains(all, n.Series) && !slices.ContainsFunc(offered, func(v *Version) bool { return v.Series == n.Series }) {
			all = append(all, n.Series)
		}
	}
	return all
}

// Purge drops series and frees their room. It returns the open runs that still stand on one;
// that much is freed when they end.
func (s Store) Purge(ctx context.Context, series []Series) (runs []string, err error) {
	if err := s.migrate(); err != nil {
		return nil, err
	}
	for _, of := range series {
		err = errors.Join(err, s.Drop(of))
	}
	for _, w := range s.works() {
		run, _, _ := strings.Cut(w.name, ".")
		if w.Base != nil && w.name != tidying && slices.Contains(series, w.series) && !slices.Contains(runs, run) {
			runs = append(runs, run)
		}
	}
	return runs, errors.Join(err, s.Empty(ctx))
}
