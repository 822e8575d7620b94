package layer

import (
	"slices"
	"testing"

	"github.com/scrub/scrub/internal/sys/mounts"
)

func TestAWritableMountLeaksUnlessItIsTheViewsOwnOrKept(t *testing.T) {
	const disk, machinesTmpfs, newDevice = 1, 2, 3
	p := &Plan{Folder: "/state/views/mine", Windows: []Window{{Path: "/kept", Writable: true}, {Path: "/input"}}}
	machine := []*mounts.Mount{{Minor: disk}, {Minor: machinesTmpfs}}
	for name, c := range map[string]struct {
		mount mounts.Mount
		leaks bool
	}{
		"the machine's disk":      {mounts.Mount{Mountpoint: "/etc", FSType: "ext4", Minor: disk}, true},
		"a read-only mount":       {mounts.Mount{Mountpoint: "/etc", FSType: "ext4", Minor: disk, Options: "ro,relatime"}, false},
		"a read-only filesystem":  {mounts.Mount{Mountpoint: "/etc", FSType: "ext4", Minor: disk, VFSOptions: "ro"}, false},
		"a disk that it mounted":  {mounts.Mount{Mountpoint: "/mnt", FSType: "ext4", Minor: newDevice}, true},
		"its own overlay":         {mounts.Mount{Mountpoint: "/work", FSType: "overlay", Source: "scrub-mine", Minor: newDevice}, false},
		"another's overlay":       {mounts.Mount{Mountpoint: "/work", FSType: "overlay", Source: "scrub-other", Minor: newDevice}, true},
		"a disk by the same name": {mounts.Mount{Mountpoint: "/work", FSType: "ext4", Source: "scrub-mine", Minor: disk}, true},
		"its own folder":          {mounts.Mount{Mountpoint: "/tmp", FSType: "ext4", Root: "/state/views/mine/0/upper", Minor: disk}, false},
		"another's folder":        {mounts.Mount{Mountpoint: "/tmp", FSType: "ext4", Root: "/state/views/mine2/0/upper", Minor: disk}, true},
		"a tmpfs of its own":      {mounts.Mount{Mountpoint: "/run", FSType: "tmpfs", Minor: newDevice}, false},
		"the machine's tmpfs":     {mounts.Mount{Mountpoint: "/run", FSType: "tmpfs", Minor: machinesTmpfs}, true},
		"a kept window":           {mounts.Mount{Mountpoint: "/kept", FSType: "ext4", Minor: disk}, false},
		"beside a kept window":    {mounts.Mount{Mountpoint: "/kept2", FSType: "ext4", Minor: disk}, true},
		"a window made writable":  {mounts.Mount{Mountpoint: "/input", FSType: "ext4", Minor: disk}, true},
	} {
		c.mount.ID, c.mount.Parent = 2, 1
		table := []*mounts.Mount{{ID: 1, Mountpoint: "/", Minor: disk, Options: "ro"}, &c.mount}
		if got := p.Leaks(table, machine); (len(got) > 0) != c.leaks {
			t.Errorf("%s: %q", name, got)
		}
		covered := append(slices.Clip(table), &mounts.Mount{ID: 3, Parent: 2, Mountpoint: c.mount.Mountpoint, Minor: disk, Options: "ro"})
		if got := p.Leaks(covered, machine); len(got) > 0 {
			t.Errorf("%s, under a read-only mount: %q", name, got)
		}
	}
}
