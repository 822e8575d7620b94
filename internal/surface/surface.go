// Package surface says what the state that is not files looks like. Every surface, each in
// a package below this one, gives its state as Items, so that one Diff serves them all.
package surface

import (
	"context"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

// Revival is what scrub has started in this boot in place of the baseline's own.
// It comes from a wiped machine's files, so it may stay as the baseline's would.
type Revival struct {
	Processes []string `json:"processes"`
	Files     []string `json:"files,omitempty"` // that they made in the runtime folder
}

// Surface is one sort of state.
type Surface interface {
	// Name is the surface of its findings: process, ipc, keyring, mount,
	// variable, network, container, unit or service.
	Name() string
	// List reads the present state and changes nothing. An error means that
	// the whole surface is a gap.
	List(ctx context.Context) (Listing, error)
	// Undo reverts one change that Diff found, unless the item is no longer
	// the one that was listed. An item that has gone already is no error.
	Undo(ctx context.Context, change Change) error
}

// Scope is what the surfaces need to know of an enrolment.
type Scope struct {
	User   *account.User
	Policy *rules.Policy
	Roots  []string // absolute, of all three sorts
	Home   string   // the user's, as a walk meets it
	// Matches reports whether one of the policy's globs matches a path, under any name.
	Matches func(glob, path string) bool
	// Wipes reports whether a scrub may remove or replace what is at a path.
	Wipes func(path string) bool
	Key   []byte // keys the hashes of values, so that none can be guessed from the baseline

	// Baseline holds the recorded items by surface name. If the machine has
	// booted since and this boot is not recorded, SameBoot is false. Nil means
	// that the listing is to be recorded; having no baseline is an empty map.
	Baseline map[string][]Item
	SameBoot bool
	Looked   aspect.Set // by the baseline; see LookedAt
	// Opened holds the surfaces whose items in Baseline are those that a task found as it opened.
	Opened map[string]bool
	// Foreign holds, for the record of an opening, the mount points that the baseline lacks.
	Foreign []string
	// Admins, if set, tells which items of the system no task has changed; see IsAdmins.
	Admins func(surface, id string) bool

	Environ []string // the caller's variables; nil leaves that surface out
	Login   []string // the task user's recorded login environment
	Spare   []int    // processes of the live job, beyond scrub's ancestors
	Peers   bool     // see scope.Job
	Queued  bool     // likewise
	Runner  []int    // a CI runner's daemon and then its ancestors
	// Detached is the runner whose job has called scrub, if that does not descend from it.
	Detached int

	// Privileged says that the task can become root, although User is not root.
	Privileged bool
	// TaskBegan is when the open task passed the gate, in ticks of this boot, or 0.
	TaskBegan uint64
	Revived   Revival
	// Swept says that a wipe has ended the processes, so no task can change anything more.
	Swept bool

	Warm []string // where the running task has its warm folders
}

// Item is one thing on a surface. Baselines store it, so it holds no secret.
type Item struct {
	ID    string `json:"id"`              // unique on its surface; equal ids are the same thing
	Name  string `json:"name"`            // for people
	Value string `json:"value,omitempty"` // if this differs, the thing was modified

	// Needed marks an item whose absence is a finding.
	Needed bool `json:"needed,omitempty"`
	// Saved is what Undo needs to put the thing back, encrypted with Scope.Key.
	Saved []byte `json:"saved,omitempty"`
	// Detail describes the item in a report, and is not stored.
	Detail string `json:"-"`
	// Spared, if set, is why the item may stay although the baseline lacks it.
	Spared string `json:"-"`
	// Deferred marks a spared item that may be a task's, and that a later scrub is to remove.
	Deferred bool `json:"-"`
	// Users marks an item that is the task user's, on a surface that also has the system's.
	Users bool `json:"-"`
}

// Note names a survivor or a gap, and gives the reason.
type Note struct{ Name, Why string }

// Listing is the present state of a surface.
type Listing struct {
	Items     []Item
	Survivors []Note // beyond the spared items
	Gaps      []Note
	Warnings  []string
	Lost      []string   // the ids of recorded items that have gone for good, and no longer count
	Looked    aspect.Set // the aspects that were read
}

// Change is one difference from the baseline. Was is nil for an added item,
// and Now for a deleted one.
type Change struct{ Was, Now *Item }

// Item returns the present item, or the recorded one if it was deleted.
func (c Change) Item() *Item {
	if c.Now != nil {
		return c.Now
	}
	return c.Was
}

// Diff returns the changes from was to now, leaving out spared items.
func Diff(was, now []Item) []Change {
	recorded := make(map[string]*Item, len(was))
	for i := range was {
		recorded[was[i].ID] = &was[i]
	}
	var changes []Change
	for i := range now {
		item, old := &now[i], recorded[now[i].ID]
		delete(recorded, item.ID)
		if item.Spared == "" && (old == nil || old.Value != item.Value) {
			changes = append(changes, Change{Was: old, Now: item})
		}
	}
	for i := range was {
		if was[i].Needed && recorded[was[i].ID] != nil {
			changes = append(changes, Change{Was: &was[i]})
		}
	}
	return changes
}
