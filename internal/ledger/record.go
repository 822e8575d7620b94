package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	recordFile    = "task.json"
	recordVersion = 2
)

// Record is what a machine remembers of its service. Only the holder of the lock writes
// it; anyone may read it at any time.
type Record struct {
	Version int     `json:"version"`
	Tasks   []*Task `json:"tasks,omitempty"` // the open ones: any number that are isolated, or one that is not
	Service
}

// Service is the part of a Record that outlasts each task.
type Service struct {
	Boot  string       `json:"boot,omitempty"`  // in which the latest task began
	Began uint64       `json:"began,omitempty"` // and when, as Task.Began
	Count int          `json:"count"`           // tasks begun since Since
	Since time.Time    `json:"since,omitzero"`  // when the machine entered service, or was reinstated
	Bound audit.Labels `json:"bound,omitzero"`  // of the latest task

	Scrubbed string      `json:"scrubbed,omitempty"` // the boot of the latest scrub
	Unclean  bool        `json:"unclean,omitempty"`  // the machine is owed a wipe
	Owed     string      `json:"owed,omitempty"`     // the first task in place since a wipe last ended clean, once that task is closed
	Unused   bool        `json:"unused,omitempty"`   // no task has worked in place since a clean scrub; see Idle
	Vouched  time.Time   `json:"vouched,omitzero"`   // when a task last opened or a scrub ended clean, by the clock of files
	Checked  time.Time   `json:"checked,omitzero"`   // when the policy's reuse.check last passed
	Retired  *Retirement `json:"retired,omitempty"`
	Tokens   []Token     `json:"tokens,omitempty"`  // handed to a task, and not known to be revoked
	Ends     []End       `json:"ends,omitempty"`    // tasks whose on_end has failed
	Shipped  []string    `json:"shipped,omitempty"` // for each [[ship]], a digest of the files it last saved

	Watchdog Watchdog `json:"watchdog,omitzero"`
}

// Watchdog is the process that the latest hook's gate has left to see its job out.
type Watchdog struct {
	proc.Process
	Boot    string         `json:"boot"`
	Service []proc.Process `json:"service,omitempty"` // the ancestors of the runner's daemon at that gate
}

// Alive reports whether it still runs.
func (w Watchdog) Alive() bool { return w.Boot == proc.Boot() && w.Process.Alive() }

