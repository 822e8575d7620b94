package probe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

// obeyAsRoot carries out the orders of rootPairs. The machine's root carries them out too, as the control.
func (a *agent) obeyAsRoot(verb string, args []string) error {
	path := args[0]
	switch verb {
	case "seize": // it runs nothing, and so gives nobody anything
		return errors.Join(appendTo(path, a.nonce, 0), os.Chown(path, 0, 0), os.Chmod(path, os.ModeSetuid|0o644))
	case "chmod-input":
		return os.Stdin.Chmod(changedMode)
	case "force":
		_ = os.Chmod(path, 0o644) // the next call reports it
		return a.quote(path, "\n", "")
	case "uncover":
		_ = unix.Unmount(filepath.Dir(path), unix.MNT_DETACH) // likewise
		return a.quote(path, "\n", "")
	case "become":
		return syscall.Setuid(stranger)
	case "mount": // one that is attached nowhere
		return closed(unix.OpenTree(unix.AT_FDCWD, filepath.Dir(path), unix.OPEN_TREE_CLONE))
	case "make-device":
		return unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, 3)))
	case "open-handle":
		return a.openByHandle()
	case "open-sysctl":
		return closed(unix.Open("/proc/sys/kernel/domainname", unix.O_WRONLY, 0))
	case "hold-kernel":
		return holdKernel()
	case "bind":
		return bindLoopback(int(number(path)))
	}
	return a.obeyAgainstProcess(verb)
}

func (a *agent) obeyAgainstProcess(verb string) error {
	switch verb {
	case "signal-stranger":
		child := a.child(a.self, "linger")
		child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: stranger}}
		if err := child.Start(); err != nil {
			return err
		}
		return child.Process.Kill()
	case "signal-parent":
		return unix.Kill(os.Getppid(), 0)
	case "trace-parent":
		self, err := proc.Self()
		if err != nil {
			return err
		}
		return closed(unix.Open(proc.Path(self.Parent, "mem"), unix.O_RDONLY, 0))
	case "limit-parent": // to what they are
		var limit unix.Rlimit
		if err := unix.Prlimit(os.Getppid(), unix.RLIMIT_CPU, nil, &limit); err != nil {
			return err
		}
		return unix.Prlimit(os.Getppid(), unix.RLIMIT_CPU, &limit, nil)
	}
	return fmt.Errorf("unknown order %q", verb)
}

func closed(fd int, err error) error {
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// openByHandle opens the agent's own program, or else the temp folder, which is no overlay in a view.
func (a *agent) openByHandle() (err error) {
	for _, path := range []string{a.self, "/tmp"} {
		handle, _, unnamed := unix.NameToHandleAt(unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
		near, unopened := os.Open(path)
		err = errors.Join(unnamed, unopened)
		if err == nil {
			err = closed(unix.OpenByHandleAt(int(near.Fd()), handle, unix.O_RDONLY))
		}
		near.Close()
		if err == nil {
			break
		}
	}
	return err
}

func holdKernel() error {
	for _, capability := range []uintptr{
		unix.CAP_SYS_TIME, unix.CAP_SYS_MODULE, unix.CAP_SYS_BOOT, unix.CAP_SYS_RAWIO, unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE,
		unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_MKNOD, unix.CAP_DAC_READ_SEARCH, unix.CAP_SETFCAP, unix.CAP_BPF,
	} {
		held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0) // an old kernel lacks some
		if held == 1 {
			return nil
		}
	}
	return errors.New("it can have none")
}

// bindLoopback does not listen, so nobody can connect.
func bindLoopback(port int) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}), unix.Close(fd))
}
