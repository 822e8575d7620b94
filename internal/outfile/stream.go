package outfile

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"
)

// stallTime is how long a reader may take nothing, once its time is up, before it is left.
const stallTime = 3 * time.Second

// piece is the most that a pipe takes whole, so a reader that takes anything is seen to.
const piece = 4096

// ErrStalled means that a stream's reader was given up on.
var ErrStalled = errors.New("its reader has stalled")

// Stream delivers bytes in order to a reader that may stall, without holding up the sender.
type Stream struct {
	open  func() (*os.File, error)
	moved chan struct{} // signals each piece that is delivered

	mu      sync.Mutex
	backlog []byte
	drained chan struct{} // nil unless a goroutine is delivering
	err     error
}

// NewStream returns a stream to the file that open returns. Opening may stall too.
func NewStream(open func() (*os.File, error)) *Stream {
	return &Stream{open: sync.OnceValues(open), moved: make(chan struct{}, 1)}
}

// Backlog returns how many bytes wait for the reader.
func (s *Stream) Backlog() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.backlog)
}

// Send queues a copy of content, and returns a channel that is closed once that is delivered,
// or cannot be.
func (s *Stream) Send(content []byte) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = append(s.backlog, content...)
	if s.drained == nil {
		s.drained = make(chan struct{})
		go s.deliver()
	}
	return s.drained
}

func (s *Stream) deliver() {
	to, err := s.open()
	sent := 0
	for {
		next := s.advance(sent, err)
		if len(next) == 0 {
			return
		}
		sent, err = to.Write(next)
		select {
		case s.moved <- struct{}{}:
		default:
		}
	}
}

// advance notes how a write went, and returns the next piece. With none, delivery has ended.
func (s *Stream) advance(sent int, err error) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = s.backlog[sent:]
	if err != nil || len(s.backlog) == 0 {
		close(s.drained)
		s.backlog, s.drained, s.err = nil, nil, err
	}
	return s.backlog[:min(len(s.backlog), piece)]
}

// Flush waits until all is delivered. Once ctx has ended, it waits only for a reader that is
// still reading.
func (s *Stream) Flush(ctx context.Context) error {
	s.mu.Lock()
	drained := s.drained
	s.mu.Unlock()
	for drained != nil {
		select {
		case <-drained:
			drained = nil
		case <-s.moved:
		case <-time.After(stallTime):
			if ctx.Err() != nil {
				return ErrStalled
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// pour delivers all of a pipe's or a device's content, and closes it.
func pour(ctx context.Context, content []byte, open func() (*os.File, error)) error {
	s := NewStream(open)
	s.Send(content)
	err := s.Flush(ctx)
	if errors.Is(err, ErrStalled) {
		return err
	}
	if to, failed := s.open(); failed == nil {
		return errors.Join(err, to.Close())
	}
	return err
}
