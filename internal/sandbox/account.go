package sandbox

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// A command with Bounds.As has real ids, so that its files have the same owners for every other
// command, and in a snapshot. It is root of its view alone, because
//
//   - its capabilities reach only files and processes, and it sees none but its task's;
//   - all that it sees of the machine's files is behind a screen (asview.go);
//   - it inherits no way to one of them (launch.go).
//
// Where scrub is not root, it is the task user under root's name, in a user namespace.

// rootsCapabilities returns the set of the view's root.
func (t *confineTerms) rootsCapabilities() (set uint32) {
	for _, capability := range []int{
		unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL,
		unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SYS_CHROOT,
	} {
		set |= 1 << capability
	}
	if t.ownNetwork() {
		set |= 1 << unix.CAP_NET_BIND_SERVICE
	}
	return set
}

// checkAccount refuses what no view could give.
func (t *confineTerms) checkAccount() error {
	switch {
	case t.As == "":
	case t.View == "" || t.Unconfined:
		return fault.New("make the task fresh and confined", "only there can a command be %s", t.As)
	case t.Renamed && t.As != "root" && t.As != "0":
		return fault.New("run scrub as root", "a scrub that is not root has no account to give but the task user's, which --as root renames; so not %q", t.As)
	case !t.Renamed && !t.ownNetwork() && t.ABI < abiScopes:
		return fault.New("list hosts in place of ports in [confine], or use Linux 6.12 or later",
			"with ports listed, this kernel would let the command reach the machine's abstract sockets as %s", t.As)
	}
	return nil
}

// becomeAccount comes last, within all bounds, since the view's accounts are the task's to write.
func (t *confineTerms) becomeAccount() error {
	user, err := account.Lookup(t.As)
	if err != nil {
		return fault.New("name one that its /etc/passwd has, or first add it with useradd under --as root", "the task's view has no account %q", t.As)
	}
	unset := slices.DeleteFunc(spawn.BareEnv(user), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.ContainsFunc(t.Env, func(given string) bool { return strings.HasPrefix(given, name+"=") })
	})
	t.Env = append(t.Env, unset...)
	if t.Renamed {
		return nil
	}
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		_ = stream.Chown(int(user.UID), int(user.GID)) // so that /dev/stdout opens; a terminal refuses
	}
	err = becomeUser(&syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups})
	if user.UID != 0 {
		err = errors.Join(err, keepCapabilities(0))
	}
	if err != nil {
		return fault.New("name an account whose ids exist in scrub's user namespace", "cannot become %s: %w", t.As, err)
	}
	return nil
}
