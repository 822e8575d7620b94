package runlog

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	eventVersion = 1
	// eventRoom is held beyond the last event, so that a task which fills the disk cannot keep
	// what it did off the record. A small disk holds a sixteenth of scrub's reserve.
	eventRoom    = 256 << 10
	longestEvent = 8 << 20
)

// Event is one thing that happened in an open task. Each is a line in the run's folder.
type Event struct {
	Version int `json:"version"`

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
	return l.e.Store.WithReserve(func() error {
		l.reserve(run)
		return l.write(run, e)
	})
}

// Add writes an event. One that there is no room for stays in memory, from where it reaches
// the receipt if this process files that; otherwise the receipt says what it lacks. Any
// goroutine may call it, without the enrolment's lock.
func (l *Log) Add(run string, e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved[run] = append(l.unsaved[run], e)
	l.unsaved[run] = slices.DeleteFunc(l.unsaved[run], func(e Event) bool { return l.write(run, e) == nil })
}

func (l *Log) openEvents(run string) (*os.File, error) {
	if err := os.MkdirAll(l.path(run, ""), 0o700); err != nil { // a task of scrub's own user may have removed it
		return nil, err
	}
	return state.OpenRecord(l.path(run, state.EventsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
}

func (l *Log) reserve(run string) {
	f, err := l.openEvents(run)
	if err != nil {
		return // the write meets that too
	}
	defer f.Close()
	if end, err := f.Seek(0, io.SeekEnd); err == nil {
		room := min(eventRoom, l.e.Store.Reserve().Bytes/16)
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, end, room) // without it, a receipt may have to say that it is not whole
	}
}

// write starts a line of its own, whatever a failed write has left before it.
func (l *Log) write(run string, e Event) error {
	e.Version = eventVersion
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	f, err := l.openEvents(run)
	if err != nil {
		return err
	}
	return errors.Join(step.Do(func() error {
		_, err := f.Write(append([]byte{'\n'}, line...))
		return err
	}), f.Close())
}

// trimEvents gives back the room that a run's events have not used.
func (l *Log) trimEvents(run string) {
	f, err := state.OpenRecord(l.path(run, state.EventsFile), os.O_WRONLY)
	if err != nil {
		return
	}
	defer f.Close()
	if end, err := f.Seek(0, io.SeekEnd); err == nil {
		_ = f.Truncate(end) // only a saving
	}
}

// eachEvent visits a run's events, and passes over lines that are none.
func (l *Log) eachEvent(run string, visit func(Event)) error {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, e := range l.unsaved[run] {
			visit(e)
		}
	}()
	f, err := state.OpenRecord(l.path(run, state.EventsFile), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, longestEvent)
	for lines.Scan() {
		var e Event
		if json.Unmarshal(lines.Bytes(), &e) == nil && e.Version == eventVersion {
			visit(e)
		}
	}
	return lines.Err()
}
