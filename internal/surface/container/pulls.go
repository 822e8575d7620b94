package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/client"
)

// A task in place talks to the daemon itself, so only the daemon's events tell what it has pulled.
// Docker logs a pull that has succeeded, and keeps mostEvents. Podman keeps its whole log. But version 4
// logs a pull that has failed or was not needed too, and none for a build's base, and it does not say which
// image a load or a commit has given. So there, an image is taken for pulled once all else is ruled out.

// Pulled is an image that has come from a registry.
type Pulled struct {
	ID    string   `json:"id"`
	Names []string `json:"names"`          // by which it was asked for, as the daemon spells them
	Base  bool     `json:"base,omitempty"` // a build has pulled it
}

// Deed is an event that may have brought in an image, or given one a name.
type Deed struct {
	Action  string `json:"action"`
	Subject string `json:"subject,omitempty"` // a name or an id, or "" if the daemon does not say
	At      int64  `json:"at"`                // in nanoseconds
}

// The actions of a Deed.
const (
	pulling    = "pull"   // of a name
	naming     = "name"   // of a name, which has been set or pushed
	building   = "build"  // of an id
	loading    = "load"   // likewise
	committing = "commit" // of nothing
)

// podmanLag is how long Podman may take to log what it has done to an image.
const podmanLag = 150 * time.Millisecond

// localSource matches what Podman can pull from that is no registry.
var localSource = regexp.MustCompile(`^(docker-archive|docker-daemon|oci|oci-archive|dir|containers-storage|tarball|sif|ostree):`)

// deedOf returns one with no action for any other event. A label can take the place of an attribute
// of Docker's, so its events are read by their ids, but for a tag, whose name always wins.
func deedOf(e events.Message, podman bool) Deed {
	name := e.Actor.ID
	if podman || e.Action == events.ActionTag {
		name = strings.TrimPrefix(e.Actor.Attributes["name"], "docker://")
	}
	if e.Action == events.ActionCommit {
		return Deed{committing, "", e.TimeNano}
	}
	if e.Type != events.ImageEventType {
		return Deed{}
	}
	switch e.Action {
	case events.ActionPull:
		if podman && localSource.MatchString(name) {
			return Deed{loading, "", e.TimeNano}
		}
		return Deed{pulling, name, e.TimeNano}
	case events.ActionTag, events.ActionPush:
		return Deed{naming, name, e.TimeNano}
	case events.ActionLoad, events.ActionImport, "loadfromarchive":
		return Deed{loading, imageID(e.Actor.ID), e.TimeNano}
	case events.ActionCreate, "build":
		return Deed{building, imageID(name), e.TimeNano}
	}
	return Deed{}
}

// FollowDeeds returns those from now until ctx ends, since Docker's log may not reach back so far.
// After any gap it returns none: an image that was pulled before it may have lost its name in it.
func (s *Scope) FollowDeeds(ctx context.Context) []Deed {
	const mostDeeds = 10_000
	since := strconv.FormatInt(time.Now().Unix(), 10)
	d, err := s.greet(ctx, s.socket())
	if err != nil {
		return nil
	}
	defer d.Close() //nolint:errcheck // only idle connections are closed
	if d.isPodman() {
		return nil
	}
	latest := map[Deed]Deed{}
	stream := d.Events(ctx, client.EventsListOptions{Since: since, Filters: client.Filters{}.Add("type", "image")})
	for len(latest) <= mostDeeds {
		select {
		case event := <-stream.Messages:
			deed := deedOf(event, false)
			latest[Deed{deed.Action, deed.Subject, 0}] = deed
		case <-stream.Err: //nolint:errcheck // any end but that of ctx is a gap
			if ctx.Err() == nil {
				return nil
			}
			return slices.Collect(maps.Values(latest))
		}
	}
	return nil
}

func (d *engine) loggedDeeds(ctx context.Context, since time.Time) (all []Deed, err error) {
	if d.isPodman() {
		time.Sleep(podmanLag)
	}
	err = d.readLog(ctx, since.UnixNano(), time.Now().UnixNano(), func(e events.Message) { all = append(all, deedOf(e, d.isPodman())) })
	return all, err
}

