package source

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/variable"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/system"
)

// Set is the sources of one enrolment, for the length of one command.
type Set struct {
	// Running are those that can write files, or act, by themselves, in the order
	// in which to undo them.
	Running []Source
	Files   Source
	// Stores are folders that no baseline covers, each with a check of its own.
	Stores []Source
	// Holder, if set, is offered whatever the Undo of files is about to destroy.
	Holder *held.Holder

	e       *enrolment.Enrolment
	tasks   Tasks
	subject subject // without Files and Store, which each look works out anew

	left func() *system.Left
	// followed says that the baseline has taken in what was not a task's, so all else is.
	followed bool

	opening *opening
	claimed func() func(id string) bool // see neighboursClaim
	unsaved bool                        // the opening is newer than what is stored
	// recorded is the surfaces' scope by the baseline alone. A mount that is not in it shows
	// other files than the recorded ones, whoever made it.
	recorded surface.Scope
}

// Tasks is what the sources need to know of open tasks.
type Tasks struct {
	// OwnsRun reports whether a run's folder may still hold all of its files.
	OwnsRun func(run string) bool
	// OwnsView reports whether a folder holds the layers of an open task.
	OwnsView func(name string) bool
	// Busy returns the other enrolled users whose tasks may be alive.
	Busy func() []*account.User
	// Began is when the open task passed the gate, in ticks of this boot, or 0.
	Began uint64
	// Between says that no task is open in place, on a machine whose tasks pass a gate. What
	// changes in the system then is the admin's. Where scrub is only ever called after tasks,
	// any change may be a task's.
	Between bool
	// Since is the time from which a task may have worked on the machine, or zero if none can have.
	Since time.Time
	// EarlierBoot says that the task which is open in place has ended with its boot.
	EarlierBoot bool
	Unclean     bool // the latest scrub has left something, or could not see all
}

// All returns an enrolment's sources.
func All(e *enrolment.Enrolment, tasks Tasks) (*Set, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	others := surfaceScope(e.Setup, e.Baseline, now)
	others.SameBoot, others.Spare = e.ThisBoot() != nil, e.Options.Job.Processes
	others.Peers = e.Options.Job.Peers && e.User.IsCaller()
	others.TaskBegan, others.Revived = tasks.Began, *state.ReadNote[surface.Revival](e.Store, state.Revival)
	others.Baseline, err = recordedItems(e)
	if err != nil {
		return nil, err
	}
	others.Queued = e.Options.Job.Queued
	others.Runner, others.Detached = e.Options.Job.Runner, e.Options.Job.Holder
	others.Baseline[string(audit.Process)] = withSightings(others.Baseline[string(audit.Process)], readSightings(e))
	s := &Set{e: e, tasks: tasks, subject: subject{Catalogue: e.Catalogue(e.Baseline.Login), Others: others}}
	s.subject.Daemon = withDaemon(others, e, tasks.Busy)
	s.recorded, s.opening = *others, readOpening(e.Store, e.Baseline.Recorded)
	s.recorded.Baseline = maps.Clone(others.Baseline)
	s.claimed = sync.OnceValue(s.neighboursClaim)
	s.applyOpening()
	for _, workspace := range e.Policy.Workspaces {
		s.subject.Workspaces = append(s.subject.Workspaces, now.Real(workspace))
	}
	for _, on := range surfacesOf(e.Setup, s.subject.Daemon) {
		switch source := (items{s, on}); audit.Surface(on.Name()) {
		case audit.Process:
			s.Running = append(s.Running, processes{source})
		case audit.Container:
			s.Running = append(s.Running, daemonItems{source})
		default:
			s.Running = append(s.Running, source)
		}
	}
	if !e.FilesOnly {
		s.Running = append(s.Running, pipes{s})
	}
	s.Files = files{s}
	s.Stores = []Source{caches{Set: s}, stateFolder{s}}
	s.left = sync.OnceValue(func() *system.Left { return system.Load(e) })
	if e.ComparesSystem() && !e.Policy.WholeSystem {
		s.Stores = append(s.Stores, &systemFiles{Set: s})
	}
	return s, nil
}

// Between is that of Tasks.
func (s *Set) Between() bool { return s.tasks.Between }

// Gap returns a gap, acknowledged if the policy names it.
func (s *Set) Gap(name, why string) audit.Gap { return s.subject.Gap(name, why) }

// Workspaces returns the policy's, by their real names.
func (s *Set) Workspaces() []string { return s.subject.Workspaces }

// AwaitLogout returns once no login that has ended can still make the system delete anything.
func (s *Set) AwaitLogout(ctx context.Context) {
	if len(s.Running) > 0 {
		daemon.AwaitLogout(ctx, s.subject.Others)
	}
}

// Flush empties the caches and the deleted logs of daemons that stay, and returns what it could not.
func (s *Set) Flush(ctx context.Context) (warnings []string) {
	if len(s.Running) == 0 {
		return nil
	}
	return append(daemon.Flush(ctx, s.subject.Others), process.EmptyLostLogs(ctx, s.subject.Others)...)
}

// ShutLogs keeps the next task from reading what earlier ones have logged. Where that fails,
// the scrub after it has a gap.
func (s *Set) ShutLogs() {
	if !s.e.FilesOnly && !s.e.Observing() {
		_ = daemon.ShutLogs(s.subject.Others)
	}
}

// EnvScript returns shell lines that drop the caller's leaked variables.
func (s *Set) EnvScript() (string, error) { return variable.EnvScript(s.subject.Others) }

// OfFiles leaves out all that runs, but for the mounts, which decide what files a task is shown.
func (s *Set) OfFiles() {
	s.Running = slices.DeleteFunc(s.Running, func(source Source) bool {
		on, isSurface := source.(items)
		return !isSurface || audit.Surface(on.on.Name()) != audit.Mount
	})
}
