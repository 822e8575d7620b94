package tree

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

const (
	// lockFlags are chattr's i and a.
	lockFlags = 0x10 | 0x20
	// userFlags are chattr's s, u, S, i, a, d, A, t, D and T. The rest describe
	// how a filesystem stores a file, and differ between copies.
	userFlags = 0x1 | 0x2 | 0x8 | lockFlags | 0x40 | 0x80 | 0x8000 | 0x10000 | 0x20000

	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// label reports whether the system assigns an attribute. Labels differ between
// copies of a machine, so they are put back where possible but not compared.
func label(name string) bool {
	return name == "security.selinux" || name == "security.ima" || name == "security.evm" || name == "security.SMACK64"
}

func ioctlWords(fd int, request uintptr, words *[4]uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(words))); errno != 0 {
		return errno
	}
	return nil
}

// flagsOf returns 0 where the filesystem has no flags.
func flagsOf(fd int) uint32 {
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err != nil {
		return 0
	}
	return flags
}

// setFlags gives the flags in mask their values in want.
func setFlags(fd int, mask, want uint32) error {
	if have := flagsOf(fd); have&mask != want&mask {
		return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(have&^mask|want&mask))
	}
	return nil
}

// xattrsOf reads the attributes of an open entry, or of a name in it.
func xattrsOf(fd int, name string) ([]Xattr, error) {
	list := func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) }
	get := func(key string, buf []byte) (int, error) { return unix.Fgetxattr(fd, key, buf) }
	if name != "" {
		list = func(buf []byte) (int, error) { return unix.Llistxattr(procPath(fd, name), buf) }
		get = func(key string, buf []byte) (int, error) { return unix.Lgetxattr(procPath(fd, name), key, buf) }
	}
	if n, err := list(nil); errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOSYS) {
		return nil, nil
	} else if err != nil || n == 0 {
		return nil, err
	}
	buf := buffers.Get().(*[blockSize]byte) // the kernel's limit for a list and for a value
	defer buffers.Put(buf)
	n, err := list(buf[:])
	if err != nil {
		return nil, err
	}
	var all []Xattr
	for _, key := range slices.Sorted(strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 })) {
		n, err := get(key, buf[:])
		if errors.Is(err, unix.ENODATA) {
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, Xattr{key, string(buf[:n])})
	}
	return all, nil
}

// HasUserXattrs reports whether an entry has attributes of the kind that whoever may write to it can set.
func HasUserXattrs(abs string) bool {
	return test(abs, func(d *dir, name string, _ Stat) bool {
		all, err := xattrsOf(d.fd, name)
		return errors.Is(err, unix.E2BIG) || slices.ContainsFunc(all, func(x Xattr) bool { return strings.HasPrefix(x.Name, "user.") })
	})
}

func sameXattrs(a, b []Xattr) bool {
	if slices.Equal(a, b) {
		return true
	}
	isLabel := func(x Xattr) bool { return label(x.Name) }
	return slices.Equal(slices.DeleteFunc(slices.Clone(a), isLabel), slices.DeleteFunc(slices.Clone(b), isLabel))
}

// errOwner marks an entry that is right in all but its owner.
var errOwner = errors.New("only root can give it back to its owner")

// setAttributes gives the entry behind fd, which may be an O_PATH handle, all
// that n records but its flags. Going through /proc reaches that very inode,
// even if it is a link.
func setAttributes(fd int, have []Xattr, n *Node) error {
	self, link := procPath(fd, ""), n.Mode&unix.S_IFMT == unix.S_IFLNK
	mode := n.Mode & 0o7777
	var owner error
	if err := unix.Fchownat(fd, "", int(n.UID), int(n.GID), unix.AT_EMPTY_PATH); err != nil {
		owner = fmt.Errorf("%w: %w", errOwner, err)
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	want := n.rare().Xattrs
	for _, x := range have {
		if !label(x.Name) && !slices.ContainsFunc(want, func(w Xattr) bool { return w.Name == x.Name }) {
			if err := unix.Removexattr(self, x.Name); err != nil && !errors.Is(err, unix.ENODATA) {
				return fmt.Errorf("remove an extended attribute: %w", err)
			}
		}
	}
	// An ACL goes last: it sets the mode, which may then forbid the others.
	for _, acls := range []bool{false, true} {
		for _, x := range want {
			if strings.HasPrefix(x.Name, "system.") != acls {
				continue
			}
			if err := unix.Setxattr(self, x.Name, []byte(x.Value), 0); err != nil && !label(x.Name) {
				return fmt.Errorf("set %s: %w", x.Name, err)
			}
		}
	}
	if !link {
		if err := step.Do(func() error { return unix.Chmod(self, mode) }); err != nil {
			return fmt.Errorf("set the mode: %w", err)
		}
	}
	if !n.IsDir() {
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: n.MtimeSec, Nsec: int64(n.MtimeNsec)}}
		if err := unix.UtimesNanoAt(unix.AT_FDCWD, self, times, 0); err != nil && n.IsRegular() {
			return fmt.Errorf("set the time: %w", err)
		}
	}
	return owner
}

// unlock lets this process list and change a folder that it may have only an
// O_PATH handle of, and returns how to lock it again. A failure shows in
// whatever is tried next.
func (d *dir) unlock() (relock func()) {
	if d.outside {
		return func() {}
	}
	opened := d.stat.Mode&0o700 != 0o700 && os.Geteuid() != 0 && unix.Chmod(procPath(d.fd, ""), d.stat.Mode&0o7777|0o700) == nil
	var locks uint32
	d.reopened(func(fd int) {
		locks = flagsOf(fd) & lockFlags
		if locks != 0 {
			_ = setFlags(fd, lockFlags, 0)
		}
	})
	return func() {
		if locks != 0 {
			d.reopened(func(fd int) { _ = setFlags(fd, lockFlags, locks) })
		}
		if opened {
			_ = unix.Chmod(procPath(d.fd, ""), d.stat.Mode&0o7777) // the next audit sees a failure
		}
	}
}

func (d *dir) reopened(use func(fd int)) {
	if fd, err := openAt(d.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		use(fd)
		unix.Close(fd)
	}
}

// despiteLocks runs an operation that takes a name away from a file, a second
// time if chattr's flags forbade it. A file that has another name, perhaps
// outside the roots, gets its flags back.
func (d *dir) despiteLocks(name string, operation func() error) error {
	refusal := operation()
	if !errors.Is(refusal, unix.EPERM) {
		return refusal
	}
	if s, err := d.look(name); err != nil || !s.IsRegular() {
		return refusal
	}
	fd, _, err := d.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return refusal
	}
	defer unix.Close(fd)
	locks := flagsOf(fd) & lockFlags
	if locks == 0 || setFlags(fd, lockFlags, 0) != nil {
		return refusal
	}
	err = operation()
	if s, statErr := statAt(fd, ""); statErr != nil || s.Links > 0 {
		err = errors.Join(err, setFlags(fd, lockFlags, locks))
	}
	return err
}
