package main

import (
	"context"
	"fmt"
	"os"
	"time"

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
}

// Write never fails: there is nowhere else to say so.
func (m *messageWriter) Write(text []byte) (int, error) {
	switch backlog := m.Backlog(); {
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
