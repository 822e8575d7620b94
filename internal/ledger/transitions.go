package ledger

import (
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// mostObjects bounds the IPC objects that one task has on the record.
const mostObjects = 1000

// of makes a transition of a run's task, if that is open.
func of(run string, transition func(*Task)) func(*Record) {
	return func(r *Record) {
		if t := r.Task(run); t != nil {
			transition(t)
		}
	}
}

// Open adds a task that has passed the gate.
func (l *Ledger) Open(t Task) error {
	defer l.e.Store.HoldReserve()
	t.Phase, t.Boot = Active, proc.Boot()
	if !l.e.Observing() { // there the gate vouches for nothing
		t.Began = proc.Now()
	}
	return l.change(func(r *Record) {
		r.Since = r.InService(l.e.Baseline.Recorded).UTC()
		r.Boot, r.Began, r.Bound = t.Boot, t.Began, t.Labels
		r.Count++
		r.Vouched = tree.Now().UTC()
		r.Unused = r.Unused && t.Isolated()
		r.Tasks = append(r.Tasks, &t)
	})
}

// OpenWatch adds a run that is no task, so that the next scrub can explain what it finds.
func (l *Ledger) OpenWatch(run string) error {
	return l.change(func(r *Record) {
		r.Tasks = append(r.Tasks, &Task{Run: run, Strategy: InPlace, Phase: Ended, Boot: proc.Boot()})
	})
}

// DropWatch undoes OpenWatch.
func (l *Ledger) DropWatch(run string) error { return l.change(func(r *Record) { r.drop(run) }) }

func (r *Record) drop(run string) {
	r.Tasks = slices.DeleteFunc(r.Tasks, func(t *Task) bool { return t.Run == run })
}

// MoveInPlace records that a task has given up its space.
func (l *Ledger) MoveInPlace(run string) error {
	return l.change(func(r *Record) {
		if t := r.Task(run); t != nil {
			t.Strategy, t.Space, t.Tentative, r.Unused = InPlace, "", false, false
		}
	})
}

// HeldBy replaces a task's holder.
func (l *Ledger) HeldBy(run string, pid int) error {
	return l.change(of(run, func(t *Task) { t.Holder = Identify(pid) }))
}

// SupervisedBy records a task's supervisor, and whether that keeps the journal.
func (l *Ledger) SupervisedBy(run string, pid int, watches bool) error {
	return l.change(of(run, func(t *Task) {
		t.Supervisor = Identify(pid)
		if watches {
			t.Watcher = t.Supervisor
		}
	}))
}

// WatchedBy records the process that keeps a task's journal, or none for 0.
func (l *Ledger) WatchedBy(run string, pid int) error {
	return l.changeSoon(of(run, func(t *Task) {
		if t.Boot != proc.Boot() {
			t.Boot, t.Began = proc.Boot(), 0
			t.Holder, t.Supervisor = proc.Process{}, proc.Process{}
		}
		t.Watcher = Identify(pid)
	}))
}

// Unsupervised records that a task's supervisor and watcher have been stopped.
func (l *Ledger) Unsupervised(run string) error {
	return l.changeSoon(of(run, func(t *Task) { t.Supervisor, t.Watcher = proc.Process{}, proc.Process{} }))
}

// Command is what the next scrub owes a command if its own scrub dies.
type Command struct {
	Output   string  // where $SCRUB_OUTPUT lies
	Tokens   []Token // by Name, and Sealed if they can be
	Confined bool
}

// Starting records a task's next command, and returns its number.
func (l *Ledger) Starting(run string, c Command) (number int, err error) {
	err = l.change(func(r *Record) {
		t := r.Task(run)
		if t == nil {
			return
		}
		t.Commands++
		number, t.Output = t.Commands, c.Output
		if t.Isolated() && !c.Confined {
			t.Unread++
		}
		for _, k := range c.Tokens {
			k.Run, k.Command = run, number
			r.Tokens = append(r.Tokens, k)
		}
	})
	return number, err
}

// Outcome is what the record needs of a command that has ended.
type Outcome struct {
	Number    int // 0 for what all of them have left running
	Confined  bool
	StillLive []Token // those of its own that it has failed to revoke
	Isolation []audit.Row
	Objects   []string
}

// Finished strikes a command's own tokens, but for those that are still live, and records
// how it was isolated.
func (l *Ledger) Finished(run string, o Outcome) error {
	return l.changeSoon(func(r *Record) {
		r.Tokens = slices.DeleteFunc(r.Tokens, func(k Token) bool { return k.Run == run && k.Command == o.Number })
		for _, k := range o.StillLive {
			k.Run, k.Command = run, o.Number
			r.Tokens = append(r.Tokens, k)
		}
		t := r.Task(run)
		if t == nil || !t.Isolated() {
			return
		}
		if !o.Confined && o.Number > 0 {
			t.Unread--
		}
		for _, row := range o.Isolation {
			if !slices.Contains(t.Isolation, row) {
				t.Isolation = append(t.Isolation, row)
			}
		}
		t.Objects = append(t.Objects, o.Objects[:min(len(o.Objects), max(0, mostObjects-len(t.Objects)))]...)
	})
}

// Collected records that a task's outputs are saved.
func (l *Ledger) Collected(run string) error {
	return l.changeSoon(of(run, func(t *Task) { t.Output = "" }))
}

// Advance moves a task to a phase, if that can follow its own.
func (l *Ledger) Advance(run string, to Phase) error {
	return l.changeSoon(of(run, func(t *Task) { t.advance(to) }))
}

// Scrub is what a scrub has come to.
type Scrub struct {
	Run       string // of the task that it closes, if any
	AtGate    bool
	Clean     bool
	RetireFor string
}

// Scrubbed closes a task. Of its tokens, those stay on the record that could not be revoked.
func (l *Ledger) Scrubbed(s Scrub) error {
	return l.change(func(r *Record) {
		wiped := r.Task(s.Run) == nil || !r.Task(s.Run).Isolated()
		r.Unused = s.Clean && r.Count > 0 || r.Unused && (!wiped || r.Idle(s.AtGate))
		r.Unclean = !s.Clean || r.Unclean && !wiped
		if !r.Unclean {
			r.Owed = ""
		} else if wiped {
			r.Owed = r.Unscrubbed()
		}
		r.Scrubbed = proc.Boot()
		if !r.Unclean {
			r.Vouched = tree.Now().UTC()
		}
		r.drop(s.Run)
		r.Tokens = slices.DeleteFunc(r.Tokens, func(k Token) bool { return r.Task(k.Run) == nil && k.Why == "" })
		r.Tokens = latest(r.Tokens)
		r.retire(s.RetireFor)
	})
}
