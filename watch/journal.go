package watch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
)

const (
	defaultMaxBytes = 64 << 20
	leastMaxBytes   = 4 << 10
	closingBytes    = 512 // kept free for the gap that says "full", and the last line

	maxGaps    = 100
	maxWaiting = 1024
	// quietPeriod is how long one process's repeated writes or attribute
	// changes to one file count as a single action.
	quietPeriod = time.Second
)

// journal takes events from the backends, and hands them on in one order.
type journal struct {
	mu      sync.Mutex
	out     io.Writer
	live    func(Event)
	rewrite func(Event) (Event, bool)
	limit   int64
	written int64
	buffer  bytes.Buffer
	encoder *json.Encoder
	err     error
	full    bool

	begun   bool
	waiting []Event // for the first line, or to be masked together
	gaps    map[Event]bool

	recent      map[string]repeat // by path
	recentSince time.Time
}

type repeat struct {
	pid          int
	write, chmod bool
}

func newJournal(o Options) *journal {
	j := &journal{
		out: o.Journal, live: o.Live, rewrite: o.Rewrite, limit: max(cmp.Or(o.MaxBytes, defaultMaxBytes), leastMaxBytes),
		gaps: map[Event]bool{}, recent: map[string]repeat{},
	}
	j.encoder = json.NewEncoder(&j.buffer)
	j.encoder.SetEscapeHTML(false)
	return j
}

func (j *journal) begin(backend string) {
	j.store(line{Version: journalVersion, Event: Event{Time: time.Now(), Op: opStart}, Backend: backend})
	j.begun = true
	j.flush()
}

func (j *journal) end() error {
	j.flush()
	j.store(line{Event: Event{Time: time.Now(), Op: opStop}})
	j.flush()
	if j.err != nil {
		return fault.New("make room for it; the verdict does not depend on it", "write the journal: %w", j.err)
	}
	return nil
}

// gap records each reason once for a path, and no more than maxGaps in all.
func (j *journal) gap(path, why string) {
	e := Event{Op: Gap, Path: path, Why: why}
	j.mu.Lock()
	if len(j.gaps) >= maxGaps {
		e.Path, e.Why = "", fmt.Sprintf("there are more than %d gaps, and the rest are not listed", maxGaps)
	}
	known := j.gaps[e]
	j.gaps[e] = true
	j.mu.Unlock()
	if !known {
		e.Time = time.Now()
		j.record(e)
	}
}

func (j *journal) record(e Event) {
	if j.rewrite != nil {
		var wanted bool
		e, wanted = j.rewrite(e)
		if !wanted {
			return
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.repeats(e) || j.full && j.live == nil {
		return
	}
	j.waiting = append(j.waiting, e)
	if j.begun && len(j.waiting) >= maxWaiting {
		j.handOn()
	}
}

// handOn is the only way out for an event, so no token that a task used as a
// name is stored or shown.
func (j *journal) handOn() {
	names := make([]*string, 0, 4*len(j.waiting))
	for i := range j.waiting {
		e := &j.waiting[i]
		names = append(names, &e.Path, &e.From, &e.Program, &e.Why)
	}
	redact.Names(names...)
	for _, e := range j.waiting {
		j.pass(e)
	}
	j.waiting = j.waiting[:0]
}

func (j *journal) pass(e Event) {
	if j.live != nil {
		j.live(e)
	}
	if j.full {
		return
	}
	before := j.buffer.Len()
	j.store(lineOf(e))
	j.full = j.written+int64(j.buffer.Len()) > j.limit-closingBytes
	if j.full {
		j.buffer.Truncate(before)
		gap := Event{Time: e.Time, Op: Gap, Why: fmt.Sprintf("the journal reached its cap of %d bytes, and later actions are not in it", j.limit)}
		j.store(lineOf(gap))
		if j.live != nil {
			j.live(gap)
		}
	}
	if j.buffer.Len() > 256<<10 {
		j.writeOut()
	}
}

func (j *journal) repeats(e Event) bool {
	if e.Time.Sub(j.recentSince) > quietPeriod {
		clear(j.recent)
		j.recentSince = e.Time
	}
	if e.Op != Write && e.Op != Chmod {
		delete(j.recent, e.Path)
		delete(j.recent, e.From)
		return false
	}
	was := j.recent[e.Path]
	if was.pid != e.PID {
		was = repeat{pid: e.PID}
	}
	now := repeat{e.PID, was.write || e.Op == Write, was.chmod || e.Op == Chmod}
	j.recent[e.Path] = now
	return now == was
}

func (j *journal) store(l line) {
	if j.out != nil && j.err == nil {
		j.err = j.encoder.Encode(&l)
	}
}

// flush writes whole lines only, so a reader that follows the file sees no others.
func (j *journal) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.handOn()
	j.writeOut()
}

func (j *journal) writeOut() {
	if j.buffer.Len() > 0 && j.err == nil {
		j.written += int64(j.buffer.Len())
		_, j.err = j.out.Write(j.buffer.Bytes())
	}
	j.buffer.Reset()
}
