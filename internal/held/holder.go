package held

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// Outcome is what is known of the task that a wipe follows.
type Outcome int

// The outcomes.
const (
	NoTask    Outcome = iota // a gate has found none open
	Unheard                  // a scrub alone, which knows of none, but may follow one
	Succeeded                // its files are of no more use
	Ended                    // nobody has told scrub how
	Failed
)

func (o Outcome) open() bool { return o >= Succeeded }

// Doomed is a path that a wipe is about to change.
type Doomed struct {
	Item
	From     string    // where it lies, if not at its Path
	Inside   string    // the doomed folder that it lies in, if any
	Seen     tree.Stat // zero for an Absence
	Foreign  bool      // another owner than the task user has it
	Added    bool      // the baseline lacks it
	Recorded bool      // it has no content that the baseline lacks
	Movable  bool      // see tree.Scope.Detachable
}

// borrowed reports whether it is one of the machine's own files. A task's edit to such a file looks
// like the admin's, and either leaves a credential in it.
func (d *Doomed) borrowed() bool { return d.Successor != "" }

func (d *Doomed) source() string { return cmp.Or(d.From, d.Path) }

// Measure fills in its sizes. It reads a folder, unless given what is in that.
func (d *Doomed) Measure(ctx context.Context, inside *tree.Contents) {
	d.Room = d.Seen.Room()
	switch {
	case d.Kind != Whole:
	case !d.Seen.IsDir():
		d.Bytes = d.Seen.Size
	default:
		if inside == nil {
			inside = tree.Measure(ctx, d.source())
		}
		d.Files, d.Bytes, d.Room = inside.Files, inside.Bytes, d.Room+inside.Room
	}
}

// Wipe is all that one wipe is about to do.
type Wipe struct {
	Doomed   []*Doomed
	Findings []audit.Finding   // of those paths, and of what lies in them
	Retimed  []string          // entries whose times it puts back
	May      tree.Permit       // to move or delete where they lie
	Stays    func(string) bool // says what inside them it leaves alone; may be nil
	// Destroy, if set, deletes some of the added paths at once.
	Destroy func(paths map[string]bool)
}

// Holder holds what the wipes of one scrub may not destroy.
type Holder struct {
	store        Store
	outcome      Outcome
	given        handover.Store // it knows the task's tokens
	onlyAnothers bool
	wanted       []string
	idle         bool

	// What was not held, and might have been wanted.
	lost        int
	example     string
	credentials []string
}

// Holder returns one for a scrub.
func (s Store) Holder(outcome Outcome, given handover.Store) *Holder {
	return &Holder{store: s, outcome: outcome, given: given}
}

// Outcome returns what the holder was told of the task.
func (h *Holder) Outcome() Outcome { return h.outcome }

// Fail tells the holder that the task which it follows has failed after all.
func (h *Holder) Fail() {
	if h.outcome.open() {
		h.outcome = Failed
	}
}

// Idle tells the holder that no task has worked on the machine since it was clean. A change is
// then no task's, whoever owns it.
func (h *Holder) Idle() { h.idle = true }

// Want has the holder take these files for an admin's, although they hold credentials.
func (h *Holder) Want(paths []string) { h.wanted = append(h.wanted, paths...) }

// OnlyAnothers has the holder, if there is one, pass over all that a task could have made.
func (h *Holder) OnlyAnothers() {
	if h != nil {
		h.onlyAnothers, h.wanted = true, nil
	}
}

// Wants reports whether a maker's changes are to be held.
func (h *Holder) Wants(whose Whose) bool {
	return whose == Another || !h.onlyAnothers && (whose != Task || h.outcome != Succeeded)
}

// missed reports whether it is worth a word if a maker's changes are not held.
func (h *Holder) missed(whose Whose) bool { return whose != Task || h.outcome == Failed }

// whose goes by the owner, and by who could have been at work.
func (h *Holder) whose(ctx context.Context, d *Doomed) Whose {
	e := h.store.e
	switch {
	case d.borrowed():
		return Unknown
	case !h.outcome.open() && d.Foreign && (h.outcome == NoTask || e.User.UID != 0), slices.Contains(h.wanted, d.Path), leftOut(ctx, e.Baseline, d):
		return Another
	case !h.outcome.open() && slices.ContainsFunc(e.Options.Job.Litter, func(folder string) bool { return pattern.Within(folder, d.Path) }):
		return Task
	case !h.outcome.open() && h.idle && !h.onlyAnothers: // the proof works as the task user
		return Another
	case !h.outcome.open():
		return Unknown
	case !d.Foreign:
		return Task
	}
	born := tree.Birth(d.source())
	moved := born != 0 && born < e.Baseline.Recorded.UnixNano()
	if !d.Added || moved || len(e.Baseline.Privileges) > 0 { // a task can do each of these to another's file
		return Unknown
	}
	return Another
}

