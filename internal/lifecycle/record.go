package lifecycle

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

const recordFile = "task.json"

// record is what a machine remembers of its service. Only the holder of the
// lock writes it; anyone may read it at any time.
type record struct {
	Version int `json:"version"`

	Open  *openTask    `json:"open,omitempty"` // nil between tasks
	Boot  string       `json:"boot,omitempty"` // in which the latest task began
	Count int          `json:"count"`          // tasks begun since Since
	Since time.Time    `json:"since,omitzero"` // when the machine entered service, or was reinstated
	Bound audit.Labels `json:"bound,omitzero"` // of the first task since then

	Scrubbed string      `json:"scrubbed,omitempty"` // the boot of the latest scrub
	Unclean  bool        `json:"unclean,omitempty"`  // the latest scrub did not end clean
	Checked  time.Time   `json:"checked,omitzero"`   // when the policy's reuse.check last passed
	Retired  *retirement `json:"retired,omitempty"`
	Tokens   []token     `json:"tokens,omitempty"`  // handed to a task, and not known to be revoked
	Shipped  []string    `json:"shipped,omitempty"` // for each [[ship]], a digest of the files it last saved
}

// openTask is a task that has begun and has not been scrubbed away.
type openTask struct {
	Run     string       `json:"run"`
	Job     string       `json:"job,omitempty"` // the CI runner's name for it
	Boot    string       `json:"boot"`          // Holder and Watcher mean nothing in another
	Holder  proc.Process `json:"holder,omitzero"`
	Watcher proc.Process `json:"watcher,omitzero"`
	Began   uint64       `json:"began,omitempty"`  // when it passed the gate, in ticks of Boot
	Output  string       `json:"output,omitempty"` // $SCRUB_OUTPUT, until it is collected
	Ended   bool         `json:"ended,omitempty"`  // on_end has run, or is not owed
	// Finishing is set when the task's own run or hook is ending it.
	Finishing bool `json:"finishing,omitempty"`
}

// retirement says why a machine must not be reused.
type retirement struct {
	Why      string    `json:"why"`
	At       time.Time `json:"at"`
	Notified bool      `json:"notified"` // on_retire has been started
}

// token names a secret that a task was given. It never holds the value.
type token struct {
	Name string `json:"name"` // of the variable
	Run  string `json:"run"`
	Why  string `json:"why,omitempty"` // empty until revoking it has been tried
}

// readRecord reads the task record of a state folder. A machine that has never
// begun a task has an empty one.
func readRecord(dir string) (*record, error) {
	t := &record{}
	err := state.ReadRecord(filepath.Join(dir, recordFile), t)
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		if t.Open == nil || state.ValidRun(t.Open.Run) {
			return t, nil
		}
		err = errors.New("the task record is damaged: it names no run")
	case errors.Is(err, state.ErrNewerRecord):
		return nil, err
	}
	return nil, fault.New("make sure that no task is running, then start a new record with `scrub reinstate`", "%w", err)
}

// held reports whether the task's holder is alive.
func (open *openTask) held() bool { return open != nil && open.alive(open.Holder) }

// began returns when the task passed the gate, or 0 if that was not in this boot.
func (open *openTask) began() uint64 {
	if open == nil || open.Boot != proc.Boot() {
		return 0
	}
	return open.Began
}

// watched reports whether the task's watcher is alive.
func (open *openTask) watched() bool { return open != nil && open.alive(open.Watcher) }

func (open *openTask) alive(p proc.Process) bool {
	return p.PID != 0 && open.Boot == proc.Boot() && p.Alive()
}

// mayBeAlive takes a task without a holder to be, until it is scrubbed.
func (open *openTask) mayBeAlive() bool {
	return open.held() || open != nil && open.Holder.PID == 0 && open.Boot == proc.Boot()
}
