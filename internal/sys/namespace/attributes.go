package namespace

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
)

// Cure is what lets a process make and furnish namespaces.
const Cure = "run scrub as root with CAP_SYS_ADMIN, or allow unprivileged user namespaces (on Ubuntu, kernel.apparmor_restrict_unprivileged_userns=0)"

// Privileged reports whether this process is root, and can make namespaces without a user namespace.
func Privileged() bool {
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	return unix.Capget(&header, &held[0]) == nil && os.Geteuid() == 0 && held[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// Attributes returns how to start a process in new namespaces, having tried that it
// works. Without privilege it adds a user namespace, in which there is no other user.
func Attributes(flags uintptr, otherUser bool) (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Cloneflags: flags}
	if !Privileged() {
		if otherUser {
			return nil, fault.New("run scrub as root with CAP_SYS_ADMIN, or as the task user", "this process may not make namespaces for another user")
		}
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_PTRACE, unix.CAP_DAC_OVERRIDE, unix.CAP_NET_BIND_SERVICE}
	}
	// No file has an empty name, so ENOENT shows that everything before exec worked.
	if _, err := syscall.ForkExec("", []string{"scrub"}, &syscall.ProcAttr{Sys: attr}); !errors.Is(err, unix.ENOENT) {
		return nil, fault.New(Cure, "namespaces are not allowed here: %w", err)
	}
	return attr, nil
}
