package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface/ask"
)

// A daemon notes a container's start only once its program runs.
const startLag = int64(time.Second)

// Traces remembers when containers ran, and which shared folders they could write.
// A daemon forgets a container's mounts with the container, and its log of events
// never had them. Traces are stored, so they hold no text of a task's.
type Traces struct {
	Read       int64             `json:"read"` // the daemon's events are in it up to this time
	Containers map[string]*trace `json:"containers"`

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

// follow brings the traces up to date with the containers that were just appraised.
func (a *appraisal) follow(ctx context.Context, d *engine, all []container.Summary, volumes []volume.Volume) {
	t := a.Traces
	t.mu.Lock()
	defer t.mu.Unlock()
	t.busy = a.busy
	maps.DeleteFunc(t.Containers, func(_ string, one *trace) bool { return one == nil })
	for _, one := range t.Containers {
		one.gone, one.live = true, false
	}
	states := map[string]container.InspectResponse{}
	for _, c := range all {
		one := t.of(c.ID)
		one.gone, one.Ours = false, a.ours["container "+c.ID]
		one.Service = a.staying[c.ID] && !a.waiting["container "+c.ID]
		if d.outside.Load() {
			continue
		}
		if one.Seen, one.Folders = true, a.sharedFolders(c, volumes); len(one.Folders) == 0 {
			continue
		}
		if found, err := d.ContainerInspect(ctx, c.ID, client.ContainerInspectOptions{}); err == nil { // or it has just gone
			states[c.ID] = found.Container
		}
	}
	a.readEvents(ctx, d)
	for id, state := range states {
		t.of(id).inspected(state, t.Read)
	}
	for _, one := range t.Containers {
		if one.gone {
			one.last().Open = false
		}
		if one.Seen && len(one.Folders) == 0 {
			one.Runs = nil
		}
	}
}

// readEvents adds the runs in the daemon's log, which Docker keeps to 256 events
// and Podman may not keep at all. What it lacks is no evidence either way.
func (a *appraisal) readEvents(ctx context.Context, d *engine) {
	ctx, cancel := context.WithTimeout(ctx, ask.CallTime)
	defer cancel()
	t := a.Traces
	since, until := max(t.Read, a.Recorded.UnixNano()), time.Now().UnixNano()
	t.Read = until
	end := fmt.Sprintf("until=%d.%09d", until/1e9, until%1e9)
	if d.isPodman() { // given a time that has passed, it stops before it has read its log
		end = "stream=false"
	}
	path := fmt.Sprintf("/events?since=%d&%s", since/1e9, end)
	_ = d.ask(ctx, http.MethodGet, path, func(in *json.Decoder) error {
		for in.More() {
			var event events.Message
			if err := in.Decode(&event); err != nil {
				return err
			}
			if since < event.TimeNano && event.TimeNano <= until {
				a.noteEvent(event)
			}
		}
		return nil
	})
}

func (a *appraisal) noteEvent(event events.Message) {
	id, at := event.Actor.ID, event.TimeNano
	if event.Type == events.NetworkEventType && event.Action == events.ActionConnect {
		// Docker logs this just before the program starts. Podman logs it for idle containers too.
		if one := a.Traces.Containers[event.Actor.Attributes["container"]]; one != nil && event.Actor.Attributes["type"] != "" {
			one.began(at)
		}
	}
	if event.Type != events.ContainerEventType {
		return
	}
	one := a.Traces.of(id)
	one.gone = false
	if !one.Seen {
		name := "container " + event.Actor.Attributes["name"]
		one.Service = a.baseline["container "+id] || a.keptAs([]string{name}) != "" || event.Actor.Attributes[swarmService] != ""
	}
	switch event.Action {
	case events.ActionCreate:
		one.Made, one.Whole = at, true
	case "init": // Podman's, before the program starts
		one.began(at)
	case events.ActionStart:
		one.began(max(at-startLag, one.Made, one.last().To+1))
	case events.ActionDie, events.ActionDestroy, events.ActionRemove:
		one.ended(at)
	}
}

// inspected adds a container's latest run, of which the daemon has the exact end.
func (t *trace) inspected(c container.InspectResponse, now int64) {
	if c.Config != nil {
		user, _, _ := strings.Cut(c.Config.User, ":")
		if uid, err := strconv.ParseUint(user, 10, 32); err == nil {
			t.UID = uint32(uid)
		}
	}
	t.Made = nanos(c.Created)
	if c.State == nil || nanos(c.State.StartedAt) == 0 {
		return
	}
	started, finished := nanos(c.State.StartedAt), nanos(c.State.FinishedAt)
	if last := t.last(); !last.Open && last.To < max(started, finished)-startLag || len(t.Runs) == 0 {
		t.began(max(started-startLag, t.Made, last.To+1))
	}
	switch last := t.last(); {
	case c.State.Running || c.State.Paused:
		if last.Open {
			last.To, t.live = now, true
		}
	case finished >= last.From:
		last.To, last.Open = finished, false
	}
}

func nanos(text string) int64 {
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil || at.Unix() <= 0 || at.Unix() > math.MaxInt64/int64(time.Second) {
		return 0
	}
	return at.UnixNano()
}

// sharedFolders returns the digests of what a container may write in the shared roots.
func (s *Scope) sharedFolders(c container.Summary, volumes []volume.Volume) (digests []string) {
	for _, m := range c.Mounts {
		source := m.Source
		if i := slices.IndexFunc(volumes, func(v volume.Volume) bool { return v.Name == m.Name }); i >= 0 && strings.Contains(volumes[i].Options["o"], "bind") {
			source = volumes[i].Options["device"]
		}
		if target, err := filepath.EvalSymlinks(source); err == nil {
			source = target
		}
		source = filepath.Clean(source)
		overlaps := func(entry string) bool {
			root := s.Resolve(entry)
			return root != "" && (pattern.Within(root, source) || pattern.Within(source, root))
		}
		if m.RW && filepath.IsAbs(source) && slices.ContainsFunc(s.Policy.Shared, overlaps) {
			digests = append(digests, s.Digest("folder", source))
		}
	}
	return digests
}

// Evidence is how much points to the task's containers as the author of a file.
type Evidence int

// Each outweighs those before it.
const (
	NoEvidence Evidence = iota
	Possible            // a container ran at the time, and its mounts are not known
	Mounted             // one of the task's containers could write there at the time
	Contested           // so could a container that is not the task's to remove
)

// Authorship is what the traces say of one change to a file.
type Authorship struct {
	Evidence  Evidence
	Container string   // the short id of the one that the evidence rests on
	Users     []uint32 // those that the task's containers were told to run as
	// Dedicated says that the file is, or lies in, a folder that came with the container.
	Dedicated bool
}

// Author weighs who changed a path at a time, in nanoseconds. born returns when
// a folder above it was made, or 0.
func (s *Scope) Author(path string, at int64, born func(folder string) int64) (found Authorship) {
	t := s.Traces
	t.mu.Lock()
	defer t.mu.Unlock()
	if at <= s.Recorded.UnixNano() {
		return found
	}
	above := map[string]string{}
	for folder := path; above[s.Digest("folder", folder)] == ""; folder = filepath.Dir(folder) {
		above[s.Digest("folder", folder)] = folder
	}
	for _, id := range slices.Sorted(maps.Keys(t.Containers)) {
		one := t.Containers[id]
		if one == nil || len(one.Runs) == 0 {
			continue
		}
		mounted, dedicated := false, false
		for _, digest := range one.Folders {
			if folder := above[digest]; folder != "" {
				made := born(folder) // Docker makes a missing folder as it starts the container
				mounted, dedicated = true, dedicated || one.Made > 0 && one.Made-clockTick <= made && made <= one.Runs[0].From+startLag
			}
		}
		evidence := one.weigh(at, mounted, dedicated)
		if othersToo := one.Service || t.busy != "" && !one.Ours; othersToo && evidence != NoEvidence {
			evidence = Contested
		}
		one.useful = one.useful || evidence != NoEvidence
		if evidence == Mounted {
			found.Users, found.Dedicated = append(found.Users, one.UID), found.Dedicated || dedicated
		}
		if evidence > found.Evidence {
			found.Evidence, found.Container = evidence, shortID(id)
		}
	}
	return found
}

// The kernel's clock for files may be this far behind.
const clockTick = int64(10 * time.Millisecond)

func (t *trace) weigh(at int64, mounted, dedicated bool) Evidence {
	early := t.Made > 0 && t.Made-clockTick <= at && at < t.Runs[0].From
	switch {
	case mounted && (t.ranAt(at) || early && dedicated):
		return Mounted
	case t.Service:
		return NoEvidence
	case mounted && early && !t.Whole, !t.Seen && (t.ranAt(at) || early):
		return Possible
	}
	return NoEvidence
}

// Witness keeps the traces up to date until ctx ends, so that they hold the mounts of
// containers that remove themselves. It calls changed after each look, the first
// of which it takes once it can miss no more.
func (s *Scope) Witness(ctx context.Context, changed func()) error {
	d, err := s.greet(ctx, s.socket())
	if errors.Is(err, errDown) {
		return nil
	} else if err != nil {
		return err
	}
	defer d.Close() //nolint:errcheck // only idle connections are closed
	stream := d.Events(ctx, client.EventsListOptions{
		Since:   strconv.FormatInt(time.Now().Unix(), 10),
		Filters: client.Filters{}.Add("type", "container").Add("event", "create", "start", "die", "died"),
	})
	due, failed := make(chan struct{}, 1), make(chan error, 1)
	go func() { // one look serves any number of events
		for {
			select {
			case <-stream.Messages:
				select {
				case due <- struct{}{}:
				default:
				}
			case err := <-stream.Err:
				failed <- err
				return
			}
		}
	}()
	for {
		all, errContainers := d.ContainerList(ctx, client.ContainerListOptions{All: true})
		volumes, errVolumes := d.VolumeList(ctx, client.VolumeListOptions{})
		if err := errors.Join(errContainers, errVolumes); err != nil {
			return err
		}
		a := Surface{s}.newAppraisal(nil)
		a.addSwarm(inventory{containers: all.Items, cluster: true}) // no service's container counts as the task's
		a.addContainers(all.Items)
		a.follow(ctx, d, all.Items, volumes.Items)
		if ctx.Err() != nil { // the look may be cut short
			return ctx.Err()
		}
		changed()
		select {
		case <-due:
		case err := <-failed:
			return err
		}
	}
}
