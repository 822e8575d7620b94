package strata

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/step"
)

// Exact is what a Builder needs for a layer that also keeps hard links, set-id bits, extended
// attributes, pipes, devices and the times of folders. Such a layer shares no file with the
// machine or with another layer, so nothing can change it, and each file counts only its own names.
type Exact struct {
	Omit pattern.State // what is no part of the layer, from the root
	// Apart are paths that are no part of it either, and whose content the task never saw as a file
	// of its view. A folder that was made only to lead to one is left out with it.
	Apart []string
	// Withheld, if set, picks further entries of the base that the task never saw, by their real paths.
	Withheld func(path string) bool

	firsts map[inode]string // the name in the layer of each file that has several
}

type inode struct{ dev, ino uint64 }

func (b *Builder) omits(name string) bool {
	if b.Exact == nil || b.Sieve == nil {
		return false
	}
	path := b.Sieve.Shown(name)
	return slices.Contains(b.Exact.Apart, path) || b.Exact.Omit.At(path).Covered()
}

// isApart is for an entry of the machine's, in a folder that the task has renamed.
func (x *Exact) isApart(e Entry) bool {
	if x == nil {
		return false
	}
	path := filepath.Clean(e.Path)
	return slices.Contains(x.Apart, path) || x.Withheld != nil && e.Exists() && x.Withheld(path)
}

// Graft adds a folder to the top of the layer, in which own shows over base. began is the folder
// whose attributes own started with. Top must exist.
func (b *Builder) Graft(ctx context.Context, name string, own, base Stack, began string) error {
	b.ctx, b.Base = ctx, base
	now, was := Entry{Path: own[0]}, Entry{Path: began}
	if err := errors.Join(unix.Lstat(now.Path, &now.Stat_t), unix.Lstat(was.Path, &was.Stat_t)); err != nil {
		return err
	}
	if os.Geteuid() != 0 { // it could not be given another's
		now.Uid, now.Gid = was.Uid, was.Gid
	}
	if b.Sieve != nil {
		defer makeReadable(now)()
		m, err := marksOf(now.Path)
		if err != nil || m.own.hold(b.Sieve.Needles) {
			return errors.Join(err, b.cannotSave("/"+name, was, "its attributes cannot be read, or hold one of the task's secrets"))
		}
	}
	return b.putFolder(place{name: "/" + name, own: own, behind: base, base: base}, now, was)
}

// makeReadable lets a scrub that is not root read what the task has closed to itself, until undo.
func makeReadable(e Entry) (undo func()) {
	needed := accessTo(e) << 6
	if os.Geteuid() == 0 || e.Mode&needed == needed || !e.IsFile() && !e.IsFolder() {
		return func() {}
	}
	_ = unix.Chmod(e.Path, e.Mode&0o7777|needed) // the reader says why not
	return func() { _ = unix.Chmod(e.Path, e.Mode&0o7777) }
}

// siftExactly saves anything of the task's but a folder.
func (b *Builder) siftExactly(name string, now, was Entry, m marks) (err error) {
	var seen reading
	switch s := b.Sieve; {
	case now.kind() == unix.S_IFLNK:
		seen.digest, err = os.Readlink(now.Path)
		seen.token = s.Needles.In([]byte(seen.digest))
	case !now.IsFile() || b.Exact.firsts[inode{now.Dev, now.Ino}] != "":
	case now.Size > s.Room:
		return ErrTooLarge
	default:
		seen, err = s.read(b.ctx, now)
	}
	switch {
	case err != nil:
		return err
	case seen.token:
		return b.leaveOut(name, was, holdsToken)
	}
	return b.putExactly(name, now, was, seen.digest, now.Nlink == 1 && !m.marked)
}

// putExactly gives the layer anything but a folder. With take, it may have the entry itself, whose
// other name the caller deletes.
func (b *Builder) putExactly(name string, now, was Entry, content string, take bool) error {
	x, path, id := b.Exact, b.Top+name, inode{now.Dev, now.Ino}
	if now.kind() == unix.S_IFSOCK { // it means nothing without its process
		return b.Whiteout(name, was)
	}
	if first := x.firsts[id]; first != "" {
		b.note(name, now, "also "+first)
		b.Files++
		return step.Do(func() error { return unix.Linkat(unix.AT_FDCWD, b.Top+first, unix.AT_FDCWD, path, 0) })
	}
	m, err := marksOf(now.Path)
	if err != nil {
		return err
	}
	if err := b.spend(now); err != nil {
		return err
	}
	b.note(name, now, content+m.own.String())
	if x.firsts == nil {
		x.firsts = map[inode]string{}
	}
	if now.Nlink > 1 {
		x.firsts[id] = name
	}
	return step.Do(func() error {
		if take && unix.Linkat(unix.AT_FDCWD, now.Path, unix.AT_FDCWD, path, 0) == nil {
			return nil
		}
		return errors.Join(duplicate(path, now), setExactly(path, now, m.own))
	})
}

func (b *Builder) spend(e Entry) error {
	b.count(e)
	if b.Sieve == nil {
		return nil
	}
	b.Sieve.Room -= e.Size
	if b.Sieve.Room < 0 {
		return ErrTooLarge
	}
	return nil
}

// duplicate makes an entry with the same type and content as another.
func duplicate(path string, like Entry) error {
	switch like.kind() {
	case unix.S_IFLNK:
		target, err := os.Readlink(like.Path)
		if err != nil {
			return err
		}
		return os.Symlink(target, path)
	case unix.S_IFREG:
		from, err := os.OpenFile(like.Path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer from.Close()
		to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.CopyN(to, from, like.Size)
		return errors.Join(err, to.Close())
	}
	return unix.Mknod(path, like.kind()|0o600, int(like.Rdev))
}

// setExactly changes the owner first, which would clear set-id bits and capabilities.
func setExactly(path string, like Entry, own xattrs) error {
	err := errors.Join(setOwner(path, like), own.set(path))
	if like.kind() != unix.S_IFLNK {
		err = errors.Join(err, unix.Chmod(path, like.Mode&0o7777))
	}
	return errors.Join(err, setTimes(path, like))
}

// finishExactly gives a folder of the layer its attributes, or takes it back if it says nothing new.
func (b *Builder) finishExactly(name string, now, was Entry) error {
	m, err := marksOf(now.Path)
	if err != nil {
		return err
	}
	same := now.Mode == was.Mode && now.hasRightsOf(was)
	if same {
		before, err := marksOf(was.Path)
		same = err == nil && slices.Equal(m.own, before.own)
	}
	scrubs := b.Sieve != nil && slices.ContainsFunc(b.Exact.Apart, func(path string) bool { return pattern.Within(b.Sieve.Shown(name), path) })
	needless := same && (now.Mtim == was.Mtim || IsTop(name)) || scrubs && (same || !was.Exists())
	if needless && unix.Rmdir(b.Top+name) == nil {
		return nil
	}
	if !same {
		b.note(name, now, m.own.String())
	}
	b.Bytes += block
	return setExactly(b.Top+name, now, m.own)
}
