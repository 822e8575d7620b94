package lifecycle

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

	Views  []*openTask `json:"views,omitempty"`  // the fresh tasks
	Reread *reading    `json:"reread,omitempty"` // the latest that found the machine clean, unless a task has run in place since

	aside *record // what focus has put out of sight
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

	// The rest is a fresh task's.
	View      string       `json:"view,omitempty"` // the name of the folder of its layers
	Labels    audit.Labels `json:"labels,omitzero"`
	Confined  bool         `json:"confined,omitempty"` // each of its commands is, so it may have company
	Isolation []audit.Row  `json:"isolation,omitempty"`
	Objects   []string     `json:"objects,omitempty"`  // IPC objects that its commands left
	Unused    bool         `json:"unused,omitempty"`   // its view could not be mounted, so it holds nothing
	Spending  bool         `json:"spending,omitempty"` // what it keeps may be half moved to the machine
}

// reading is one comparison of the whole baseline with the machine.
type reading struct {
	At time.Time `json:"at"`
	Of string    `json:"of"` // see Ledger.readingOf
}

// focus makes a view the open task, and hides the other views' tokens.
func (t *record) focus(view string) *record {
	if view == "" {
		return t
	}
	t.aside, t.Open = &record{Open: t.Open}, nil
	if i := slices.IndexFunc(t.Views, func(v *openTask) bool { return v.View == view }); i >= 0 {
		t.Open = t.Views[i]
		t.Views = slices.Delete(t.Views, i, i+1)
	}
	others := func(k token) bool {
		return slices.ContainsFunc(t.Views, func(v *openTask) bool { return v.Run == k.Run })
	}
	t.aside.Tokens = slices.DeleteFunc(slices.Clone(t.Tokens), func(k token) bool { return !others(k) })
	t.Tokens = slices.DeleteFunc(t.Tokens, others)
	return t
}

// whole undoes focus, in a copy.
func (t record) whole() *record {
	if t.aside != nil {
		if t.Open != nil {
			t.Views = append(slices.Clip(t.Views), t.Open)
		}
		t.Open, t.Tokens, t.aside = t.aside.Open, slices.Concat(t.aside.Tokens, t.Tokens), nil
	}
	return &t
}

// inPlace returns the open task that is not fresh, whatever the focus.
func (t *record) inPlace() *openTask { return t.whole().Open }

// isOpen reports whether a run is any open task's.
func (t *record) isOpen(run string) bool {
	all := t.whole()
	return slices.ContainsFunc(append(slices.Clip(all.Views), all.Open), func(open *openTask) bool { return open != nil && open.Run == run })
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
		misnamed := func(v *openTask) bool {
			return v == nil || !state.ValidRun(v.Run) || !filepath.IsLocal(v.View) || filepath.Base(v.View) != v.View || v.View == "."
		}
		if (t.Open == nil || state.ValidRun(t.Open.Run)) && !slices.ContainsFunc(t.Views, misnamed) {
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

func (open *openTask) heldByCaller() bool {
	return open.Holder.PID == os.Getpid() || slices.Contains(proc.Ancestors(), open.Holder)
}

func (open *openTask) public() Task {
	if open == nil {
		return Task{}
	}
	return Task{open.Run, open.Job, open.watched(), open.Confined, open.Output}
}