// Hold sets aside what it can. It returns the paths that the wipe must leave as they are, since
// they may be another's and could not be held, each with the reason.
func (h *Holder) Hold(ctx context.Context, w Wipe) (stay map[string]error) {
	byMaker := map[Whose][]*Doomed{}
	earlier := h.store.recountPending(ctx)
	for _, d := range w.Doomed {
		halfWiped := d.Recorded && earlier.Covers(d.Path, d.Kind == Attributes)
		if whose := h.whose(ctx, d); h.Wants(whose) && !halfWiped {
			byMaker[whose] = append(byMaker[whose], d)
		}
	}
	if len(byMaker) == 0 {
		return nil
	}
	times := timesOf(w)
	h.makeRoom(ctx, w)
	stay = map[string]error{}
	for _, whose := range []Whose{Another, Unknown, Task} { // another's may lie inside a task's
		writer := &batchWriter{Holder: h, wipe: w, whose: whose, times: times, failed: map[string]error{}}
		failed := writer.holdAll(ctx, byMaker[whose], stay)
		for _, path := range slices.Sorted(maps.Keys(failed)) {
			switch why := failed[path]; {
			case h.mustStay(whose, why):
				stay[path] = fmt.Errorf("it may not be a task's and could not be set aside, so it was left alone; move it away, or raise hold_size under [task]: %w", why)
			case h.missed(whose):
				h.lost++
				h.example = cmp.Or(h.example, path+": "+why.Error())
			}
		}
	}
	return stay
}

// mustStay lets what may be a task's block the wipe only for a reason that no task can have arranged.
func (h *Holder) mustStay(whose Whose, why error) bool {
	beyondTasks := errors.Is(why, errUnwritable) && (h.store.e.Trusted() || h.outcome == NoTask || errors.Is(why, syscall.EIO))
	return whose == Another || whose == Unknown && beyondTasks
}

// makeRoom has what will not be held anyway go first, if it may be what fills the disk.
func (h *Holder) makeRoom(ctx context.Context, w Wipe) {
	if w.Destroy == nil || h.store.e.Store.Roomy() {
		return
	}
	first, limit := map[string]bool{}, h.store.limit()
	for _, d := range w.Doomed {
		whose := h.whose(ctx, d)
		first[d.Path] = d.Added && whose != Another && (!h.Wants(whose) || d.Room > limit)
	}
	for _, d := range w.Doomed {
		delete(first, d.Inside)
	}
	w.Destroy(first)
}

func timesOf(w Wipe) map[string]tree.Time {
	paths := slices.Clone(w.Retimed)
	for _, d := range w.Doomed {
		if d.From == "" {
			paths = append(paths, filepath.Dir(d.Path))
		}
		if d.From == "" && d.Kind == Attributes {
			paths = append(paths, d.Path)
		}
	}
	times := map[string]tree.Time{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if s, err := tree.Look(path); err == nil {
			times[path] = s.Mtime
		}
	}
	return times
}

// Warn tells a report what was not held although it might have been wanted.
func (h *Holder) Warn(r *audit.Report) {
	if h.lost > 0 {
		verdict.WarnAnyone(r, fmt.Sprintf("changes that could not be set aside, and are gone: %d; hold_size under [task] bounds what is held", h.lost))
		verdict.Warn(r, "one that is gone is "+h.example)
	}
	if len(h.credentials) > 0 {
		const named = 5
		slices.Sort(h.credentials)
		verdict.WarnAnyone(r, fmt.Sprintf("files that held credentials, and so were not set aside: %d", len(h.credentials)))
		verdict.Warn(r, "among those are "+strings.Join(h.credentials[:min(named, len(h.credentials))], ", "))
	}
}

// Announce tells a report what a run has set aside, and how that comes back.
func Announce(r *audit.Report, batches []Batch, failed bool) {
	has := func(whose Whose) bool {
		return slices.ContainsFunc(batches, func(b Batch) bool { return b.Whose == whose })
	}
	switch {
	case has(Unknown) || has(Another):
		verdict.WarnAnyone(r, "changes that may not be a task's were set aside, not destroyed; `scrub undo "+batches[0].Run+"` brings them back")
	case has(Task) && failed:
		verdict.WarnAnyone(r, "the task failed, so its files were set aside; `scrub undo "+batches[0].Run+" --to DIR` copies them")
	}
}
