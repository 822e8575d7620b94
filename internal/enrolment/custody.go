package enrolment

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
)

// CheckCustody refuses a policy or a state folder that root would obey although
// the task user can write it.
func (s Site) CheckCustody() error { return s.checkNotTaskWritable(s.PolicyFile, s.StateDir()) }

func (s Site) checkNotTaskWritable(paths ...string) error {
	if os.Geteuid() != 0 || s.User.UID == 0 {
		return nil
	}
	if i := slices.IndexFunc(paths, s.Access().Controls); i >= 0 {
		return fault.New("keep it where only root can write, as in "+SystemPolicies+" and "+SystemState,
			"user %s can change %s, which would let a task give orders to root", s.User.Name, paths[i])
	}
	return nil
}

// checkMachine refuses a baseline that belongs to another machine.
func (s Site) checkMachine(baseline *state.Manifest) error {
	if baseline.Machine == MachineName() || !s.stateIsShared(baseline) {
		return nil
	}
	return fault.New("enrol this machine with a --state folder on its own disk",
		"%w for this machine: the one in %s is another's, so nothing was done", ErrNoBaseline, s.StateDir())
}

// MachineName tells this machine from others.
func MachineName() string {
	id, _ := os.ReadFile("/etc/machine-id") // containers often have none
	host, _ := os.Hostname()
	return strings.TrimSpace(host + " " + string(id))
}

// stateIsShared tells a state folder that several machines see from a copy of
// one: it is on the network, or in a home that is bound in from elsewhere and
// still has the inode that was recorded.
func (s Site) stateIsShared(baseline *state.Manifest) bool {
	visible, err := mounts.Visible()
	mount := mounts.Of(visible, s.StateDir())
	if err != nil || mount == nil {
		return err != nil
	}
	if mounts.Remote(mount) {
		return true
	}
	boundIn := mount.Mountpoint != "/" && mount.Root != "/" && mount.FSType != "btrfs"
	home := tree.Innermost(baseline.Roots, s.User.Home)
	if !boundIn || !pattern.Within(mount.Mountpoint, s.User.Home) || home == nil || home.Node == nil {
		return false
	}
	var now unix.Stat_t
	return unix.Lstat(home.Path, &now) == nil && now.Ino == home.Node.Stamp.Ino
}

// reclaim undoes a root task's `chmod -R` or `chown -R` over scrub's own files,
// which no scrub would: they are in no baseline.
func (s Site) reclaim() {
	s.Store.Reclaim()
	var stat unix.Stat_t
	if filepath.Dir(s.PolicyFile) != SystemPolicies || unix.Lstat(s.PolicyFile, &stat) != nil {
		return
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFREG && (stat.Uid != 0 || stat.Mode&0o022 != 0) {
		_ = os.Lchown(s.PolicyFile, 0, 0) // it may be mounted read-only
		_ = os.Chmod(s.PolicyFile, state.FileMode)
	}
}
