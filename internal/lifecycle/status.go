package lifecycle

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// Task is the open task, as others may know it. The zero value is none.
type Task struct {
	Run, Job string
	Watched  bool   // its watcher is alive
	Confined bool   // it is fresh, and each of its commands must be confined
	Output   string // where $SCRUB_OUTPUT lies, until it is collected
}

// Task returns the open task.
func (l Ledger) Task() (Task, error) {
	t, err := l.read()
	if err != nil {
		return Task{}, err
	}
	return t.Open.public(), nil
}

// BootUse says what has happened in this boot.
type BootUse struct{ Task, Scrub bool }

// BootUse reports whether a task has begun in this boot, and whether a scrub has run.
func (l Ledger) BootUse() (BootUse, error) {
	t, err := l.read()
	if err != nil {
		return BootUse{}, err
	}
	return BootUse{Task: t.Boot == proc.Boot() && t.Count > 0, Scrub: t.Scrubbed == proc.Boot()}, nil
}

// MayAct refuses to change a machine that is open read-only, or on which a task is
// alive, unless its holder is asking.
func (l Ledger) MayAct() error {
	if err := l.e.MayChange(); err != nil {
		return err
	}
	t, err := l.read()
	if err != nil {
		return err
	}
	if len(t.Views) > 0 { // even one that has died has files to save
		return fault.New("wait for it, or end it with `scrub --verify`", "a fresh task stands on the baseline (run %s), so nothing was changed", t.Views[0].Run)
	}
	return t.checkNoOthersTask()
}

// CheckIdle is MayAct's check for a task, on an enrolment that may be too damaged
// to open. A damaged task record is no obstacle.
func CheckIdle(site enrolment.Site) error {
	if t, err := readRecord(site.StateDir()); err == nil {
		return t.checkNoOthersTask()
	}
	return nil
}

// OthersTaskMayBeAlive is CheckIdle that also counts a task without a holder, until it is scrubbed.
func OthersTaskMayBeAlive(site enrolment.Site) bool {
	t, err := readRecord(site.StateDir())
	unheld := func(open *openTask) bool { return open.mayBeAlive() && !open.held() && !open.Ended }
	return err == nil && (t.checkNoOthersTask() != nil || unheld(t.Open) || slices.ContainsFunc(t.Views, unheld))
}

func (t *record) checkNoOthersTask() error {
	for _, open := range append(slices.Clip(t.Views), t.Open) {
		if err := open.checkCallers(); err != nil {
			return err
		}
	}
	return nil
}

// checkCallers refuses a task that is alive, unless its holder is asking.
func (open *openTask) checkCallers() error {
	if !open.held() || open.heldByCaller() {
		return nil
	}
	return fault.New(fmt.Sprintf("wait for it, end process %d, or run scrub from that process", open.Holder.PID),
		"a task is running (run %s, held by process %d), so nothing was touched", open.Run, open.Holder.PID)
}

// Viewer returns the way to look at the machine, with scrub's own doings for the
// open task left out.
func (l Ledger) Viewer() (reset.Viewer, error) {
	t, unreadable := l.read()
	if unreadable != nil {
		t = &record{} // whoever acts on the record reports that
	}
	var own scope.Job
	if t.Open.watched() {
		own.Processes = []int{t.Open.Watcher.PID}
	}
	if serving := ServingAt(l.e.Site); serving != nil { // it may run as the task user
		for _, p := range proc.Lineage(serving.Process.PID) {
			own.Processes = append(own.Processes, p.PID)
		}
	}
	if l.e.Options.ReadOnly && t.Open.held() && t.Open.Output != "" { // the task's own run removes it
		own.Live = []rules.Keep{{Path: rules.QuoteGlob(t.Open.Output), Why: "the running task's $SCRUB_OUTPUT"}}
	}
	e := l.e.Sparing(own)
	sources, err := source.All(e, source.Tasks{
		Busy:     func() []*account.User { return busyNeighbours(e.Site) },
		Began:    t.Open.began(),
		OwnsRun:  func(run string) bool { return unreadable != nil || t.isOpen(run) },
		OwnsView: func(name string) bool { return l.ownsView(t, name) },
	})
	return reset.Viewer{Enrolment: e, Sources: sources}, err
}

// busyNeighbours returns the other enrolled users whose tasks may be alive.
func busyNeighbours(site enrolment.Site) (users []*account.User) {
	for _, folder := range site.OtherStateDirs() {
		if t, err := readRecord(folder); err == nil && t.Open.mayBeAlive() {
			if user, err := account.Lookup(filepath.Base(folder)); err == nil {
				users = append(users, user)
			}
		}
	}
	return users
}

