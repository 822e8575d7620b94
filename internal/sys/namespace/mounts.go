// Package namespace furnishes new namespaces, for confined tasks and for boxes.
// Call those of its functions that mount only from inside them.
package namespace

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Inert are the flags of a mount from which nothing can gain rights, or run.
const Inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// Devices returns the names of those that programs expect, and that lead nowhere.
func Devices() []string { return strings.Fields("null zero full random urandom tty") }

// Mount is mount(2), with the target in its error.
func Mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %q: %w", target, err)
	}
	return nil
}

// SetFlags changes a mount's flags. It needs Linux 5.12: the older call can
// leave a mount below writable.
func SetFlags(path string, how uint, attr unix.MountAttr) error {
	if err := unix.MountSetattr(unix.AT_FDCWD, path, how, &attr); err != nil {
		return fmt.Errorf("set the mount flags of %q: %w", path, err)
	}
	return nil
}

// FurnishDev adds to a new /dev what programs expect beside Devices, all of it
// gone with the namespace. shm gets the flags and the options of a tmpfs, unless
// something is there already.
func FurnishDev(dev string, shmFlags uintptr, shmOptions string) error {
	var errs []error
	for name, target := range map[string]string{"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		errs = append(errs, os.Symlink(target, dev+"/"+name))
	}
	errs = append(errs, os.MkdirAll(dev+"/pts", 0o755), Mount("devpts", dev+"/pts", "devpts", Inert&^unix.MS_NODEV, "newinstance,ptmxmode=666"))
	if os.Mkdir(dev+"/shm", 0o755) == nil {
		errs = append(errs, Mount("tmpfs", dev+"/shm", "tmpfs", shmFlags, "mode=1777,"+shmOptions))
	}
	if os.Mkdir(dev+"/mqueue", 0o755) == nil {
		_ = Mount("mqueue", dev+"/mqueue", "mqueue", Inert, "") // a kernel may be built without them
	}
	return errors.Join(errs...)
}