// readLog hands on the logged events from the second in which since lies.
func (d *engine) readLog(ctx context.Context, since, until int64, each func(events.Message)) error {
	end := fmt.Sprintf("until=%d.%09d", until/1e9, until%1e9)
	if d.isPodman() { // given a time that has passed, it stops before it has read its log
		end = "stream=false"
	}
	return d.ask(ctx, http.MethodGet, fmt.Sprintf("/events?since=%d&%s", since/1e9, end), func(in *json.Decoder) error {
		for in.More() {
			var event events.Message
			err := in.Decode(&event)
			if err != nil {
				return err
			}
			each(event)
		}
		return nil
	})
}

// Shared reports whether other users' tasks may use the daemon too.
func (s *Scope) Shared() bool { return s.Neighbours != nil && len(s.Neighbours()) > 0 }

// Pulls returns the images that a task in place has pulled since a time, and that its wipe will
// remove. followed is what FollowDeeds has returned. The known ones were given to it with no name,
// so each that has one now is among them.
func (s *Scope) Pulls(ctx context.Context, c Client, since time.Time, followed []Deed, known []Pulled) (found []Pulled, err error) {
	list, err := c.ImageList(ctx, client.ImageListOptions{})
	if err != nil {
		return nil, err
	}
	var unknown []image.Summary
	recorded := s.RecordedIDs("container")
	for _, m := range list.Items {
		i := slices.IndexFunc(known, func(p Pulled) bool { return p.ID == m.ID })
		switch names := registryNames(m); {
		case len(names) == 0 || recorded["image "+m.ID] || s.keepsImage(m):
		case i >= 0:
			found = append(found, known[i])
		default:
			unknown = append(unknown, m)
		}
	}
	if len(unknown) == 0 {
		return found, nil
	}
	if s.Shared() {
		return found, errors.New("other users share the daemon, and only in a view can their pulls be told from the task's")
	}
	logged, err := c.loggedDeeds(ctx, since) // after the list, so that no name in that is newer than the log
	if err != nil {
		return found, fmt.Errorf("read the daemon's events: %w", err)
	}
	h := history{podman: c.isPodman(), since: since}
	h.deeds = slices.DeleteFunc(slices.Concat(followed, logged), func(d Deed) bool { return d.At < since.UnixNano() })
	for _, m := range unknown {
		if p := h.judge(m); len(p.Names) > 0 {
			found = append(found, p)
		}
	}
	return found, nil
}

func (s *Scope) keepsImage(m image.Summary) bool {
	return slices.ContainsFunc(m.RepoTags, func(tag string) bool { return s.Kept(KeepsOneOf("image "+tag, "image "+familiarTag(tag))) != "" })
}

// registryNames returns the tags and digests by which an image may have been pulled. A pull leaves a
// digest in the name's repository, and localhost is where Podman puts what has no registry.
func registryNames(m image.Summary) []string {
	names := slices.Concat(m.RepoTags, m.RepoDigests)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		beside := func(digest string) bool { return RepositoryOf(digest) == RepositoryOf(name) }
		return strings.HasPrefix(name, "localhost/") || strings.HasPrefix(name, "<none>") || !slices.ContainsFunc(m.RepoDigests, beside)
	})
}

// history is what was done to a daemon's images during one task.
type history struct {
	deeds  []Deed
	podman bool
	since  time.Time
}

func (h history) has(action string, subject func(string) bool) bool {
	return slices.ContainsFunc(h.deeds, func(d Deed) bool { return d.Action == action && subject(d.Subject) })
}

// judge gives no names to an image that the task may have made.
func (h history) judge(m image.Summary) Pulled {
	anything := func(string) bool { return true }
	made := h.has(building, func(id string) bool { return id == m.ID }) ||
		h.has(loading, func(id string) bool { return id == m.ID || id == "" }) ||
		h.has(committing, anything) && m.Created >= h.since.Unix()
	if made {
		return Pulled{}
	}
	pulled, base := Pulled{ID: m.ID}, Pulled{ID: m.ID, Base: true}
	for _, name := range registryNames(m) {
		means := func(given string) bool { return Means(WithTag(given), name, h.podman) }
		inRepository := func(given string) bool { return Means(RepositoryOf(given), RepositoryOf(name), h.podman) }
		isDigest := strings.Contains(name, "@")
		switch {
		case h.has(naming, means), isDigest && h.has(naming, inRepository):
		case h.has(pulling, means):
			pulled.Names = append(pulled.Names, name)
		case h.podman && h.has(building, anything) && (!isDigest || len(m.RepoTags) == 0):
			base.Names = append(base.Names, name)
		}
	}
	if len(pulled.Names) == 0 {
		return base
	}
	return pulled
}