// Standing is how the machine's service stands.
type Standing struct {
	Retired string // why, if it is
	Unclean bool   // the latest scrub did not end clean
	Verdict string // of the latest scrub that has a receipt
}

// Standing reads the records, and does not look at the machine.
func (l Ledger) Standing() (s Standing, err error) {
	t, err := l.read()
	if err != nil {
		return s, err
	}
	if s.Unclean = t.Unclean; t.Retired != nil {
		s.Retired = t.Retired.Why
	}
	runs, _ := state.Runs(l.e.StateDir()) // there may be none
	for _, run := range slices.Backward(runs) {
		if receipt, err := state.ReadReceipt(l.e.StateDir(), run); err == nil && receipt.Verdict != "" && receipt.Command != audit.ApplyCommand {
			s.Verdict = receipt.Verdict
			break
		}
	}
	return s, nil
}

// Status describes the machine's service, one fact a line: its tasks, its age, and
// whatever needs attention. The lines are not escaped.
func (l Ledger) Status() (lines []string) {
	t, err := l.read()
	if err != nil {
		return []string{err.Error() + "; " + fault.Cure(err)}
	}
	if t.Retired != nil {
		lines = append(lines, fmt.Sprintf("retired since %s, because %s; `scrub reinstate` lifts that",
			t.Retired.At.Local().Format(time.DateTime), t.Retired.Why))
	}
	if t.Open == nil && t.Unclean {
		lines = append(lines, "the machine has not been proved clean since its last task; `scrub --verify` says more")
	}
	switch drifts, err := l.e.Drifts(); {
	case err != nil:
		lines = append(lines, "no scrub will run: "+err.Error()+"; "+fault.Cure(err))
	case len(drifts) > 0:
		lines = append(lines, "no scrub will run: "+drifts[0].String()+"; "+drifts[0].Cure)
	case l.e.PolicyEdited():
		lines = append(lines, "the policy has been edited since the baseline was recorded, and applies as it is now; `scrub baseline update` records the edit")
	}
	return append(lines, l.Notes()...)
}

// Notes is the part of Status that does not bear on whether the machine can take a task.
func (l Ledger) Notes() (lines []string) {
	t, err := l.read()
	switch {
	case err != nil:
		return nil
	case t.Open.held():
		lines = append(lines, fmt.Sprintf("a task is running: run %s, held by process %d", t.Open.Run, t.Open.Holder.PID))
	case t.Open != nil:
		lines = append(lines, fmt.Sprintf("run %s has not been scrubbed; `scrub --verify` or the next gate does that", t.Open.Run))
	}
	for _, v := range t.Views {
		if v.mayBeAlive() {
			lines = append(lines, "a fresh task is open: run "+v.Run)
		} else {
			lines = append(lines, fmt.Sprintf("run %s has not been scrubbed; `scrub --verify` or the next gate does that", v.Run))
		}
	}
	if why := l.e.Distrust(); why != "" {
		lines = append(lines, why+", so a hostile task could edit scrub's own files; --expect pins them")
	}
	since := inService(t, l.e.Baseline.Recorded)
	if t.Count > 0 {
		lines = append(lines, fmt.Sprintf("tasks since %s: %d", since.Local().Format(time.DateTime), t.Count))
	}
	unbounded := l.e.Policy.Reuse == nil || l.e.Policy.Reuse.MaxLifetime == 0
	if age := time.Since(since); age > 24*time.Hour && unbounded {
		lines = append(lines, fmt.Sprintf("in service for %.1f days with no max_lifetime; a fresh machine is safer than any scrub", age.Hours()/24))
	}
	return append(lines, l.notices(t)...)
}

// notices returns what earlier tasks have left for the operator to see to. Anyone
// may read them.
func (l Ledger) notices(t *record) []string {
	tokens := t.Tokens
	if t.Open.held() || slices.ContainsFunc(t.Views, (*openTask).held) { // its own are meant to be live
		tokens = slices.DeleteFunc(slices.Clone(tokens), func(k token) bool { return k.Why == "" })
	}
	return append(liveTokens(tokens), l.unshippedNotice()...)
}

func liveTokens(tokens []token) (warnings []string) {
	for _, k := range tokens {
		warnings = append(warnings, fmt.Sprintf("the token in %s (run %s) is still live: %s",
			k.Name, k.Run, cmp.Or(k.Why, "scrub was stopped before it could revoke it")))
	}
	return warnings
}

func (l Ledger) unshippedNotice() []string {
	waiting := l.e.Handover().Unshipped()
	if len(waiting) == 0 {
		return nil
	}
	notice := fmt.Sprintf("archives that could not be shipped: %d, in %s", len(waiting), filepath.Dir(waiting[0]))
	if !l.e.Trusted() {
		notice += ", where the next task can read them"
	}
	return []string{notice}
}
