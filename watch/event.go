package watch

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
)

const (
	journalVersion = 1
	maxLine        = 256 << 10
)

// Op is what happened.
type Op string

// The operations. A move into the roots is a Create, and a move out a Delete.
const (
	Create Op = "create"
	Write  Op = "write"
	Rename Op = "rename"
	Delete Op = "delete"
	Chmod  Op = "chmod" // mode, owner, times or extended attributes
	Exec   Op = "exec"  // Path is a program that was started, wherever it lies
	Gap    Op = "gap"   // actions may be missing, below Path if it is set

	Connect Op = "connect" // Path is a host and port, to which scrub's proxy let the task connect
	Refuse  Op = "refuse"  // likewise, but it did not
	Trip    Op = "trip"    // Path is a tripwire, or a file in one, that was opened

	opStart Op = "start"
	opStop  Op = "stop"
)

// Event is one action. Its texts come from a task, so escape them for output.
// A token in one of them has been replaced by "[redacted]".
type Event struct {
	Time    time.Time `json:"time"` // when the watcher learned of it
	Op      Op        `json:"op"`
	Path    string    `json:"path,omitempty"`
	From    string    `json:"from,omitempty"`    // of a Rename
	PID     int       `json:"pid,omitempty"`     // from fanotify
	Program string    `json:"program,omitempty"` // that process's executable; never its arguments
	Listed  bool      `json:"listed,omitempty"`  // found by listing a folder, not from an event
	Why     string    `json:"why,omitempty"`     // of a Gap, a Refuse, or a Connect that failed
}

// By names the process behind the event, or is "".
func (e Event) By() string {
	switch {
	case e.PID == 0:
		return ""
	case e.Program == "":
		return fmt.Sprintf("pid %d", e.PID)
	}
	return fmt.Sprintf("%s (pid %d)", e.Program, e.PID)
}

// String returns one line that is safe to print.
func (e Event) String() string {
	text := e.Path
	switch {
	case e.From != "":
		text = e.From + " -> " + e.Path
	case e.Why != "" && e.Path != "":
		text += ": " + e.Why
	case e.Why != "":
		text = e.Why
	}
	if by := e.By(); by != "" {
		text += "  by " + by
	}
	return escape.Text(fmt.Sprintf("%s %-6s %s", e.Time.Format("15:04:05.000"), e.Op, text))
}

// line is an Event as the journal stores it.
type line struct {
	Version int `json:"version,omitempty"` // on the first line
	Event
	Backend string `json:"backend,omitempty"`
	// JSON's strings cannot hold every name.
	RawPath []byte `json:"path_base64,omitempty"`
	RawFrom []byte `json:"from_base64,omitempty"`
}

func lineOf(e Event) line {
	l := line{Event: e}
	if !utf8.ValidString(e.Path) {
		l.RawPath = []byte(e.Path)
	}
	if !utf8.ValidString(e.From) {
		l.RawFrom = []byte(e.From)
	}
	return l
}

// Read calls each for every action and gap in a journal, which may still be
// growing: a last line that is not whole is passed over.
func Read(journal io.Reader, each func(Event)) error {
	_, err := read(journal, each)
	return err
}

// read also reports whether the watcher ended the journal.
func read(journal io.Reader, each func(Event)) (ended bool, err error) {
	const cure = "the journal only explains findings, so it is safe to remove"
	reader := bufio.NewReaderSize(journal, maxLine)
	for number := 1; ; number++ {
		text, err := reader.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF):
			return ended, nil
		case errors.Is(err, bufio.ErrBufferFull):
			return false, fault.New(cure, "line %d of the journal is over %d KiB", number, maxLine>>10)
		case err != nil:
			return false, err
		}
		var l line
		err = json.Unmarshal(bom.Decode(text), &l)
		if l.Version > journalVersion {
			return false, fault.New("upgrade scrub", "the journal has version %d, and this scrub reads version %d", l.Version, journalVersion)
		}
		if err != nil || l.Op == "" {
			return false, fault.New(cure, "line %d of the journal is damaged", number)
		}
		if l.RawPath != nil {
			l.Path = string(l.RawPath)
		}
		if l.RawFrom != nil {
			l.From = string(l.RawFrom)
		}
		ended = l.Op == opStop
		if !ended && l.Op != opStart {
			each(l.Event)
		}
	}
}
