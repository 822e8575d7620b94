// Package mount is the surface of what is mounted.
package mount

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// namespacePrefix starts the id of the item that says where mounts were recorded.
const namespacePrefix = "namespace "

// Surface is the surface of what is mounted at, above or below a root.
type Surface struct{ *surface.Scope }

// mount is one of those, judged against the baseline.
type mount struct {
	*mountinfo.Info
	surface.Item
	recorded bool
}

func (m mount) foreign() bool { return !m.recorded && m.Spared == "" }

// Foreign returns the mount points at, above or below a root that are neither
// recorded nor kept. What shows there is not what the baseline describes.
func Foreign(s *surface.Scope) (points []string, err error) {
	all, err := Surface{s}.read()
	for _, m := range all {
		if m.foreign() {
			points = append(points, m.Mountpoint)
		}
	}
	slices.Sort(points)
	return slices.Compact(points), err
}

// Name implements surface.Surface.
func (Surface) Name() string { return "mount" }

// List implements surface.Surface.
func (s Surface) List(ctx context.Context) (surface.Listing, error) {
	all, err := s.read()
	var listing surface.Listing
	for _, m := range all {
		if !m.recorded {
			listing.Items = append(listing.Items, m.Item)
		}
	}
	s.listContents(ctx, all, &listing)
	if s.Recording() {
		listing.Items = append(listing.Items, surface.Item{ID: mountNamespace(), Name: "mount namespace"})
	}
	return listing, err
}

func (s Surface) read() ([]mount, error) {
	table, err := mounts.All()
	if err != nil {
		return nil, err
	}
	familiar, recorded, points := s.familiar(), s.RecordedIDs("mount"), map[string]bool{}
	for id := range recorded {
		point, _, _ := strings.Cut(id, " #")
		points[point] = true
	}
	var all []mount
	alike := map[string]int{}
	for _, info := range table {
		point := info.Mountpoint
		if !slices.ContainsFunc(s.Roots, func(root string) bool { return pattern.Within(root, point) || pattern.Within(point, root) }) {
			continue
		}
		// The kernel reuses its own ids. A source may hold a password.
		id := pointID(point) + " #" + s.Digest(info.FSType, info.Source, info.Root)
		alike[id]++
		m := mount{Info: info, Item: surface.Item{ID: fmt.Sprint(id, " ", alike[id]), Name: point, Detail: info.FSType}}
		if info.Root != "/" {
			m.Detail = "bind mount of " + info.Root + " on " + info.FSType
		}
		m.recorded = recorded[m.Item.ID] || !familiar && points[pointID(point)]
		owner, fuse := fuseOwner(info)
		m.Users = fuse && owner != 0 && s.User.Owns(owner)
		m.Spared = s.excuse(info, familiar)
		if m.Spared == "" && s.IsAdmins("mount", m.Item) {
			m.Spared = surface.TheAdmins
		}
		all = append(all, m)
	}
	return all, nil
}

// pointID writes any bytes as text that JSON can hold, and without a "#".
func pointID(point string) string { return strings.ReplaceAll(strconv.Quote(point), "#", `\x23`) }

// familiar reports whether the mounts were recorded in this boot and this
// namespace. Only then is an unknown mount known to be the task's.
func (s Surface) familiar() bool {
	own := mountNamespace()
	return s.SameBoot && !slices.ContainsFunc(s.Baseline["mount"], func(item surface.Item) bool {
		return strings.HasPrefix(item.ID, namespacePrefix) && item.ID != own
	})
}

func mountNamespace() string {
	link, _ := os.Readlink("/proc/self/ns/mnt") // a kernel that does not say has only one
	return namespacePrefix + link
}

// excuse returns why a mount may stay although the baseline lacks it.
func (s Surface) excuse(m *mountinfo.Info, familiar bool) string {
	why := s.Kept(func(k rules.Keep) bool { return k.Mount != "" && s.Matches(k.Mount, m.Mountpoint) })
	fresh := m.FSType == "tmpfs" && m.Root == "/" && slices.Contains(s.Roots, m.Mountpoint)
	owner, fuse := fuseOwner(m)
	anothers := owner != 0 && s.User.UID != 0 && !s.User.Owns(owner)
	switch {
	case why != "" || s.Recording():
		return why
	case m.FSType == "overlay" && slices.Contains(s.Warm, m.Mountpoint):
		return "the running task's copy of a warm folder"
	case s.inSystemState(m.Mountpoint):
		return "the running system's own"
	case fresh && !familiar:
		return "a tmpfs that this boot mounted at a root; its files are compared"
	case fresh && m.Mountpoint == "/run/user/"+surface.Decimal(s.User.UID):
		return "the runtime folder that each login mounts; its files are compared"
	case fuse && anothers && s.Policy != nil && s.RootAmong(m.Mountpoint, s.Policy.Shared):
		return "another user's mount in a shared folder"
	}
	return ""
}

func fuseOwner(m *mountinfo.Info) (uid uint32, ok bool) {
	_, rest, ok := strings.Cut(m.VFSOptions, ",user_id=")
	id, _, _ := strings.Cut(rest, ",")
	return uint32(proc.Number(id)), ok && strings.HasPrefix(m.FSType, "fuse")
}

// inSystemState reports whether a path lies in such a folder, and in no root inside that.
func (s Surface) inSystemState(path string) bool {
	return s.Policy != nil && slices.ContainsFunc(s.Policy.SystemState, func(folder string) bool {
		between := func(root string) bool { return pattern.Within(folder, root) && pattern.Within(root, path) }
		return pattern.Within(folder, path) && !slices.ContainsFunc(s.Roots, between)
	})
}
