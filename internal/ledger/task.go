package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/taskinit"
)

// Phase is how far an open task has come.
//
//	open --> Active <--> Closing --> Ended --> closed
//
// A scrub may end or close a task in any phase.
type Phase string

// The phases.
const (
	Active  Phase = "active"  // commands may join it
	Closing Phase = "closing" // its own run or hook is closing it, so the gate does not let its job through again
	Ended   Phase = "ended"   // it is owed nothing but the scrub: on_end has run, or it was only a watch
)

// successors lists the phases that may follow each.
var successors = map[Phase][]Phase{Active: {Closing, Ended}, Closing: {Active, Ended}, Ended: {}}

// The strategies, by the names that the record has for them.
const (
	InPlace = "in-place"
	Overlay = "overlay"
)

// Task is one that has been opened, and not yet scrubbed away.
type Task struct {
	Run      string       `json:"run"`
	Strategy string       `json:"strategy"`
	Space    string       `json:"space,omitempty"` // its folder under views, if what it writes does not reach the machine
	Phase    Phase        `json:"phase"`
	Job      string       `json:"job,omitempty"` // the CI runner's name for it
	Labels   audit.Labels `json:"labels,omitzero"`
	Confined bool         `json:"confined,omitempty"` // each of its commands is
	// Tentative says that its view is the policy's choice, so that its opener may have worked outside it.
	Tentative bool `json:"tentative,omitempty"`

	Boot       string       `json:"boot"`            // the rest of this group means nothing in another
	Began      uint64       `json:"began,omitempty"` // when it passed the gate, in ticks
	Holder     proc.Process `json:"holder,omitzero"`
	Supervisor proc.Process `json:"supervisor,omitzero"` // if it has one that outlives its opener
	Watcher    proc.Process `json:"watcher,omitzero"`    // whoever keeps its journal

	Commands  int         `json:"commands,omitempty"`  // that have started
	Output    string      `json:"output,omitempty"`    // where $SCRUB_OUTPUT lies, until it is collected
	Unread    int         `json:"unread,omitempty"`    // commands that could change their mounts, and whose isolation is yet to be recorded
	Isolation []audit.Row `json:"isolation,omitempty"` // of the others
	Objects   []string    `json:"objects,omitempty"`   // IPC objects that went with their namespaces
}

func (t *Task) damaged() bool {
	if t == nil || !state.ValidRun(t.Run) || successors[t.Phase] == nil {
		return true
	}
	plainName := filepath.IsLocal(t.Space) && filepath.Base(t.Space) == t.Space && t.Space != "."
	return t.Isolated() && !plainName
}

// advance ignores a phase that cannot follow the task's, so a step may be repeated after a crash.
func (t *Task) advance(to Phase) {
	if slices.Contains(successors[t.Phase], to) {
		t.Phase = to
	}
}

// Isolated reports whether the task writes to a space of its own, and not to the machine.
func (t *Task) Isolated() bool { return t.Space != "" }

// Name returns the task's run, or "" for no task.
func (t *Task) Name() string {
	if t == nil {
		return ""
	}
	return t.Run
}

// Held reports whether there is a task, and its holder is alive.
func (t *Task) Held() bool { return t != nil && t.Lives(t.Holder) }

// LiveHolder returns the task's holder, or nobody unless it is Held.
func (t *Task) LiveHolder() proc.Process {
	if !t.Held() {
		return proc.Process{}
	}
	return t.Holder
}

// Watched reports whether there is a task, and a process keeps its journal.
func (t *Task) Watched() bool { return t != nil && t.Lives(t.Watcher) }

// Lives reports whether one of the task's processes is alive.
func (t *Task) Lives(p proc.Process) bool { return p.PID != 0 && t.Boot == proc.Boot() && p.Alive() }

// MayBeAlive takes a task without a holder to be, until it is scrubbed.
func (t *Task) MayBeAlive() bool {
	if t == nil || t.Boot != proc.Boot() {
		return false
	}
	return t.Holder.PID == 0 || t.Held()
}

// CheckCaller refuses a task that is alive, unless its holder is asking.
func (t *Task) CheckCaller() error {
	if !t.Held() || t.Holder.PID == os.Getpid() || slices.Contains(proc.Ancestors(), t.Holder) {
		return nil
	}
	return fault.New(fmt.Sprintf("wait for it, end process %d, or run scrub from that process", t.Holder.PID),
		"a task is running (run %s, held by process %d), so nothing was touched", t.Run, t.Holder.PID)
}

// folder is what a command of the task holds while it runs.
func (t *Task) folder(store *state.Dir) *state.Dir {
	if t.Isolated() {
		return state.At(store.ViewPath(t.Space))
	}
	return state.At(state.RunPath(store.Path(""), t.Run, ""))
}

// ErrInUse means that a command is running in a task.
var ErrInUse = fault.New("wait for it to end", "a command is running in that task")

// InUse reports whether a command is running in the task.
func (t *Task) InUse(store *state.Dir) bool { return t.folder(store).Held() }

// Standing reports whether the task may be alive, or has a command that is.
func (t *Task) Standing(store *state.Dir) bool { return t.MayBeAlive() || t.InUse(store) }

// Claim says that a command is running in the task, until release or the end of this process.
// The caller holds the enrolment's lock.
func (t *Task) Claim(store *state.Dir) (release func(), err error) { return t.folder(store).Hold() }

// Init names the first process of the namespaces that the task's commands share.
func (t *Task) Init(store *state.Dir) taskinit.Init {
	return taskinit.Init{Folder: t.folder(store).Path(""), View: t.Isolated()}
}
