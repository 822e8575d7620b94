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

	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/stage"
)

func init() { stage.Register(0, initName, runInit) }

// runInit is a box's first process.
func runInit() int {
	if len(os.Args) != 2 || os.Getpid() != 1 {
		return 125
	}
	runtime.LockOSThread() // keyrings and ambient capabilities belong to a thread
	complaints := os.NewFile(3, "complaints")
	syscall.CloseOnExec(3)
	syscall.CloseOnExec(heldFD)
	var o order
	pid, err := 0, json.Unmarshal([]byte(os.Args[1]), &o)
	if err == nil {
		_, err = io.ReadFull(os.Stdin, []byte{goAhead})
	}
	if err == nil {
		err = errors.Join(limitSelf(o.Limits), moveIn(o))
	}
	if err == nil && o.RealRoot {
		err = guardMarks()
	}
	if err == nil {
		pid, err = startCommand(o)
	}
	if err != nil {
		fmt.Fprint(complaints, err)
		return 125
	}
	complaints.Close()
	exit := make(chan int, 2)
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); exit <- 125 }()
	go func() { exit <- wait(pid, o.NoReap) }()
	return <-exit
}

// moveIn mounts the machine's filesystems and makes its root the only one.
func moveIn(o order) error {
	syscall.Umask(0o022)
	if err := namespace.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	root := o.Dir + "/root"
	if o.HasDisk {
		root = o.Dir + "/disk/root"
		err := unix.MoveMount(diskFD, "", unix.AT_FDCWD, o.Dir+"/disk", unix.MOVE_MOUNT_F_EMPTY_PATH)
		if err = errors.Join(err, unix.Close(diskFD)); err != nil {
			return fmt.Errorf("mount the box's disk: %w", err)
		}
	}
	if err := namespace.Mount(root, root, "", unix.MS_BIND, ""); err != nil {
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
	if err := errors.Join(mountKernel(), unix.Sethostname([]byte(hostname)), namespace.RaiseLoopback()); err != nil {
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
		if err := namespace.Mount(name, name, "", unix.MS_BIND, ""); err != nil {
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
	errs = append(errs, bindReadOnly(o.Dir+"/bin", "usr/local/bin"))
	for name, source := range o.Programs {
		if mountable(source) {
			errs = append(errs, bindReadOnly(source, "usr/local/bin/"+name))
		}
	}
	return errors.Join(errs...)
}

func mountKernel() error {
	errs := []error{
		namespace.Mount("proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		bindReadOnly("proc/sys", "proc/sys"),
		namespace.Mount("tmpfs", "dev", "tmpfs", 0, "mode=755,"+TmpfsBounds),
	}
	for _, name := range namespace.Devices() {
		errs = append(errs, os.WriteFile("dev/"+name, nil, 0o644), bindReadOnly("/dev/"+name, "dev/"+name))
	}
	return errors.Join(append(errs, namespace.FurnishDev("dev", 0, TmpfsBounds))...)
}

func bindReadOnly(source, target string) error {
	if err := namespace.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return readOnly(target, unix.AT_RECURSIVE)
}

func readOnly(target string, how uint) error {
	return namespace.SetFlags(target, how, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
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
