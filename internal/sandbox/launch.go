package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/stage"
)

// launch is the start of the entering stage. Root can change the mode and the owner of any file
// that it has a descriptor or a process of, wherever that lies; so it gets none of the machine's.
// And the stage starts with all of scrub's rights; so it loads nothing that root may have written.
type launch struct {
	*confineTerms
	program string
	files   []uintptr
	sys     *syscall.SysProcAttr
	opened  []*os.File
}

// viewsRoot is a descriptor of the stage's, after its line and its order.
func (t *confineTerms) viewsRoot() int { return t.Files + 2 }

// forkEntering starts the stage with these descriptors, of which the last is its line.
func (t *confineTerms) forkEntering(files []uintptr, sys *syscall.SysProcAttr) (pid int, err error) {
	t.StartsOutside = t.machine != nil
	args, order, err := enterStage.Order(t, len(files))
	if err != nil {
		return 0, err
	}
	l := &launch{confineTerms: t, program: stage.Program, files: slices.Clone(files), sys: cmp.Or(sys, &syscall.SysProcAttr{})}
	defer l.close()
	l.pass(order)
	if t.StartsOutside {
		err = l.startOutside()
	}
	if err == nil && t.As != "" && !t.Renamed {
		err = errors.Join(l.copyProgram(), l.reopenStreams())
	}
	if err != nil {
		return 0, err
	}
	if t.Renamed {
		return l.forkRenamed(args)
	}
	return l.fork(args)
}

func (l *launch) fork(args []string) (int, error) {
	return syscall.ForkExec(l.program, args, &syscall.ProcAttr{Env: os.Environ(), Files: l.files, Sys: l.sys})
}

// pass returns the descriptor that the stage has a file as.
func (l *launch) pass(f *os.File) int {
	l.opened, l.files = append(l.opened, f), append(l.files, f.Fd())
	return len(l.files) - 1
}

func (l *launch) close() {
	for _, f := range l.opened {
		f.Close()
	}
}

// hasLoader reports whether this program is linked dynamically.
func hasLoader() bool {
	const loaderBase = 7
	vector, err := unix.Auxv()
	return err != nil || slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == loaderBase && entry[1] != 0 })
}

// copyMachine returns a detached copy of this process's mounts.
func copyMachine() (*os.File, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, fmt.Errorf("copy the machine's mounts: %w", err)
	}
	return os.NewFile(uintptr(tree), "machine"), unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
}

// startOutside has the stage load among the machine's files. It then calls comeInside.
func (l *launch) startOutside() error {
	root, err := os.OpenFile("/", unix.O_PATH, 0)
	if err != nil {
		return err
	}
	l.pass(root)
	l.pass(l.machine) // a detached tree loses its mounts with its last descriptor
	l.sys.Chroot = fmt.Sprint("/proc/self/fd/", l.machine.Fd())
	return nil
}

func (t *confineTerms) comeInside() error {
	if !t.StartsOutside {
		return nil
	}
	if err := unix.Fchdir(t.viewsRoot()); err != nil {
		return err
	}
	return unix.Chroot(".")
}

// copyProgram is against a task whose program is /proc/self/exe, which would be scrub's own file.
func (l *launch) copyProgram() error {
	self, err := os.Open(stage.Program)
	if err != nil {
		return err
	}
	defer self.Close()
	fd, err := unix.MemfdCreate("scrub", unix.MFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("copy scrub's program: %w", err)
	}
	copied := os.NewFile(uintptr(fd), "copy of scrub")
	l.program = fmt.Sprint("/proc/self/fd/", l.pass(copied))
	_, err = io.Copy(copied, self)
	return err
}

func (l *launch) reopenStreams() error {
	for i, fd := range l.files[:3] {
		var disk unix.Statfs_t
		if unix.Fstatfs(int(fd), &disk) == nil && (disk.Type == unix.PIPEFS_MAGIC || disk.Type == unix.SOCKFS_MAGIC) {
			continue
		}
		stream, err := reopen(i, fd)
		if err != nil {
			return err
		}
		l.opened, l.files[i] = append(l.opened, stream), stream.Fd()
	}
	return nil
}

// reopen returns a stream by the view's read-only mount of its device, or else through a pipe.
func reopen(index int, fd uintptr) (*os.File, error) {
	var stream, device unix.Stat_t
	if err := unix.Fstat(int(fd), &stream); err != nil {
		return nil, err
	}
	for _, path := range []string{"/dev/console", "/dev/tty", os.DevNull} {
		if unix.Stat(path, &device) == nil && stream.Mode&unix.S_IFMT == unix.S_IFCHR && device.Rdev == stream.Rdev {
			return os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0)
		}
	}
	if index > 0 {
		return nil, fault.New("redirect its output", "the command's terminal is not in the view's /dev")
	}
	outlet, inlet, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer inlet.Close()
		_, _ = io.Copy(inlet, os.Stdin) // the command sees the end of its input
	}()
	return outlet, nil
}

// forkRenamed gives the stage a user namespace in which the task user is root. Its maps are
// written in /proc, by a child that must be dumpable. Landlock keeps the task from both meanwhile.
func (l *launch) forkRenamed(args []string) (pid int, err error) {
	l.sys.Unshareflags = unix.CLONE_NEWUSER
	l.sys.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	l.sys.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	err = errors.Join(namespace.SetFlags("/proc", 0, unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	if err == nil && l.ownNetwork() {
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0) // a container has that read-only
	}
	if err == nil {
		pid, err = l.fork(args)
	}
	return pid, errors.Join(err, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), namespace.SetFlags("/proc", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}
