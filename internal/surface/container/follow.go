package container

import (
	"context"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
)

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
		for _, name := range writtenBy(c) {
			if runs(c) || !one.Service {
				t.noteWriter(a.Digest("volume", name), c.ID, time.Now().UnixNano())
			}
		}
		if d.outside.Load() {
			continue
		}
		one.Seen, one.Folders = true, a.sharedFolders(c, volumes)
		if len(one.Folders) == 0 {
			continue
		}
		if found, err := d.ContainerInspect(ctx, c.ID, client.ContainerInspectOptions{}); err == nil { // or it has just gone
			states[c.ID] = found.Container
		}
	}
	a.readEvents(ctx, d)
	t.forgetWriters(a.Recorded.UnixNano())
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

// readEvents adds the runs in the daemon's log, which Docker keeps to mostEvents
// and Podman may not keep at all. What it lacks is no evidence either way.
func (a *appraisal) readEvents(ctx context.Context, d *engine) {
	ctx, cancel := context.WithTimeout(ctx, ask.CallTime)
	defer cancel()
	t := a.Traces
	since, until := max(t.Read, a.Recorded.UnixNano()), time.Now().UnixNano()
	t.Read = until
	logged := 0
	err := d.readLog(ctx, since, until, func(event events.Message) {
		logged++
		if since < event.TimeNano && event.TimeNano <= until {
			a.noteEvent(event)
		}
	})
	if err != nil || logged >= mostEvents || d.isPodman() && logged > 0 { // Podman logs no mount of a volume
		t.noteWriter(anyVolume, "", until)
	}
}

const mostEvents = 256

func (a *appraisal) noteEvent(event events.Message) {
	id, at := event.Actor.ID, event.TimeNano
	if event.Type == events.NetworkEventType && event.Action == events.ActionConnect {
		// Docker logs this just before the program starts. Podman logs it for idle containers too.
		if one := a.Traces.Containers[event.Actor.Attributes["container"]]; one != nil && event.Actor.Attributes["type"] != "" {
			one.began(at)
		}
	}
	if event.Type == events.VolumeEventType && event.Action == events.ActionMount && event.Actor.Attributes["read/write"] == "true" {
		a.Traces.noteWriter(a.Digest("volume", id), event.Actor.Attributes["container"], at)
	}
	if event.Type != events.ContainerEventType {
		return
	}
	one := a.Traces.of(id)
	one.gone = false
	if !one.Seen {
		name := "container " + event.Actor.Attributes["name"]
		one.Service = a.baseline["container "+id] || a.keptAs([]string{name}) != "" || event.Actor.Attributes[swarmService] != "" ||
			a.IsAdmins("container", surface.Item{ID: "container " + id}) && (one.Service || event.Action == events.ActionCreate)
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
