package runlog

import (
	"time"

	"github.com/scrub/scrub/audit"
)

const eventVersion = 1

// Event is one thing that happened in an open task. Each is a line in the run's folder.
type Event struct {
	Version int `json:"version"`
	// Number is that of the command that it tells of. Without it, that is the one that started last.
	Number int `json:"command,omitempty"`

	Start   *Start            `json:"start,omitempty"`   // of a command
	Reached *audit.Connection `json:"reached,omitempty"` // its first attempt on a destination, which its totals replace
	End     *End              `json:"end,omitempty"`
	audit.Evidence

	Secrets []audit.Revocation `json:"secrets,omitempty"`
	Orphans []string           `json:"orphans,omitempty"`
	Notes   []string           `json:"notes,omitempty"`

	// These replace what earlier events have said.
	Inputs  []audit.Input   `json:"inputs,omitempty"`
	Carried []audit.Carried `json:"carried,omitempty"`
	Outputs *audit.Outputs  `json:"outputs,omitempty"`
	Reread  time.Time       `json:"baseline_read,omitzero"`
	Result  audit.JobResult `json:"result,omitempty"`
	Warm    *audit.Warm     `json:"warm,omitempty"`

	Unsaved bool `json:"unsaved,omitempty"` // it stands in for an event that there was no room for
	Late    bool `json:"late,omitempty"`    // another has stood in for it
}

// vital reports whether an event may use the last of the room on a full disk.
func (e Event) vital() bool {
	return e.Start != nil || e.End != nil || e.Unsaved || len(e.Tripwires) > 0
}

// Start is a command that is about to run.
type Start struct {
	Program  string `json:"program"`
	Confined bool   `json:"confined,omitempty"`
}

// End is how a command ended.
type End struct {
	Exit    int    `json:"exit"`
	CutOff  string `json:"cut_off,omitempty"`
	Ceiling string `json:"ceiling,omitempty"`
	Totals  bool   `json:"totals,omitempty"` // of its connections follow, since they may not fit
}

// Starting reserves room for a command's events, and writes the first. After an error the
// command must not run, since the record would not show it.
func (l *Log) Starting(run string, e Event) error {
	return l.e.Store.WithReserve(func() error { return l.eventFile(run).write(e) })
}

// Add writes an event. One that there is no room for stays in memory, from where it reaches
// the receipt if this process files that; otherwise the receipt says what it lacks. Any
// goroutine may call it, without the enrolment's lock.
func (l *Log) Add(run string, e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved[run] = l.eventFile(run).writeAll(append(l.unsaved[run], e))
}

// writeAll returns the events that it could not write.
func (ef eventFile) writeAll(events []Event) (unsaved []Event) {
	for _, e := range events {
		err := ef.write(e)
		if err == nil || e.Reached != nil { // a receipt says so if it lacks the totals that replace this
			continue
		}
		if !e.Late {
			e.Late = ef.write(Event{Unsaved: true}) == nil
		}
		unsaved = append(unsaved, e)
	}
	return unsaved
}

// fold returns a folder that has seen all of a run's events.
func (l *Log) fold(receipt *audit.Receipt, run string) *folder {
	l.mu.Lock()
	defer l.mu.Unlock()
	return foldEvents(receipt, l.eventFile(run), l.unsaved[run])
}

func foldEvents(receipt *audit.Receipt, saved eventFile, unsaved []Event) *folder {
	f := &folder{Receipt: receipt}
	damaged, err := saved.each(f.add)
	if err != nil {
		f.lacks("its events could not all be read: %v", err)
	}
	if damaged > 0 {
		f.lacks("events that are damaged, or of a newer format: %d", damaged)
	}
	for _, e := range unsaved {
		f.add(e)
	}
	return f
}
