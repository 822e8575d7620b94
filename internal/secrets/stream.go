package secrets

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync"

	"github.com/scrub/scrub/internal/secrets/credfile"
)

// A stream is searched a window at a time. Each answers for its middle, and
// has a margin of context on both sides, so no cut hides a shorter match.
const (
	windowSize = 1 << 20
	margin     = 32 << 10
)

var windows = sync.Pool{New: func() any { return new([windowSize]byte) }}

// job is the scan of one file.
type job struct {
	*Scanner
	ctx     context.Context
	budget  int64 // bytes that may still be unpacked
	members int
	hits    []Hit
	alarms  allowance
	hints   allowance
	doubt   error // the first part that could not be read; the others still are
	stopped error // why nothing more is read
}

// place says where in a file a stream comes from.
type place struct {
	name       string // selects rules
	inside     string
	depth      int
	dependency bool // see InDependency
}

func (j *job) stop(err error) error {
	j.stopped = cmp.Or(j.stopped, err)
	return j.stopped
}

// sink searches what is written to it.
type sink struct {
	*job
	place
	buffer   *[windowSize]byte
	size     int
	answered int // bytes at the start that an earlier window answered for
	line     int // of the first byte
	found    []Hit
	seen     map[hitKey]int // the index in found
	onLine   map[hitKey]int // how many a rule has found on a line
	named    *namedFile     // nil unless a rule finds it by its name
	started  bool           // a window was searched
	role     role
	login    loginFile
}

func (j *job) newSink(p place, as role) *sink {
	s := &sink{job: j, place: p, buffer: windows.Get().(*[windowSize]byte), line: 1, role: as}
	s.login.format = credfile.ByName(p.name)
	s.named = j.rules().byName(p.name)
	return s
}

func (s *sink) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0 && s.stopped == nil; {
		n := copy(s.buffer[s.size:], rest)
		rest = rest[n:]
		s.advance(n)
	}
	return len(data), s.stopped
}

// drain searches the rest of r.
func (s *sink) drain(r io.Reader) error {
	for s.stopped == nil {
		n, err := r.Read(s.buffer[s.size:])
		s.advance(n)
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	return s.stopped
}

// advance takes in n more bytes of the buffer, and searches it once it is full.
func (s *sink) advance(n int) {
	s.named.take(s.buffer[s.size : s.size+n])
	s.size += n
	if s.size < windowSize {
		return
	}
	text := s.buffer[:]
	limit := windowSize - margin
	s.search(text[:aligned(text, windowSize)], limit)
	next := aligned(text, limit-margin)
	s.line += bytes.Count(text[:next], []byte{'\n'})
	s.size, s.answered = copy(text, text[next:]), limit-next
}

// aligned moves a cut back a little, so that a long word of base64 or hex
// still decodes on both sides of it.
func aligned(text []byte, cut int) int {
	start := cut
	for start > 0 && isBase64(text[start-1]) {
		start--
	}
	return cut - (cut-start)%4
}

func (s *sink) search(text []byte, limit int) {
	if !s.started {
		s.started, s.role = true, roleByContent(text, s.role)
	}
	s.login.keep(text, s.line, s.answered, limit)
	if bytes.Count(text, []byte{0}) == len(text) {
		_ = s.stop(s.ctx.Err())
		return
	}
	matches, err := s.rules().search(s.ctx, s.name, text)
	_ = s.stop(s.ctx.Err())
	s.doubt = cmp.Or(s.doubt, err)
	line, counted := s.line, 0
	around := surroundings{role: s.role, dependency: s.dependency, text: text}
	for _, m := range matches {
		if m.end > s.answered && m.start < limit && s.stopped == nil && !m.sealed() {
			line, counted = line+bytes.Count(text[counted:m.start], []byte{'\n'}), m.start
			if confidence := around.confidence(m); confidence != harmless {
				s.add(Hit{Rule: m.rule.ID, Line: line, Confidence: confidence}, m.names()...)
			}
		}
	}
}

// close searches the last window, and adds the hits to the job's. An archive's
// own bytes may show what its members did, which are the job's hits from
// index members on; those are not reported twice.
func (s *sink) close(members int) {
	if s.size > s.answered && s.ctx.Err() == nil {
		s.search(s.buffer[:s.size], s.size)
	}
	s.readLogins()
	s.addNamed()
	_ = s.stop(s.ctx.Err())
	windows.Put(s.buffer)
	if len(s.found) == 0 {
		return
	}
	known := map[string]bool{}
	for _, hit := range s.hits[members:] {
		known[hit.Fingerprint] = true
	}
	inside := s.MaskPath(s.inside)
	for _, hit := range s.found {
		hit.Inside = inside
		if !known[hit.Fingerprint] {
			s.hits = append(s.hits, hit)
		}
	}
}
