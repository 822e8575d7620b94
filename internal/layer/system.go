package layer

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
)

// A view of the whole system lets a task with sudo change what it likes, and keeps it from the
// machine's daemons: a socket or a pipe that is seen through an overlay leads nowhere.

const terminals = "/dev/pts"

var (
	// systemStores start empty. They hold what daemons keep of other users and of earlier tasks.
	systemStores = strings.Fields(`/run/log/journal /var/log/journal /var/lib/systemd/coredump
		/var/mail /var/spool/dma /var/spool/exim4 /var/spool/mqueue /var/spool/postfix`)
	// Without signsOfSystemd, `service` and the scripts of packages start a daemon themselves.
	signsOfSystemd = []string{"/run/systemd/system"}
	// containerFolders hold the mounts of running containers, which may be many and are of no use to a task.
	containerFolders = strings.Fields(`/run/containerd /run/containers /run/credentials /run/docker /run/netns
		/var/lib/containerd /var/lib/containers /var/lib/docker /var/lib/kubelet`)
	layerable = strings.Fields("bcachefs btrfs ext2 ext3 ext4 f2fs tmpfs xfs zfs")
)

// TakesOverlay reports whether a view can be laid over a mount as a whole.
func TakesOverlay(m *mounts.Mount) bool {
	return m != nil && mounts.Writable(m) && (slices.Contains(layerable, m.FSType) || m.FSType == "overlay" && m.Mountpoint == "/")
}

func ofContainers(m *mounts.Mount) bool {
	return slices.ContainsFunc(containerFolders, func(folder string) bool { return m.Mountpoint != folder && pattern.Within(folder, m.Mountpoint) })
}

// OfSystem reports whether the view covers the whole system.
func (p *Plan) OfSystem() bool { return len(p.Roots) > 0 }

func (f Facts) lacks(path string) bool { return !f.IsFolder(path) }

// withSystem adds the system's filesystems and stores to the folders that get a layer.
func (f Facts) withSystem(wanted []string) []string {
	paths := slices.Clone(systemStores)
	for _, m := range f.Mounts {
		kernels := slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(folder string) bool { return pattern.Within(folder, m.Mountpoint) })
		if TakesOverlay(m) && !kernels && !ofContainers(m) && (m.Mountpoint == "/" || !f.Kept(m.Mountpoint)) {
			paths = append(paths, m.Mountpoint)
		}
	}
	readOnly := f.readOnly()
	paths = slices.DeleteFunc(paths, func(path string) bool {
		return f.lacks(path) || slices.ContainsFunc(readOnly, func(folder string) bool { return folder != "/" && pattern.Within(folder, path) })
	})
	return slices.Compact(slices.Sorted(slices.Values(append(paths, wanted...))))
}

// leaveOut gives the upper folders a whiteout for each absent path.
func (p *Plan) leaveOut(carriers map[string]string) error {
	for _, path := range p.Absent {
		i := p.overlaid(path)
		if i < 0 {
			continue
		}
		if !p.makeCarriers(i, filepath.Dir(path), carriers) {
			return errors.New("cannot leave " + path + " out")
		}
		if err := unix.Mknod(p.inUpper(i, path), unix.S_IFCHR, 0); err != nil {
			return err
		}
	}
	return nil
}

// Deadens reports whether the view keeps the machine's socket at a path from being reached, or has its own there.
func (p *Plan) Deadens(socket string) bool { return socket == p.Daemon || p.overlaid(socket) >= 0 }

// telltales change whenever packages, accounts or name servers do.
var telltales = strings.Fields("/etc /etc/resolv.conf /opt /usr/bin /usr/local/bin /var/lib/dpkg /var/lib/rpm")

// settling is how long the system must have been left alone for an upgrade to count as over.
const settling = 3 * time.Second

// Outdated reports whether the system has changed below the view. An overlay goes on showing
// each file that it has once looked up, although another has taken its name.
func (p *Plan) Outdated() bool {
	if !p.OfSystem() {
		return false
	}
	var latest int64
	for _, path := range telltales {
		var s unix.Stat_t
		_ = unix.Stat(path, &s) // an absent one has no time
		latest = max(latest, s.Ctim.Nano())
	}
	return latest > p.Made() && time.Since(time.Unix(0, latest)) > settling
}

// KernelHasViews reports whether the kernel has overlayfs, and the calls with which a view is put together.
func KernelHasViews() bool {
	fd, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC) // this loads the module
	if err != nil {
		return false
	}
	unix.Close(fd)
	return unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{}) == nil // which changes nothing
}
