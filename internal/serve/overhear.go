package serve

import (
	"bufio"
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/task"
)

const (
	longestLine = 64 << 10
	// lastWordsTime is how long the output of a runner that has ended is waited for.
	lastWordsTime = 2 * time.Second
)

// tap passes one of a runner's streams on to serve's own.
type tap struct {
	pipe *os.File // for the runner to write to
	done chan struct{}
}

// overhear calls hear with each whole line that is written to the tap.
func overhear(stream int, hear func(line string)) (*tap, error) {
	log, err := outfile.Duplicate(stream, "the runner's output")
	if err != nil {
		return nil, err
	}
	from, pipe, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	t := &tap{pipe: pipe, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		defer log.Close()
		defer from.Close()
		follow(bufio.NewReaderSize(from, longestLine), log, hear)
	}()
	return t, nil
}

func follow(from *bufio.Reader, log *os.File, hear func(line string)) {
	for whole := true; ; {
		line, err := from.ReadSlice('\n')
		if whole && err == nil {
			hear(strings.TrimRight(string(line), "\r\n"))
		}
		_, _ = log.Write(line) // a log that nobody reads must not stop the runner
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
		whole = err == nil
	}
}

// end is for when the runner has ended.
func (t *tap) end() {
	_ = t.pipe.Close() // nothing was written through this descriptor
	select {
	case <-t.done:
	case <-time.After(lastWordsTime):
	}
}

func (s *server) hearLink(line string) { s.link.Hear(line, time.Now()) }

// account is what a preset's runner has said in one life.
type account struct {
	taps []*tap

	mu     sync.Mutex
	result audit.JobResult
}

// listen gives such a runner pipes for its streams. A bare command keeps serve's own.
func (s *server) listen(options *task.RunnerOptions) (*account, error) {
	a := &account{}
	if s.runner == nil {
		return a, nil
	}
	verdict := s.runner.Verdict()
	out, err := overhear(syscall.Stdout, func(line string) {
		s.hearLink(line)
		if verdict != nil {
			a.note(verdict(line))
		}
	})
	if err != nil {
		return nil, err
	}
	complaints, err := overhear(syscall.Stderr, s.hearLink)
	if err != nil {
		out.end()
		return nil, err
	}
	a.taps, options.Stdout, options.Stderr = []*tap{out, complaints}, out.pipe, complaints.pipe
	return a, nil
}

func (a *account) note(result audit.JobResult) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.result = preset.Worse(a.result, result)
}

// end is for when the runner has ended. It returns "" if that has said nothing of a job.
func (a *account) end() audit.JobResult {
	for _, t := range a.taps {
		t.end()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.result
}
