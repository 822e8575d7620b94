package state

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

// This file is all that knows manifests of versions 1 and 2. They are brought up to date
// in memory only, so the stored bytes and their digest stay. What one holds decides, and
// not its version: an accept wrote a manifest of version 1 back as version 2.

// firstExplicitVersion is the first that says what it looked at.
const firstExplicitVersion = 3

// How versions 1 and 2 said it: by items that stood for nothing on the machine.
const (
	thoroughMark = "thorough"
	managerMark  = "systemd manager"
	sortMark     = "sort "     // and the sort of the container daemon's things
	downMark     = "sort none" // the daemon was down
	pipesKey     = "filled pipes"
)

// migrate gives a manifest of any version the shape of the present one.
func (m *Manifest) migrate(version int) {
	if version < firstExplicitVersion {
		if m.Reach != nil {
			m.Looked = m.Looked.With(aspect.Reach)
		}
		if !slices.ContainsFunc(m.Roots, lacksTime) {
			m.Looked = m.Looked.With(aspect.FolderTimes)
		}
		m.migrateMarks()
	}
	if m.Reach == nil {
		m.Reach = &Reach{}
	}
}

func lacksTime(root tree.Root) bool {
	return root.Zone == tree.Restore && root.Node != nil && root.Node.IsDir() && !root.Node.Timed
}

// migrateMarks leaves malformed surfaces as they are, for their reader to refuse.
func (m *Manifest) migrateMarks() {
	var surfaces oldSurfaces
	if json.Unmarshal(m.Surfaces, &surfaces) != nil {
		return
	}
	services := surfaces.takeMarks("service", func(id string) bool { return id == thoroughMark || id == managerMark })
	if slices.Contains(services, thoroughMark) {
		m.Looked = m.Looked.With(aspect.Lingering, aspect.CoreDumps, aspect.Elevated)
	}
	if slices.Contains(services, managerMark) {
		m.Looked = m.Looked.With(aspect.UserManager)
	}
	if _, listed := surfaces["container"]; listed {
		m.Looked = m.Looked.With(aspect.ContainerDaemon)
		for _, sort := range surfaces.takeSorts() {
			m.Looked = m.Looked.With(aspect.Containers(sort))
		}
	}
	if _, listed := surfaces[pipesKey]; listed {
		m.Looked = m.Looked.With(aspect.Pipes)
		m.FilledPipes = surfaces.takeMarks(pipesKey, func(string) bool { return true })
		delete(surfaces, pipesKey)
	}
	m.Surfaces, _ = json.Marshal(surfaces) // all of it has just been decoded
}

// oldSurfaces holds items by surface. Of an item, only the id is of interest.
type oldSurfaces map[string][]json.RawMessage

func idOf(item json.RawMessage) string {
	var head struct{ ID string }
	_ = json.Unmarshal(item, &head) // what has no id is no mark
	return head.ID
}

// takeMarks removes some of a surface's items, and returns their ids.
func (s oldSurfaces) takeMarks(surface string, isMark func(id string) bool) (marks []string) {
	var rest []json.RawMessage
	for _, item := range s[surface] {
		if id := idOf(item); isMark(id) {
			marks = append(marks, id)
		} else {
			rest = append(rest, item)
		}
	}
	if len(marks) > 0 {
		s[surface] = rest
	}
	return marks
}

// takeSorts removes the container daemon's marks, and returns the sorts that were listed.
func (s oldSurfaces) takeSorts() []string {
	marks := s.takeMarks("container", func(id string) bool { return strings.HasPrefix(id, sortMark) })
	if slices.Contains(marks, downMark) {
		return nil
	}
	sorts := []string{"container", "volume", "network", "image"} // listed even before there were marks
	for _, mark := range marks {
		sorts = append(sorts, strings.TrimPrefix(mark, sortMark))
	}
	// Before there were marks, the build cache was listed only of some daemons.
	isCache := func(item json.RawMessage) bool { return strings.HasPrefix(idOf(item), "cache ") }
	if len(marks) == 0 && slices.ContainsFunc(s["container"], isCache) {
		sorts = append(sorts, "cache")
	}
	return sorts
}

// InferReach fills in the Reach of a whole baseline that did not store one. If policy is
// the digest that it was recorded with, its reach is what present returns, which may use the
// links. Otherwise nothing says what the edit was, and it has reached no cache and no daemon.
func (m *Manifest) InferReach(user *account.User, policy string, present func() *Reach) {
	if m.LookedAt(aspect.Reach) {
		return
	}
	links := m.keptLinks()
	m.Reach = &Reach{Links: links}
	if policy == m.Policy {
		m.Reach = present()
	}
	m.Reach.UID, m.Reach.SubUIDs, m.Reach.Links = m.likelyUID(user.UID), user.SubUIDs, links
}

// keptLinks returns the kept links that have not changed since they were left out.
func (m *Manifest) keptLinks() map[string]string {
	links := map[string]string{}
	for _, path := range m.Unrecorded {
		target, err := os.Readlink(path) // first, so that a link that is swapped meanwhile is too young
		var stat unix.Stat_t
		if err == nil && unix.Lstat(path, &stat) == nil && stat.Ctim.Nano() < m.Recorded.UnixNano() {
			links[path] = target
		}
	}
	return links
}

// likelyUID is the user's present id, unless the home is another's and no root is the user's.
func (m *Manifest) likelyUID(present uint32) uint32 {
	home, err := filepath.EvalSymlinks(m.Home)
	if err != nil {
		home = m.Home
	}
	likely := present
	for _, root := range m.Roots {
		switch {
		case root.Node == nil || root.Zone != tree.Restore:
		case root.Node.UID == present && present != 0:
			return present
		case root.Node.UID != 0 && root.Path == home:
			likely = root.Node.UID
		}
	}
	return likely
}
