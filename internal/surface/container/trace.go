package container

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// A daemon notes a container's start only once its program runs.
const startLag = int64(time.Second)

// Traces remembers when containers ran, and which shared folders they could write.
// A daemon forgets a container's mounts with the container, and its log of events
// never had them. Traces are stored, so they hold no text of a task's.
type Traces struct {
	Read       int64             `json:"read"` // the daemon's events are in it up to this time
	Containers map[string]*trace `json:"containers"`
	// Writers holds, by the digest of a volume's name, when each container last could write to it.
	Writers map[string]map[string]int64 `json:"writers,omitempty"`

	mu   sync.Mutex
	busy string // a neighbour whose task may be alive
}

// trace is one container's. Times are in nanoseconds.
type trace struct {
	Made    int64    `json:"made,omitempty"`
	Whole   bool     `json:"whole,omitempty"`   // the log had its making, and so all of its runs
	Seen    bool     `json:"seen,omitempty"`    // its mounts are known
	Folders []string `json:"folders,omitempty"` // digests of those that it could write, in or above a shared root
	UID     uint32   `json:"uid,omitempty"`     // the user that it was told to run as
	Ours    bool     `json:"ours,omitempty"`    // it is this task's, whoever else is busy
	Service bool     `json:"service,omitempty"` // it is no task's
	Runs    []stint  `json:"runs,omitempty"`

	live   bool // it ran at the last look
	gone   bool // the daemon has nothing more to say of it
	useful bool // it explains a file
}

// stint is one run. To is when it was last known to run, if it is still Open.
type stint struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	Open bool  `json:"open,omitempty"`
}

func (t *Traces) of(id string) *trace {
	if t.Containers == nil {
		t.Containers = map[string]*trace{}
	}
	if t.Containers[id] == nil {
		t.Containers[id] = &trace{}
	}
	return t.Containers[id]
}

func (t *trace) last() *stint {
	if len(t.Runs) == 0 {
		return &stint{}
	}
	return &t.Runs[len(t.Runs)-1]
}

func (t *trace) began(at int64) {
	if !t.last().Open && at > t.last().To {
		t.Runs = append(t.Runs, stint{at, at, true})
	}
}

func (t *trace) ended(at int64) {
	if last := t.last(); last.Open {
		last.To, last.Open = at, false
	}
	t.live = false
}

func (t *trace) ranAt(at int64) bool {
	return slices.ContainsFunc(t.Runs, func(r stint) bool { return r.From-clockTick <= at && (at <= r.To || r.Open && t.live) })
}

// removed notes that scrub has just removed a container.
func (t *Traces) removed(id string) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.of(id).ended(time.Now().UnixNano())
	}
}

// Any reports whether a container is known of.
func (t *Traces) Any() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.Containers) > 0
}

// Prune forgets the containers that have gone, unless a question to Author needed them.
func (t *Traces) Prune() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.Containers, func(_ string, one *trace) bool { return one.gone && !one.useful })
}
