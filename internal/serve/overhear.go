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

// overhearing passes on one of a runner's streams, and notes what that says of its job.
type overhearing struct {
	pipe *os.File // for the runner to write to
	done chan struct{}

	mu     sync.Mutex
	result audit.JobResult
}

// overhear gives the runner a pipe for the stream that tells its job's result. It returns nil
// for a runner that has none.
func (s *server) overhear(options *task.RunnerOptions) (*overhearing, error) {
	if s.runner == nil {
		return nil, nil
	}
	stream, verdict := s.runner.Verdict()
	if verdict == nil {
		return nil, nil
	}
	log, err := outfile.Duplicate(stream, "the runner's output")
	if err != nil {
		return nil, err
	}
	from, pipe, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	if stream == syscall.Stdout {
		options.Stdout = pipe
	} else {
		options.Stderr = pipe
	}
	o := &overhearing{pipe: pipe, done: make(chan struct{})}
	go func() {
		defer close(o.done)
		defer log.Close()
		defer from.Close()
		o.follow(bufio.NewReaderSize(from, longestLine), log, verdict)
	}()
	return o, nil
}

// follow believes only whole lines.
func (o *overhearing) follow(from *bufio.Reader, log *os.File, verdict func(line string) audit.JobResult) {
	for whole := true; ; {
		line, err := from.ReadSlice('\n')
		if whole && err == nil {
			o.note(verdict(strings.TrimRight(string(line), "\r\n")))
		}
		_, _ = log.Write(line) // a log that nobody reads must not stop the runner
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
		whole = err == nil
	}
}

func (o *overhearing) note(result audit.JobResult) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.result = preset.Worse(o.result, result)
}

// end is for when the runner has ended. It returns "" if that has said nothing of a job.
func (o *overhearing) end() audit.JobResult {
	if o == nil {
		return ""
	}
	_ = o.pipe.Close() // nothing was written through this descriptor
	select {
	case <-o.done:
	case <-time.After(lastWordsTime):
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.result
}
