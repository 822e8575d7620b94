package state

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/scrub/scrub/internal/fault"
)

// TaskFile is the name of the task record in the state folder.
const TaskFile = "task.json"

// Task is what a machine remembers of its service. Only the holder of the
// lock writes it; anyone may read it at any time.
type Task struct {
	Version int `json:"version"`

	Open  *OpenTask `json:"open,omitempty"` // nil between tasks
	Boot  string    `json:"boot,omitempty"` // in which the latest task began
	Count int       `json:"count"`          // tasks begun since Since
	Since time.Time `json:"since,omitzero"` // when the machine entered service, or was reinstated
	Bound Labels    `json:"bound,omitzero"` // of the first task since then

	Scrubbed string      `json:"scrubbed,omitempty"` // the boot of the latest scrub
	Unclean  bool        `json:"unclean,omitempty"`  // the latest scrub did not end clean
	Retired  *Retirement `json:"retired,omitempty"`
	Tokens   []Token     `json:"tokens,omitempty"`  // handed to a task, and not known to be revoked
	Shipped  []string    `json:"shipped,omitempty"` // for each [[ship]], a digest of the files it last saved
}

// Labels say for whom a task runs.
type Labels struct {
	Repository string `json:"repository,omitempty"`
	Team       string `json:"team,omitempty"`
	Trust      string `json:"trust,omitempty"`
}

// OpenTask is a task that has begun and has not been scrubbed away.
type OpenTask struct {
	Run     string `json:"run"`
	Job     string `json:"job,omitempty"` // the CI runner's name for it
	Boot    string `json:"boot"`          // Holder and Watcher mean nothing in another
	Holder  Holder `json:"holder,omitzero"`
	Watcher Holder `json:"watcher,omitzero"`
	Output  string `json:"output,omitempty"` // $SCRUB_OUTPUT, until it is collected
	Ended   bool   `json:"ended,omitempty"`  // on_end has run, or is not owed
	// Finishing is set when the task's own run or hook is ending it.
	Finishing bool `json:"finishing,omitempty"`
}

// Holder identifies a process within one boot, and converts to a
// surface.Process. The zero value is nobody.
type Holder struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

// Retirement says why a machine must not be reused.
type Retirement struct {
	Why      string    `json:"why"`
	At       time.Time `json:"at"`
	Notified bool      `json:"notified"` // on_retire has been started
}

// Token names a secret that a task was given. It never holds the value.
type Token struct {
	Name string `json:"name"` // of the variable
	Run  string `json:"run"`
	Why  string `json:"why,omitempty"` // empty until revoking it has been tried
}

// ReadTask reads the task record of a state folder. A machine that has never
// begun a task has an empty one.
func ReadTask(dir string) (*Task, error) {
	t := &Task{}
	err := ReadRecord(filepath.Join(dir, TaskFile), t)
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		if t.Open == nil || validRun(t.Open.Run) {
			return t, nil
		}
		err = errors.New("the task record is damaged: it names no run")
	case errors.Is(err, ErrNewerRecord):
		return nil, err
	}
	return nil, fault.New("make sure that no task is running, then start a new record with `scrub reinstate`", "%w", err)
}

// WriteTask replaces the task record, atomically and durably.
func WriteTask(dir string, t *Task) error {
	t.Version = RecordVersion
	return WriteRecord(filepath.Join(dir, TaskFile), t)
}

// UpdateTask reads the task record, lets change alter it, and writes it back.
func UpdateTask(dir string, change func(*Task)) error {
	t, err := ReadTask(dir)
	if err != nil {
		return err
	}
	change(t)
	return WriteTask(dir, t)
}
