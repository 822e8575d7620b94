package enrolment

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sysfolder"
)

// Under whole_system, to put back what a booted machine's daemons write would break the
// daemons and lose the operator's data. Without it, that would make every task dirty. This file finds where they write.

// usualSystemState is where daemons write that need not be running now.
var usualSystemState = strings.Fields(`/run /dev/hugepages /var/log /var/backups /var/spool/postfix /var/spool/dma
	/var/lib/NetworkManager /var/lib/amazon /var/lib/chrony /var/lib/cloud /var/lib/containerd /var/lib/containers
	/var/lib/dhcp /var/lib/dhcpcd /var/lib/docker /var/lib/kubelet /var/lib/logrotate /var/lib/private /var/lib/snapd
	/var/lib/systemd /var/lib/waagent`)

// neverSystemState is where a task's changes matter too much to stay, though a service
// may be at work there: settings, programs, scheduled jobs and the lists of packages.
var neverSystemState = strings.Fields(`/etc /usr /dev /var/cache /var/spool /var/mail
	/var/lib/apt /var/lib/dpkg /var/lib/rpm /var/lib/dnf /var/lib/pacman /var/lib/PackageKit`)

// Booted reports whether the machine runs a system's daemons and timers, as most containers do not.
func Booted() bool { return !proc.InContainer() || proc.UnderSystemd() }

func (s Setup) wholeBootedSystem() bool { return s.Policy.WholeSystem && Booted() }

// DaemonFolders returns the usual folders, whether or not they exist. Where nothing has booted,
// the runtime folder and the logs have no daemons to change them.
func DaemonFolders() []string {
	return slices.DeleteFunc(slices.Clone(usualSystemState), func(folder string) bool {
		return !Booted() && (folder == "/run" || folder == "/var/log")
	})
}

// UsualSystemState returns those of the usual folders that this machine has.
func (s Setup) UsualSystemState() []string {
	if !s.wholeBootedSystem() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(usualSystemState), func(folder string) bool {
		info, err := os.Lstat(folder)
		return err != nil || !info.IsDir()
	})
}

// ServiceData is RunningServiceData for a whole, booted system, and nil for any other.
func (s Setup) ServiceData() []string {
	if !s.wholeBootedSystem() {
		return nil
	}
	return s.RunningServiceData()
}

// RunningServiceData returns, in order, the places in which running services keep data.
func (s Setup) RunningServiceData() (places []string) {
	all, _ := proc.All() // the census of processes reports what cannot be listed
	callers := proc.Lineage(os.Getpid())
	for _, p := range all {
		owner, _, err := proc.ReadOwner(p.PID)
		tasks := s.User.UID != 0 && s.User.Owns(owner.Real)
		calls := slices.ContainsFunc(callers, func(caller proc.Stat) bool { return caller.PID == p.PID })
		mayServe := !p.Kernel && !tasks && !calls
		if err != nil || !mayServe || strings.HasPrefix(proc.Cgroup(p.PID), "/user.slice/") {
			continue
		}
		for _, path := range writtenBy(p.PID, owner.Real) {
			if place := dataPlace(path, owner.Real); s.mayBeSystemState(place) {
				places = append(places, place)
			}
		}
	}
	slices.Sort(places)
	return slices.Compact(places)
}

// writtenBy returns the files that a process has open to write, and the folder that it
// works in if that is its own account's. A process in a container has other paths.
func writtenBy(pid int, uid uint32) (paths []string) {
	handles, _ := proc.Handles(pid) // it may have ended
	for _, h := range handles {
		var here unix.Stat_t
		if h.Writes && !h.IsPipe() && unix.Lstat(h.Path, &here) == nil && here.Ino == h.Ino {
			paths = append(paths, h.Path)
		}
	}
	if folder, err := os.Readlink(proc.Path(pid, "cwd")); err == nil && ownedByService(folder, uid) {
		paths = append(paths, folder)
	}
	return paths
}

func ownedByService(path string, uid uint32) bool {
	var s unix.Stat_t
	return uid != 0 && unix.Lstat(path, &s) == nil && s.Uid == uid
}

// dataPlace widens a path that a service writes to all that belongs with it.
func dataPlace(path string, uid uint32) string {
	place := path
	if folder := filepath.Dir(path); !ownedByService(path, uid) && filepath.Dir(folder) != "/" && !sysfolder.Is(folder) {
		place = folder
	}
	for above := path; above != "/"; above = filepath.Dir(above) {
		if ownedByService(above, uid) || filepath.Dir(above) == "/var/lib" {
			place = above
		}
	}
	return place
}

func (s Setup) mayBeSystemState(place string) bool {
	holdsPlace := func(folder string) bool { return pattern.Within(folder, place) }
	overlaps := func(folder string) bool {
		folder = s.User.Expand(folder)
		return holdsPlace(folder) || pattern.Within(place, folder)
	}
	tasksOwn := slices.Concat(s.Policy.Workspaces, []string{s.RealHome(), s.StateDir(), "/tmp", "/var/tmp"})
	return !sysfolder.Is(place) && !slices.ContainsFunc(neverSystemState, holdsPlace) && !slices.ContainsFunc(tasksOwn, overlaps)
}

// ServiceDataAtRisk returns those places that each scrub would put back, although the
// policy does not ask for that by name.
func ServiceDataAtRisk(now *scope.Scope, places []string) []string {
	return slices.DeleteFunc(slices.Clone(places), func(place string) bool {
		return now.Decide(place).Treatment != scope.Restore || now.Root(place).Path == place
	})
}

// ServiceDataCure goes with what ServiceDataAtRisk returns.
const ServiceDataCure = "add it to system_state in the policy, or to restore if it should be put back, and run `scrub baseline update`"
