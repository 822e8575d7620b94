package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/mount"
	"github.com/scrub/scrub/internal/sys/proc"
)

// The system's surfaces are the admin's between tasks. So a task in place is compared with
// what they held as it opened, and after its close only what it has left is a finding.

// opening is the stored account of the system's surfaces.
type opening struct {
	// Base is when the baseline was recorded. A later baseline has taken in all that is here.
	Base     time.Time         `json:"base"`
	Surfaces map[string]*tally `json:"surfaces"`
}

// tally is that of one surface.
type tally struct {
	Boot string `json:"boot"`
	// Opened is when the latest task in place found Items. Until one has, the baseline's count.
	Opened time.Time      `json:"opened,omitzero"`
	Items  []surface.Item `json:"items,omitempty"`
	Policy string         `json:"policy,omitempty"` // the digest of the one by which they were listed
	Looked aspect.Set     `json:"looked_at,omitempty"`
	// Unjudged says that no scrub has seen the whole surface since, so Left may lack something.
	Unjudged bool `json:"unjudged,omitempty"`
	// Left holds the ids of what tasks have changed, and no scrub has undone.
	Left []string `json:"left,omitempty"`
}

// readOpening returns the accounts that still hold, one for each of the system's surfaces.
func readOpening(dir *state.Dir, base time.Time) *opening {
	stored := state.ReadNote[opening](dir, state.Opening)
	o := &opening{Base: base, Surfaces: map[string]*tally{}}
	for on, traits := range traits {
		if !traits.System && on != audit.Process {
			continue
		}
		a := stored.Surfaces[string(on)]
		switch {
		case stored.Base.IsZero():
			a = &tally{Boot: proc.Boot(), Unjudged: true}
		case a == nil || base.After(stored.Base) || traits.PerBoot && a.Boot != proc.Boot():
			a = &tally{Boot: proc.Boot()}
		}
		o.Surfaces[string(on)] = a
	}
	return o
}

// applyOpening puts what the latest task in place found in the place of the baseline's items.
func (s *Set) applyOpening() {
	others := s.subject.Others
	others.Opened = map[string]bool{}
	for name, a := range s.opening.Surfaces {
		if a.Opened.IsZero() {
			continue
		}
		found := a.Items
		if a.Policy != s.e.Baseline.Policy { // the baseline has all that the new one has brought into reach
			found = eitherOf(found, others.Baseline[name])
		}
		others.Baseline[name], others.Opened[name] = found, true
		if audit.Surface(name) == audit.Container {
			others.Looked = slices.DeleteFunc(slices.Clone(others.Looked), aspect.Name.IsContainerSort).With(a.Looked...)
			s.subject.Daemon.Recorded = a.Opened
		}
	}
	others.Admins = s.admins
}

// eitherOf returns the items of two records, of which the first wins. None is missed if it has gone.
func eitherOf(first, second []surface.Item) (all []surface.Item) {
	seen := map[string]bool{}
	for _, item := range slices.Concat(first, second) {
		if !seen[item.ID] {
			seen[item.ID], item.Needed = true, false
			all = append(all, item)
		}
	}
	return all
}

// admins reports whether an item's state, whatever that is, is no task's doing.
func (s *Set) admins(on, id string) bool {
	a := s.opening.Surfaces[on]
	if a == nil || slices.Contains(a.Left, id) {
		return false
	}
	if s.tasks.EarlierBoot && TraitsOf(audit.Surface(on)).PerBoot {
		return true
	}
	if !s.tasks.Between || a.Unjudged && s.tasks.Unclean {
		return false
	}
	return audit.Surface(on) != audit.Container || !s.claimed()(id)
}

// RecordOpening durably notes the system's surfaces for a task that is about to work in place.
// It does nothing where what has changed may be an earlier task's.
func (s *Set) RecordOpening(ctx context.Context) error {
	if !s.tasks.Between || s.e.FilesOnly || !s.e.Store.Locked() {
		return nil
	}
	for _, on := range s.recorders() {
		name := on.Name()
		if !TraitsOf(audit.Surface(name)).System {
			continue
		}
		a, opened := s.opening.Surfaces[name], time.Now().UTC()
		listing, err := on.List(ctx)
		if err != nil && !s.e.Observing() && !s.Gap(name, "").Acknowledged {
			return fmt.Errorf("record the %s surface for the task: %w", name, err)
		}
		tasks := func(item surface.Item) bool { return !s.admins(name, item.ID) }
		admins := slices.DeleteFunc(listing.Items, func(item surface.Item) bool { return item.Spared != "" || item.Users || tasks(item) })
		owed := slices.DeleteFunc(slices.Clone(s.subject.Others.Baseline[name]), func(item surface.Item) bool { return !tasks(item) })
		*a = tally{Boot: proc.Boot(), Opened: opened, Items: append(admins, owed...), Policy: s.e.Baseline.Policy, Looked: listing.Looked, Unjudged: true, Left: a.Left}
	}
	if err := s.saveOpening(); err != nil {
		return err
	}
	s.applyOpening()
	s.copyImages(ctx, time.Minute)
	return nil
}

// recorders returns the surfaces, set to list all that there is.
func (s *Set) recorders() []surface.Surface {
	others, daemon := *s.subject.Others, *s.subject.Daemon
	others.Baseline, others.Admins, others.SameBoot = nil, nil, true
	others.Foreign, _ = mount.Foreign(&s.recorded) // the surface fails in the same way
	daemon.Scope, daemon.Traces, daemon.Neighbours = &others, nil, nil
	return surfacesOf(s.e.Setup, &daemon)
}

func (s *Set) saveOpening() error {
	return s.e.Store.WithReserve(func() error { return state.WriteNote(s.e.Store, state.Opening, s.opening) })
}

// noteLeft stores which items a whole look at a surface has found to be tasks' work. Only a
// scrub's look is final, since until then the task may go on.
func (s *Set) noteLeft(on string, ids []string, final bool) {
	a := s.opening.Surfaces[on]
	if a == nil || s.e.MayChange() != nil {
		return
	}
	unjudged := a.Unjudged && !final && !s.tasks.Between
	if unjudged == a.Unjudged && slices.Equal(a.Left, ids) && !s.unsaved {
		return
	}
	a.Left, a.Unjudged = ids, unjudged
	s.unsaved = s.saveOpening() != nil // it then stays unjudged on disk, and a full disk must not block the wipe
}

// Accepted takes the findings that a stored amendment holds off the tasks' account.
func (s *Set) Accepted(ctx context.Context, into *Amendment) error {
	if len(into.inSystem) > 0 {
		s.left().Accept(into.inSystem)
		if err := s.left().Save(ctx, true); err != nil {
			return err
		}
	}
	if len(into.accepted) == 0 {
		return nil
	}
	for on, changes := range into.accepted {
		a := s.opening.Surfaces[on]
		if a == nil {
			continue
		}
		for _, change := range changes {
			a.Left = slices.DeleteFunc(a.Left, func(id string) bool { return id == change.Item().ID })
			if !a.Opened.IsZero() {
				a.Items = amended(a.Items, change)
			}
		}
	}
	return s.saveOpening()
}

// amended returns the items with a change made to them.
func amended(items []surface.Item, change surface.Change) []surface.Item {
	items = slices.DeleteFunc(items, func(item surface.Item) bool { return item.ID == change.Item().ID })
	if change.Now != nil {
		items = append(items, *change.Now)
	}
	return items
}
