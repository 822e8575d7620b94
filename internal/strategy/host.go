package strategy

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/warm"
	"github.com/scrub/scrub/internal/windup"
	"github.com/scrub/scrub/rules"
)

// Host is the machine that a strategy works on, with its records.
type Host struct {
	*enrolment.Enrolment
	Ledger *ledger.Ledger
	Log    *runlog.Log
	Duties *windup.Duties
}

// HostOf returns an enrolment's.
func HostOf(e *enrolment.Enrolment) Host {
	tasks := ledger.Of(e)
	log := runlog.Of(e, tasks)
	return Host{e, tasks, log, windup.Of(e, tasks, log)}
}

// For returns the host as it matters to a strategy's tasks. One that is isolated sees none of
// its caller's variables, and the scrubs that wait beside it are no residue.
func (h Host) For(isolated bool) Host {
	if isolated {
		h.Enrolment = h.Sparing(scope.Job{Peers: true, Viewed: true})
		h.Options.Environ = nil
	}
	return h
}

// AtGate returns the host for a task that has yet to begin.
func (h Host) AtGate() Host {
	h.Enrolment = h.Sparing(scope.Job{Gate: true})
	return h
}

// Surveyor returns the way to look at the machine, with scrub's own doings for the open
// tasks left out.
func (h Host) Surveyor() (reset.Surveyor, error) {
	record, unreadable := h.Ledger.Read()
	if unreadable != nil {
		record = &ledger.Record{} // whoever acts on the record reports that
	}
	tasks := source.Tasks{
		Busy:     func() []*account.User { return busyNeighbours(h.Site) },
		OwnsRun:  func(run string) bool { return unreadable != nil || record.Task(run) != nil },
		OwnsView: func(name string) bool { return unreadable != nil || h.OwnsSpace(record, name) },
	}
	tasks.Between = unreadable == nil && record.InPlace() == nil && (h.Options.Job.Gate || record.Count > 0 || h.Policy.Runner.Preset != "")
	if idle := tasks.Between && h.Options.Job.Gate && !record.Unclean; !idle {
		tasks.Since = slices.MaxFunc([]time.Time{record.Vouched, h.Baseline.Recorded}, time.Time.Compare)
	}
	if t := record.InPlace(); t != nil && t.Boot == proc.Boot() {
		tasks.Began = t.Began
	} else {
		tasks.EarlierBoot = t != nil
	}
	tasks.Unclean = record.Unclean
	e := h.Sparing(h.ownDoings(record))
	sources, err := source.All(e, tasks)
	return reset.Surveyor{Enrolment: e, Sources: sources}, err
}

// SurveyorFor is Surveyor for the gate or the end of an isolated task. One that is confined
// can reach nothing but files, so it leaves all else out wherever that may be another's who has
// a right to be there: the tasks beside it, or a harness that runs as the task user.
func (h Host) SurveyorFor(confined, company bool) (reset.Surveyor, error) {
	v, err := h.Surveyor()
	if err == nil && confined && (company || h.User.IsCaller()) {
		v.Sources.OfFiles()
	}
	return v, err
}

func (h Host) ownDoings(record *ledger.Record) (own scope.Job) {
	for _, t := range record.Tasks {
		for _, p := range []proc.Process{t.Supervisor, t.Watcher} {
			if t.Lives(p) {
				own.Processes = append(own.Processes, p.PID)
			}
		}
	}
	if record.Watchdog.Alive() {
		own.Processes = append(own.Processes, record.Watchdog.PID)
	}
	if serving := ledger.ServingAt(h.Site); serving != nil { // it may run as the task user
		for _, p := range proc.Lineage(serving.Process.PID) {
			own.Processes = append(own.Processes, p.PID)
		}
	}
	if t := record.InPlace(); h.Options.ReadOnly && t.Held() && t.Output != "" { // the task's own run removes it
		own.Live = []rules.Keep{{Path: pattern.Quote(t.Output), Why: "the running task's $SCRUB_OUTPUT"}}
	}
	if t := record.InPlace(); h.Options.ReadOnly && t.MayBeAlive() {
		own.Warm = warm.Resume(h.Enrolment, t.Run).Paths()
	}
	return own
}

// OwnsSpace reports whether a folder under views is an open task's, or one that a scrub is using.
func (h Host) OwnsSpace(record *ledger.Record, name string) bool {
	return slices.ContainsFunc(record.Tasks, func(t *ledger.Task) bool { return t.Space == name }) || state.At(h.Store.ViewPath(name)).Held()
}

// busyNeighbours returns the other enrolled users whose tasks may be alive.
func busyNeighbours(site enrolment.Site) (users []*account.User) {
	for _, folder := range site.OtherStateDirs() {
		if t, err := ledger.ReadAt(folder); err == nil && t.InPlace().MayBeAlive() {
			if user, err := account.Lookup(filepath.Base(folder)); err == nil {
				users = append(users, user)
			}
		}
	}
	return users
}

// Holder returns what sets aside, in one scrub, whatever that may not destroy.
func (h Host) Holder(c Closing) *held.Holder {
	record, err := h.Ledger.Read()
	if err != nil {
		record = &ledger.Record{} // whoever acts on the record reports that
	}
	holder := held.Of(h.Enrolment).Holder(h.outcome(c, record.Task(c.Run)), h.Duties.Store(c.Run))
	if record.Idle(c.AtGate) {
		holder.Idle()
	}
	return holder
}

func (h Host) outcome(c Closing, t *ledger.Task) held.Outcome {
	if t == nil && c.AtGate {
		return held.NoTask
	}
	if t == nil {
		return held.Unheard
	}
	switch receipt := h.Log.Receipt(t); {
	case receipt.Command == audit.WatchCommand:
		return held.Unheard
	case runlog.Failed(receipt):
		return held.Failed
	case runlog.JobResult(receipt) == audit.JobSucceeded:
		return held.Succeeded
	case receipt.Command == audit.RunCommand, receipt.Command == audit.BeginCommand && receipt.Exit != nil && t.Phase != ledger.Active:
		return held.Succeeded
	}
	return held.Ended // a runner's exit code is not its job's, and nor is that of a task that nobody has ended
}
