package preset

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const (
	// complaintLasts is longer than any runner's pause between two failed requests.
	complaintLasts = 90 * time.Second
	// patience is how long a runner that has fallen silent is left to come back by itself.
	patience = time.Minute
)

// linkWords are patterns for what a runner logs of its server. Any may be empty.
type linkWords struct {
	online  string
	failing string // it repeats this for as long as that lasts
	lost    string // it says this once, and may not say when it is back
}

// Link follows what a runner's log says of its server. Any goroutine may use it.
type Link struct {
	online, failing, lost *regexp.Regexp

	mu     sync.Mutex
	since  time.Time // of the latest complaint that still stands
	silent bool      // that one was of the kind that is said once
}

// Link returns one that has heard nothing, and so has no complaint.
func (r *Runner) Link() *Link {
	compile := func(pattern string) *regexp.Regexp {
		if pattern == "" {
			return regexp.MustCompile(`$^.`) // it matches nothing
		}
		return regexp.MustCompile(pattern)
	}
	words := r.system().link
	return &Link{online: compile(words.online), failing: compile(words.failing), lost: compile(words.lost)}
}

// Hear takes one line of the log.
func (l *Link) Hear(line string, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.online.MatchString(line):
		l.since, l.silent = time.Time{}, false
	case l.lost.MatchString(line):
		l.since, l.silent = at, true
	case l.failing.MatchString(line):
		l.since, l.silent = at, false
	}
}

// Down reports whether the runner cannot reach its server, by its own account.
func (l *Link) Down() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.silent || time.Since(l.since) < complaintLasts
}

// Stale reports whether only starting the runner again would tell if it is still down. It is true
// once for each complaint, and the link stays down until the runner says otherwise, or long says nothing.
func (l *Link) Stale() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.silent || time.Since(l.since) < patience {
		return false
	}
	l.since, l.silent = time.Now(), false
	return true
}

// Offline says why no job comes.
const Offline = "the runner cannot reach its server, or is refused by it; its own log says why"

// HearJournal has a link hear what the runner's own service has logged after some time, and returns
// the time of the last line. Without a journal it hears nothing.
func (r *Runner) HearJournal(ctx context.Context, l *Link, after time.Time) time.Time {
	if !proc.UnderSystemd() || r.Service == "" {
		return after
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	since := "@" + strconv.FormatInt(after.Unix(), 10)
	out, _ := spawn.Command(ctx, nil, "journalctl", "--quiet", "--unit", r.Service, "--since", since, "--lines", "200", "--output", "short-unix").Output()
	last := after
	for line := range strings.Lines(string(out)) {
		stamp, text, _ := strings.Cut(line, " ")
		seconds, err := strconv.ParseFloat(stamp, 64)
		if at := time.UnixMicro(int64(seconds * 1e6)); err == nil && at.After(after) {
			l.Hear(text, at)
			last = at
		}
	}
	return last
}
