package strata

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// Builder makes a new layer, which shows over a base what some other layers show over it.
// It links files where it can, so it costs what those layers list.
type Builder struct {
	Top  string // of the new layer
	Base Stack
	// Sieve, if set, says that the layers are a task's upper folder, and judges what is in it.
	Sieve *Sieve
	// Whole makes a layer that needs no base, for a filesystem that takes no whiteout.
	Whole bool
	// Exact, if set, makes a layer that loses nothing. Its base may end in the machine's own folder.
	Exact *Exact

	Files, Bytes int64 // of the new layer

	ctx context.Context
}

// place is one folder, in each thing that the builder reads.
type place struct {
	name   string // from the layer's top, with a slash before each part
	own    Stack
	behind Stack // what shows where own has no entry
	base   Stack
	// moved says that behind is not base, so that every name may differ.
	moved bool
}

// Build makes the layer. With standsAlone, own lies on nothing, so what it lacks was deleted.
func (b *Builder) Build(ctx context.Context, own Stack, standsAlone bool) error {
	b.ctx = ctx
	if err := step.Do(func() error { return os.Mkdir(b.Top, 0o755) }); err != nil {
		return err
	}
	at := place{own: own, behind: b.Base, base: b.Base}
	if standsAlone {
		at.behind, at.moved = nil, true
	}
	return b.folder(at)
}

func (b *Builder) folder(at place) error {
	listed := at.own
	if at.moved {
		listed = slices.Concat(at.own, at.behind, at.base)
	}
	names, err := listed.Names()
	for i := 0; i < len(names) && err == nil; i++ {
		err = errors.Join(b.ctx.Err(), b.entry(at, names[i]))
	}
	return err
}

func (b *Builder) entry(at place, name string) error {
	if b.omits(at.name + "/" + name) {
		return nil
	}
	now, errOwn := at.own.Look(name)
	was, errBase := at.base.Look(name)
	behind, errBehind := was, error(nil)
	if at.moved {
		behind, errBehind = at.behind.Look(name)
	}
	next := place{name: at.name + "/" + name, own: now.Inside, behind: behind.Inside, base: was.Inside, moved: at.moved}
	if err := errors.Join(errOwn, errBase, errBehind); err != nil {
		return err
	}
	switch {
	case now.Mode == 0 && b.Exact.isApart(behind):
		return b.Whiteout(next.name, was)
	case now.Mode == 0:
		return b.put(next, behind, was)
	case b.Sieve != nil && now.Exists() && !now.is(was):
		return b.sift(at, next, now, behind, was)
	case now.opaque:
		next.behind, next.moved = nil, true
	}
	return b.put(next, now, was)
}

// put gives the layer an entry as it is.
func (b *Builder) put(at place, now, was Entry) error {
	switch {
	case !now.Exists():
		return b.Whiteout(at.name, was)
	case now.IsFolder():
		return b.putFolder(at, now, was)
	case now.is(was) && !b.Whole:
		return nil
	case b.Exact != nil:
		return b.putExactly(at.name, now, was, "from "+b.origin(now), false)
	case !now.is(was):
		b.note(at.name, now, "from "+b.origin(now))
	}
	b.count(now)
	return Link(b.Top+at.name, now)
}

// Link falls back on a copy, since a file can have only so many names.
func Link(path string, from Entry) error {
	err := step.Do(func() error { return unix.Linkat(unix.AT_FDCWD, from.Path, unix.AT_FDCWD, path, 0) })
	if err != nil && from.IsFile() {
		return copyFile(path, from.Path, from)
	}
	return err
}

// Whiteout hides what the base has at a name.
func (b *Builder) Whiteout(name string, was Entry) error {
	if !was.Exists() {
		return nil
	}
	b.note(name, Entry{}, "deleted")
	if b.Whole {
		return nil
	}
	return step.Do(func() error { return unix.Mknod(b.Top+name, unix.S_IFCHR, 0) })
}

// putFolder takes back a folder that would say nothing new.
func (b *Builder) putFolder(at place, now, was Entry) error {
	path := b.Top + at.name
	if err := step.Do(func() error { return os.Mkdir(path, 0o700) }); err != nil {
		return err
	}
	if err := b.folder(at); err != nil {
		return err
	}
	if b.Exact != nil {
		return b.finishExactly(at.name, now, was)
	}
	same := now.hasRightsOf(was)
	if needless := same && !b.Whole || !was.Exists() && IsTop(at.name); needless && unix.Rmdir(path) == nil {
		return nil
	}
	if !same {
		b.note(at.name, now, "")
	}
	b.Bytes += block
	return SetAttributes(path, now)
}

const block = 4096

func (b *Builder) count(e Entry) {
	b.Files++
	b.Bytes += max(e.Blocks*512, (e.Size+block-1)/block*block)
}

// note adds a change to the digest, which a merge leaves as it is.
func (b *Builder) note(name string, e Entry, content string) {
	if b.Exact == nil {
		e.Mode &^= setID
	}
	if b.Sieve != nil {
		b.Sieve.lines[name] = fmt.Sprintf("%o %d:%d %q", e.Mode, e.Uid, e.Gid, content)
	}
}

// origin names a saved file by its place in the base.
func (b *Builder) origin(e Entry) string {
	for _, folder := range b.Base {
		if name, ok := strings.CutPrefix(e.Path, folder+"/"); ok {
			return name
		}
	}
	return ""
}

// copyFile makes a file with the content of another, and an entry's attributes.
func copyFile(path, content string, like Entry) error {
	from, err := os.OpenFile(content, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	return WriteFile(path, from, like)
}

// WriteFile is copyFile for content that is being read.
func WriteFile(path string, from io.Reader, like Entry) error {
	return step.Do(func() error {
		to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(to, from)
		return errors.Join(err, to.Close(), SetAttributes(path, like))
	})
}

// SetAttributes is for a path that only scrub can reach.
func SetAttributes(path string, like Entry) error {
	err := setOwner(path, like)
	if like.kind() != unix.S_IFLNK {
		err = errors.Join(err, unix.Chmod(path, like.Mode&0o7777&^setID))
	}
	return errors.Join(err, setTimes(path, like))
}

func setTimes(path string, like Entry) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{like.Atim, like.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func setOwner(path string, like Entry) error {
	err := os.Lchown(path, int(like.Uid), int(like.Gid))
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) { // it stays scrub's user's, who is then the task's
		return nil
	}
	return err
}
