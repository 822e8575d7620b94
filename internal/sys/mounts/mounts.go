// Package mounts reads the mount table of scrub's mount namespace.
package mounts

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/scrub/scrub/internal/pattern"
)

// Mount is one row of the table.
type Mount = mountinfo.Info

var (
	kernelFilesystems = strings.Fields(`autofs binder binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts efivarfs
		fuse.lxcfs fusectl mqueue nsfs proc pstore rpc_pipefs securityfs selinuxfs sysfs tracefs`)
	networkFilesystems = strings.Fields("9p afs ceph cifs fuse fuseblk gfs2 glusterfs gpfs lustre nfs nfs4 ocfs2 smb3 vboxsf virtiofs")
)

// All returns every mount, hidden ones too, in the kernel's order.
func All() ([]*Mount, error) {
	all, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	return all, nil
}

// Visible reads the table, and returns its Uppermost mounts.
func Visible() ([]*Mount, error) {
	all, err := All()
	return Uppermost(all), err
}

// Uppermost returns the mounts that no other lies over, nor over the way to them,
// in order of path. The table may be a task's word.
func Uppermost(all []*Mount) []*Mount {
	type seat struct {
		parent int
		point  string
	}
	byID, taken := map[int]*Mount{}, map[seat]bool{}
	for _, m := range all {
		byID[m.ID] = m
		if m.ID != m.Parent {
			taken[seat{m.Parent, m.Mountpoint}] = true
		}
	}
	wayIsCovered := func(m *Mount) bool {
		for above := m.Mountpoint; len(above) > 1; {
			above = path.Dir(above)
			if taken[seat{m.Parent, above}] {
				return true
			}
		}
		return false
	}
	visible := slices.DeleteFunc(slices.Clone(all), func(m *Mount) bool {
		if taken[seat{m.ID, m.Mountpoint}] {
			return true
		}
		for depth := 0; m != nil && m.ID != m.Parent && depth < len(all); depth++ {
			if wayIsCovered(m) {
				return true
			}
			m = byID[m.Parent]
		}
		return false
	})
	slices.SortStableFunc(visible, func(a, b *Mount) int { return strings.Compare(a.Mountpoint, b.Mountpoint) })
	return visible
}

// Of returns the one of the visible mounts that holds a path, or nil.
func Of(visible []*Mount, abs string) *Mount {
	for _, m := range slices.Backward(visible) {
		if pattern.Within(m.Mountpoint, abs) {
			return m
		}
	}
	return nil
}

// Local reports whether a mount holds this machine's own files.
func Local(m *Mount) bool { return !slices.Contains(kernelFilesystems, m.FSType) && !Remote(m) }

// Remote reports whether a mount's files may be another machine's too. A
// sandbox's root is its own, whatever serves it.
func Remote(m *Mount) bool {
	kind, _, _ := strings.Cut(m.FSType, ".")
	return m.Mountpoint != "/" && m.FSType != "fuse.lxcfs" && slices.Contains(networkFilesystems, kind)
}

// Writable reports whether a mount allows writes at all.
func Writable(m *Mount) bool {
	return !strings.HasPrefix(m.Options, "ro") && !strings.HasPrefix(m.VFSOptions, "ro")
}
