package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/loopback"
)

// Main acts as the first process of a box if Run started this program for
// that. It then returns true, and the caller must exit with the code.
func Main() (code int, handled bool) {
	if len(os.Args) != 2 || os.Args[0] != initName || os.Getpid() != 1 {
		return 0, false
	}
	runtime.LockOSThread() // keyrings and ambient capabilities belong to a thread
	complaints := os.NewFile(3, "complaints")
	syscall.CloseOnExec(3)
	var o order
	pid, err := 0, json.Unmarshal([]byte(os.Args[1]), &o)
	if err == nil {
		_, err = io.ReadFull(os.Stdin, []byte{goAhead})
	}
	if err == nil {
		err = errors.Join(limitSelf(), moveIn(o))
	}
	if err == nil {
		pid, err = startCommand(o)
	}
	if err != nil {
		fmt.Fprint(complaints, err)
		return 125, true
	}
	complaints.Close()
	exit := make(chan int, 2)
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); exit <- 125 }()
	go func() { exit <- wait(pid, o.NoReap) }()
	return <-exit, true
}

// moveIn mounts the machine's filesystems and makes its root the only one.
func moveIn(o order) error {
	syscall.Umask(0o022)
	root := o.Dir + "/root"
	if err := errors.Join(mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), mount(root, root, "", unix.MS_BIND, "")); err != nil {
		return err
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := borrow(o); err != nil {
		return err
	}
	if !o.SingleID {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(0, 0, 0), syscall.Setresuid(0, 0, 0)); err != nil {
			return fmt.Errorf("become the box's root: %w", err)
		}
	}
	if err := errors.Join(mountKernel(), unix.Sethostname([]byte(hostname)), loopback.Up()); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil {
		return err
	}
	// Both may be denied or absent, and then there is nothing to leave behind.
	_, _, _ = unix.Syscall(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0)
	_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0); err != nil || !o.SingleID {
		return err
	}
	// With one id the user owns every file, so only mounts can keep it out.
	for _, name := range slices.Concat(userFolders, tempFolders) {
		if err := mount(name, name, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return errors.Join(readOnly("/", 0), readOnly("/dev", 0))
}

func borrow(o order) error {
	var errs []error
	for _, name := range systemFolders {
		if info, err := os.Lstat(name); err == nil && info.IsDir() {
			errs = append(errs, bindReadOnly("/"+name, name))
		}
	}
	for name, source := range o.Lend {
		errs = append(errs, bindReadOnly(source, "."+name))
	}
	return errors.Join(append(errs, bindReadOnly(o.Dir+"/bin", "usr/local/bin"))...)
}

func mountKernel() error {
	errs := []error{
		mount("proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		bindReadOnly("proc/sys", "proc/sys"),
		mount("tmpfs", "dev", "tmpfs", 0, "mode=755,"+tmpfsBounds),
	}
	for _, name := range devices {
		errs = append(errs, os.WriteFile("dev/"+name, nil, 0o644), bindReadOnly("/dev/"+name, "dev/"+name))
	}
	for _, m := range [][3]string{{"pts", "devpts", "newinstance,ptmxmode=666"}, {"shm", "tmpfs", "mode=1777," + tmpfsBounds}, {"mqueue", "mqueue", ""}} {
		errs = append(errs, os.Mkdir("dev/"+m[0], 0o755), mount(m[1], "dev/"+m[0], m[1], 0, m[2]))
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		errs = append(errs, os.Symlink(target, "dev/"+name))
	}
	return errors.Join(errs...)
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

func bindReadOnly(source, target string) error {
	if err := mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return readOnly(target, unix.AT_RECURSIVE)
}

// readOnly needs Linux 5.12. The older call can leave a mount below writable.
func readOnly(target string, flags uint) error {
	if err := unix.MountSetattr(unix.AT_FDCWD, target, flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("make %s read-only: %w", target, err)
	}
	return nil
}

func startCommand(o order) (int, error) {
	if err := os.Setenv("PATH", Path); err != nil {
		return 0, err
	}
	cmd := exec.Command(o.Command[0], o.Command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = []string{"PATH=" + Path, "LANG=C.UTF-8", "HOME=/root"}
	if o.SingleID {
		id := []syscall.SysProcIDMap{{ContainerID: UserID, Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: id, GidMappings: id}
		cmd.Env = append(cmd.Env, "HOME="+Home, "USER="+User, "LOGNAME="+User, "SHELL=/bin/bash")
	}
	cmd.Env = append(cmd.Env, o.Env...)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

func wait(pid int, noReap bool) int {
	which := -1
	if noReap {
		which = pid
	}
	for {
		var status syscall.WaitStatus
		ended, err := syscall.Wait4(which, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 125
		case ended == pid && status.Signaled():
			return 128 + int(status.Signal())
		case ended == pid:
			return status.ExitStatus()
		}
	}
}
