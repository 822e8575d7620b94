package warm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// builder makes a new layer, which shows over a base what some other layers show over it.
// It links files rather than copying them, so it costs what those layers list.
type builder struct {
	ctx  context.Context
	top  string // of the new layer
	base stack
	// sieve, if set, says that the layers are a task's upper folder, and judges what is in it.
	sieve *sieve
	// whole makes a layer that needs no base, for a filesystem that takes no whiteout.
	whole bool

	files, bytes int64
	changed      bool
}

// place is one folder, in each thing that the builder reads.
type place struct {
	name   string // from the layer's top, with a slash before each part
	own    stack
	behind stack // what shows where own has no entry
	base   stack
	// moved says that behind is not base, so that every name may differ.
	moved bool
}

func (b *builder) build(own stack, standsAlone bool) error {
	if err := step.Do(func() error { return os.Mkdir(b.top, 0o755) }); err != nil {
		return err
	}
	at := place{own: own, behind: b.base, base: b.base}
	if standsAlone {
		at.behind, at.moved = nil, true
	}
	return b.folder(at)
}

func (b *builder) folder(at place) error {
	listed := at.own
	if at.moved {
		listed = slices.Concat(at.own, at.behind, at.base)
	}
	names, err := listed.names()
	for i := 0; i < len(names) && err == nil; i++ {
		err = errors.Join(b.ctx.Err(), b.entry(at, names[i]))
	}
	return err
}

func (b *builder) entry(at place, name string) error {
	now, errOwn := at.own.look(name)
	was, errBase := at.base.look(name)
	behind, errBehind := was, error(nil)
	if at.moved {
		behind, errBehind = at.behind.look(name)
	}
	next := place{name: at.name + "/" + name, own: now.inside, behind: behind.inside, base: was.inside, moved: at.moved}
	if err := errors.Join(errOwn, errBase, errBehind); err != nil {
		return err
	}
	switch {
	case now.Mode == 0:
		return b.put(next, behind, was)
	case b.sieve != nil && now.exists() && !now.is(was):
		return b.sift(at, next, now, behind, was)
	case now.opaque:
		next.behind, next.moved = nil, true
	}
	return b.put(next, now, was)
}

// put gives the layer an entry as it is.
func (b *builder) put(at place, now, was entry) error {
	switch {
	case !now.exists():
		return b.whiteout(at.name, was)
	case now.isFolder():
		return b.putFolder(at, now, was)
	case now.is(was) && !b.whole:
		return nil
	case !now.is(was):
		b.note(at.name, now, "from "+b.sieve.origin(now))
	}
	b.count(now)
	return link(b.top+at.name, now)
}

// link falls back on a copy, since a file can have only so many names.
func link(path string, from entry) error {
	err := step.Do(func() error { return unix.Linkat(unix.AT_FDCWD, from.path, unix.AT_FDCWD, path, 0) })
	if err != nil && from.isFile() {
		return copyFile(path, from.path, from)
	}
	return err
}

func (b *builder) whiteout(name string, was entry) error {
	if !was.exists() {
		return nil
	}
	b.note(name, entry{}, "deleted")
	if b.whole {
		return nil
	}
	return step.Do(func() error { return unix.Mknod(b.top+name, unix.S_IFCHR, 0) })
}

// putFolder takes back a folder that would say nothing new.
func (b *builder) putFolder(at place, now, was entry) error {
	path := b.top + at.name
	if err := step.Do(func() error { return os.Mkdir(path, 0o700) }); err != nil {
		return err
	}
	if err := b.folder(at); err != nil {
		return err
	}
	same := now.hasRightsOf(was)
	if needless := same && !b.whole || !was.exists() && isTop(at.name); needless && unix.Rmdir(path) == nil {
		return nil
	}
	if !same {
		b.note(at.name, now, "")
	}
	b.bytes += block
	return setAttributes(path, now)
}

const block = 4096

func (b *builder) count(e entry) {
	b.files++
	b.bytes += max(e.Blocks*512, (e.Size+block-1)/block*block)
}

func (b *builder) note(name string, e entry, content string) {
	b.changed = true
	b.sieve.note(name, e, content)
}

// copyFile makes a file with the content of another, and an entry's attributes.
func copyFile(path, content string, like entry) error {
	from, err := os.OpenFile(content, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	return writeFile(path, from, like)
}

func writeFile(path string, from io.Reader, like entry) error {
	return step.Do(func() error {
		to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(to, from)
		return errors.Join(err, to.Close(), setAttributes(path, like))
	})
}

// setAttributes is for a path that only scrub can reach.
func setAttributes(path string, like entry) error {
	err := os.Lchown(path, int(like.Uid), int(like.Gid))
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) { // it stays scrub's user's, who is then the task's
		err = nil
	}
	if like.kind() != unix.S_IFLNK {
		err = errors.Join(err, unix.Chmod(path, like.Mode&0o7777&^setID))
	}
	return errors.Join(err, setTimes(path, like))
}

func setTimes(path string, like entry) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{like.Atim, like.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}
