package held

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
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

const (
	// perFile is what each file counts for beside its size, so that a bound on bytes bounds inodes.
	perFile = 4096
	// quickCopy bounds what is copied after a task that has not failed, since that delays the next.
	quickCopy = 64 << 20
)

// Doomed is a path that a wipe is about to change.
type Doomed struct {
	Item
	From    string    // where it lies, if not at its Path
	Seen    tree.Stat // zero for an Absence
	Foreign bool      // another owner than the task user has it
	Added   bool      // the baseline lacks it
	Movable bool      // see tree.Scope.Detachable
}

func (d Doomed) source() string { return cmp.Or(d.From, d.Path) }
func (d Doomed) cost() int64    { return d.Bytes + (d.Files+1)*perFile }

// Wipe is all that one wipe is about to do.
type Wipe struct {
	Doomed   []Doomed
	Findings []audit.Finding   // of those paths, and of what lies in them
	Retimed  []string          // entries whose times it puts back
	May      tree.Permit       // to move or delete where they lie
	Stays    func(string) bool // says what inside them it leaves alone; may be nil
}

// Holder holds what the wipes of one scrub may not destroy.
type Holder struct {
	store        Store
	outcome      Outcome
	given        handover.Store // it knows the task's tokens
	onlyAnothers bool
	wanted       []string

	lost, credentials int // counts of what was not held
	example           string
}

// Holder returns one for a scrub.
func (s Store) Holder(outcome Outcome, given handover.Store) *Holder {
	return &Holder{store: s, outcome: outcome, given: given}
}

// Outcome returns what the holder was told of the task.
func (h *Holder) Outcome() Outcome { return h.outcome }

// Want has the holder take these files for an admin's, although they hold credentials.
func (h *Holder) Want(paths []string) { h.wanted = append(h.wanted, paths...) }

// OnlyAnothers has the holder, if there is one, pass over all that a task could have made.
func (h *Holder) OnlyAnothers() {
	if h != nil {
		h.onlyAnothers = true
	}
}

// whose goes by the owner, and by who could have been at work.
func (h *Holder) whose(d Doomed) Whose {
	e := h.store.e
	switch {
	case !h.outcome.open() && d.Foreign, slices.Contains(h.wanted, d.Path):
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
// they are another's and could not be held, each with the reason.
func (h *Holder) Hold(ctx context.Context, w Wipe) (stay map[string]error) {
	byMaker := map[Whose][]Doomed{}
	for _, d := range w.Doomed {
		whose := h.whose(d)
		wanted := whose != Task || h.outcome != Succeeded
		if wanted && (whose == Another || !h.onlyAnothers) {
			byMaker[whose] = append(byMaker[whose], d)
		}
	}
	if len(byMaker) == 0 {
		return nil
	}
	times := timesOf(w)
	stay = map[string]error{}
	for _, whose := range []Whose{Another, Unknown, Task} { // another's may lie inside a task's
		for path, why := range h.holdAll(ctx, w, whose, byMaker[whose], times) {
			switch {
			case whose == Another:
				stay[path] = fmt.Errorf("it is not a task's and could not be set aside, so it was left alone; move it away, or raise hold_size under [task]: %w", why)
			case whose == Unknown || h.outcome == Failed:
				h.lost++
				h.example = cmp.Or(h.example, path+": "+why.Error())
			}
		}
	}
	return stay
}

func timesOf(w Wipe) map[string]tree.Time {
	paths := slices.Clone(w.Retimed)
	for _, d := range w.Doomed {
		if d.From == "" {
			paths = append(paths, filepath.Dir(d.Path))
		}
		if d.Kind == Attributes && d.From == "" {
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

var errNoRoom = errors.New("there is no room to hold it")

// holdAll takes the smallest first, so that one large thing cannot crowd out the many.
func (h *Holder) holdAll(ctx context.Context, w Wipe, whose Whose, all []Doomed, times map[string]tree.Time) (failed map[string]error) {
	if len(all) == 0 {
		return nil
	}
	slices.SortStableFunc(all, func(a, b Doomed) int { return cmp.Compare(a.cost(), b.cost()) })
	b := &batchWriter{Holder: h, wipe: w, whose: whose, times: times, failed: map[string]error{}}
	if whose != Another && h.outcome != NoTask {
		b.secret = h.findCredentials(ctx, w, all)
		h.credentials += len(b.secret)
		all = slices.DeleteFunc(all, func(d Doomed) bool { return b.secret[d.Path] })
	}
	unmoved := b.write(ctx, all)
	for i := range unmoved {
		unmoved[i].Movable = false
	}
	b.write(ctx, unmoved)
	return b.failed
}

// Warn tells a report what was not held although it might have been wanted.
func (h *Holder) Warn(r *audit.Report) {
	if h.lost > 0 {
		verdict.WarnAnyone(r, fmt.Sprintf("changes that could not be set aside, and are gone: %d; hold_size under [task] bounds what is held", h.lost))
		verdict.Warn(r, "one that is gone is "+h.example)
	}
	if h.credentials > 0 && h.outcome == Failed {
		verdict.WarnAnyone(r, fmt.Sprintf("the task's files that held credentials, and so were not set aside: %d", h.credentials))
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