// LiveService returns the pids of those that still run.
func (w Watchdog) LiveService() (pids []int) {
	for _, p := range w.Service {
		if w.Boot == proc.Boot() && p.Alive() {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Retirement says why a machine must not be reused.
type Retirement struct {
	Why      string    `json:"why"`
	At       time.Time `json:"at"`
	Notified bool      `json:"notified"` // on_retire has been started
}

// Token names a secret that a command was given.
type Token struct {
	Name    string `json:"name"` // of the variable
	Run     string `json:"run"`
	Command int    `json:"command,omitempty"` // its number in the task
	Why     string `json:"why,omitempty"`     // empty until revoking it has been tried
	// Sealed is its value, for a later scrub to revoke. It is there only if no task can read the record.
	Sealed []byte   `json:"sealed,omitempty"`
	Done   []string `json:"done,omitempty"` // digests of the [[revoke]] entries that have worked
}

// ReadAt reads the record of a state folder. A machine that has never begun a task has an
// empty one.
func ReadAt(dir string) (*Record, error) {
	old, r := &recordV1{}, &Record{}
	err := state.ReadVersions(filepath.Join(dir, recordFile), old, r)
	if old.Version != 0 {
		r = old.migrate()
	}
	switch {
	case errors.Is(err, state.ErrNewerRecord):
		return nil, err
	case err != nil && !errors.Is(err, fs.ErrNotExist):
	case slices.ContainsFunc(r.Tasks, (*Task).damaged):
		err = errors.New("the task record is damaged: it names no run")
	default:
		return r, nil
	}
	return nil, fault.New("make sure that no task is running, then start a new record with `scrub reinstate`", "%w", err)
}

// Task returns the open task of a run, or nil.
func (r *Record) Task(run string) *Task {
	return r.first(func(t *Task) bool { return t.Run == run })
}

// InPlace returns the open task that works on the machine itself, or nil.
func (r *Record) InPlace() *Task { return r.first(func(t *Task) bool { return !t.Isolated() }) }

// Unscrubbed returns the run of the first task whose work may still be on the machine, or "".
func (r *Record) Unscrubbed() string { return cmp.Or(r.Owed, r.InPlace().Name()) }

func (r *Record) first(wanted func(*Task) bool) *Task {
	if i := slices.IndexFunc(r.Tasks, wanted); i >= 0 {
		return r.Tasks[i]
	}
	return nil
}

// Isolated returns the other open tasks.
func (r *Record) Isolated() []*Task {
	return slices.DeleteFunc(slices.Clone(r.Tasks), func(t *Task) bool { return !t.Isolated() })
}

// Find returns the open task that the caller means: the run that it names, or else the
// only one that it holds.
func (r *Record) Find(run string) (*Task, error) {
	meant := slices.DeleteFunc(slices.Clone(r.Tasks), func(t *Task) bool {
		switch {
		case t.Phase == Ended || t.Boot != proc.Boot():
			return true
		case run != "":
			return !state.SameRun(run, t.Run)
		}
		return t.CheckCaller() != nil
	})
	if slices.ContainsFunc(meant, (*Task).MayBeAlive) { // one that has died may have been another's
		meant = slices.DeleteFunc(meant, func(t *Task) bool { return !t.MayBeAlive() })
	}
	switch {
	case len(meant) == 0 && run != "":
		return nil, fault.New("`scrub status` lists the open ones", "run %q is not open", run)
	case len(meant) == 0:
		return nil, ErrNoTask
	case len(meant) > 1:
		return nil, fault.New("name one with --run; `scrub begin --format json` gives its run", "%d tasks are open", len(meant))
	}
	return meant[0], meant[0].CheckCaller()
}

// ErrNoTask means that the caller holds none.
var ErrNoTask = fault.New("open one with `scrub begin`, from this process or one above it", "no task of yours is open")

// CheckCaller refuses while any task is alive whose holder is not asking.
func (r *Record) CheckCaller() error {
	for _, t := range r.Tasks {
		if err := t.CheckCaller(); err != nil {
			return err
		}
	}
	return nil
}

// LiveTokens returns a warning for each token that no task is meant to be using: one whose
// revoking has failed, or whose run is not in use. It ends with those for on_end.
func (r *Record) LiveTokens(inUse func(*Task) bool) (warnings []string) {
	const most = 10
	for _, k := range r.Tokens {
		if t := r.Task(k.Run); k.Why != "" || t == nil || !inUse(t) {
			warnings = append(warnings, fmt.Sprintf("the token in %s (run %s) is still live: %s",
				k.Name, k.Run, cmp.Or(k.Why, "scrub was stopped before it could revoke it")))
		}
	}
	for _, end := range r.Ends {
		warnings = append(warnings, end.String())
	}
	if more := len(warnings) - most; more > 0 {
		return append(warnings[more:], fmt.Sprintf("%d more tokens or tasks wait to be revoked", more))
	}
	return warnings
}

// InService returns when the machine's lifetime began. Until a task fixes
// that, it is the enrolment or the boot, whichever came later: a copy of an
// old image is a new machine.
func (r *Record) InService(recorded time.Time) time.Time {
	if !r.Since.IsZero() {
		return r.Since
	}
	var uptime unix.Timespec
	first, err := proc.Identify(1)
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return recorded
	}
	if boot := time.Now().Add(time.Duration(first.Start)*proc.Tick - time.Duration(uptime.Nano())); boot.After(recorded) {
		return boot
	}
	return recorded
}

// Idle reports whether what a scrub finds now is known to be no task's. A scrub alone may follow
// a task that nobody has told of, unless a gate has shut on the machine as it is.
func (s Service) Idle(atGate bool) bool { return s.Unused && (atGate || s.Unclean) }
