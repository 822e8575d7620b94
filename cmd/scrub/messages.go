package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/term"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/redact"
)

const (
	// messageTime is how long a message is waited for, so that it keeps its place among a task's output.
	messageTime = time.Second
	// mostBacklog bounds what waits for a reader that has stalled.
	mostBacklog = 256 << 20
)

// messages is standard error. No reader of it can hold up a scrub, or end one by going away.
var messages = &messageWriter{Stream: outfile.NewStream(func() (*os.File, error) { return outfile.Duplicate(unix.Stderr, "stderr") })}

type messageWriter struct {
	*outfile.Stream
	abandoned bool

	mu       sync.Mutex
	withheld *strings.Builder // nil unless messages are kept for a status file
}

// withhold keeps the messages from standard error until resume, which returns them.
func (m *messageWriter) withhold() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.withheld = &strings.Builder{}
}

func (m *messageWriter) resume() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	text := m.withheld.String()
	m.withheld = nil
	return text
}

// keep reports whether messages are withheld, and then adds to them.
func (m *messageWriter) keep(text []byte) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.withheld != nil {
		m.withheld.Write(text)
	}
	return m.withheld != nil
}

// onTerminal reports whether a person sees the messages as they come.
func (m *messageWriter) onTerminal() bool { return !m.keep(nil) && term.IsTerminal(os.Stderr.Fd()) }

// Write never fails: there is nowhere else to say so.
func (m *messageWriter) Write(text []byte) (int, error) {
	withheld := m.keep(text)
	switch backlog := m.Backlog(); {
	case withheld:
	case backlog == 0:
		select {
		case <-m.Send(text):
		case <-time.After(messageTime):
		}
	case backlog < mostBacklog:
		m.Send(text)
	}
	return len(text), nil
}

// finish waits until the messages are out, or ctx has ended and their reader has stalled.
// A reader is given up on only once.
func (m *messageWriter) finish(ctx context.Context) {
	if !m.abandoned {
		m.abandoned = m.Flush(ctx) != nil
	}
}

// remark writes lines to standard error, leaving standard output to a report or a task.
func remark(lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(messages, "scrub:", redact.Line(line))
	}
}
