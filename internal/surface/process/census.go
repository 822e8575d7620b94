package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	// ChaseTime bounds the search for processes that fork and exit to stay ahead of a census.
	ChaseTime = 2 * time.Second
	// A fork has its pid a moment before /proc shows it, so the chase also
	// covers this many pids from before the listing.
	chaseOverlap = 32
)

// Resident is a process within the task's reach.
type Resident struct {
	*Info
	Spared string
	// passing marks one that is spared only for this call: an ancestor, say.
	passing bool
	// ServesLogin marks a user manager that stays although the baseline lacks it.
	ServesLogin bool
}

func (r Resident) residue() bool { return r.Spared == "" && !r.Dead }

// census is one pass over the machine's processes.
type census struct {
	*judge
	residents []Resident
	gaps      []surface.Note

	seen    map[int]bool
	atSight func(Resident)
}

// takeCensus finds every process within the task's reach. It calls atSight, if
// set, for each residue process as soon as that is known.
func takeCensus(ctx context.Context, s *surface.Scope, atSight func(Resident)) (*census, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, fault.New("mount this PID namespace's proc at /proc", "/proc does not show scrub's own processes")
	}
	c := &census{judge: newJudge(s), seen: map[int]bool{}, atSight: atSight}
	c.gaps = c.blindSpots()
	before := lastPID()
	pids, err := proc.PIDs()
	if err != nil {
		return nil, err
	}
	var all []*Info
	for _, pid := range pids {
		if p := c.read(pid); p != nil {
			all = append(all, p)
		}
	}
	c.pipeline.gather(all)
	for _, p := range all {
		c.count(p)
	}
	if before == 0 {
		c.gaps = append(c.gaps, surface.Note{Name: "short-lived processes",
			Why: "/proc/loadavg does not give the newest pid, so a process that forks and exits over and over may be missed"})
	} else if !c.chase(ctx, max(before-chaseOverlap, 0)) {
		c.gaps = append(c.gaps, surface.Note{Name: "new processes", Why: "processes start faster than scrub can read them"})
	}
	return c, ctx.Err()
}

// chase follows the pids that the kernel has handed out since the cursor, until
// there is no newer one. A process that forks and exits over and over is in no
// listing, but each of its lives takes the next pid.
func (c *census) chase(ctx context.Context, cursor int) (caughtUp bool) {
	deadline := time.Now().Add(ChaseTime)
	for last := lastPID(); last != cursor; last = lastPID() {
		if last < cursor { // the pids have wrapped round
			limit, _ := proc.ReadFile("/proc/sys/kernel/pid_max") // without it, only the low pids are read
			if !c.visit(ctx, deadline, cursor, proc.Number(strings.TrimSpace(string(limit)))) {
				return false
			}
			cursor = 0
		}
		if !c.visit(ctx, deadline, cursor, last) {
			return false
		}
		cursor = last
	}
	return true
}

func (c *census) visit(ctx context.Context, deadline time.Time, after, last int) bool {
	for pid := after + 1; pid <= last; pid++ {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		if p := c.read(pid); p != nil {
			c.pipeline.admit(p)
			c.count(p)
		}
	}
	return true
}

// read returns a process that has not been seen yet, or nil.
func (c *census) read(pid int) *Info {
	if pid == 0 || pid == c.self || c.seen[pid] {
		return nil
	}
	p, err := glance(pid)
	if err == nil && c.mayOwn(p) {
		p.Stat, err = proc.ReadStat(pid)
	}
	if err != nil {
		// For a caller that is not root, blindSpots has named hidepid already.
		if !proc.Vanished(err) && (os.Geteuid() == 0 || !errors.Is(err, os.ErrPermission)) {
			c.gaps = append(c.gaps, surface.Note{Name: fmt.Sprint("process ", pid), Why: "cannot be read: " + err.Error()})
		}
		return nil
	}
	c.seen[pid] = true
	return p
}

func (c *census) count(p *Info) {
	if !c.inReach(p) || c.startedHere(p) {
		return
	}
	r := c.assess(p)
	c.residents = append(c.residents, r)
	if c.atSight != nil && r.residue() {
		c.atSight(r)
	}
}

// Roster lets the surfaces of one listing share a census.
type Roster struct {
	*surface.Scope
	mu        sync.Mutex
	residents []Resident
	taken     time.Time
}

func (r *Roster) remember(c *census) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.residents, r.taken = c.residents, time.Now()
}

// Staying returns the task user's live processes that a scrub leaves running.
func (r *Roster) Staying(ctx context.Context) (staying []Resident, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.taken) > time.Second {
		c, err := takeCensus(ctx, r.Scope, nil)
		if err != nil {
			return nil, err
		}
		r.residents, r.taken = c.residents, time.Now()
	}
	for _, p := range r.residents {
		if !p.Dead && (p.Spared != "" || r.Recording()) {
			staying = append(staying, p)
		}
	}
	return staying, nil
}

// lastPID returns the newest pid of this namespace, or 0 if the kernel does not say.
func lastPID() int {
	data, _ := proc.ReadFile("/proc/loadavg")
	text := strings.TrimSpace(string(data))
	return proc.Number(text[strings.LastIndexByte(text, ' ')+1:])
}
