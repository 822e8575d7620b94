package tree

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// CopyUp leaves the upper folder with all that the task saw wherever a glob matches. Until
// then, a folder that it has renamed still reads from its old place in the lower one.
func (l Layer) CopyUp(ctx context.Context, globs []string) error {
	s, err := l.open()
	defer s.close()
	if err != nil || s.lower == nil {
		return err
	}
	return copyUp(ctx, s.merged, s.upper, pattern.Compile(globs...).At(l.Path))
}

// copyUp has no upper folder at and below one that does not lie over its own lower one.
func copyUp(ctx context.Context, merged, upper *dir, at pattern.State) error {
	names, err := cmp.Or(upper, merged).names()
	for _, name := range names {
		if next := at.Step(name); err == nil && (next.Covered() || next.Open()) {
			err = cmp.Or(ctx.Err(), copyUpEntry(ctx, merged, upper, name, next))
		}
	}
	return err
}

func copyUpEntry(ctx context.Context, merged, upper *dir, name string, at pattern.State) error {
	s, err := merged.look(name)
	if errors.Is(err, ErrMounted) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err == nil && upper == nil && at.Covered() {
		err = setTime(merged.fd, name, s.Mtime) // any change makes the kernel copy it
	}
	if err != nil {
		return Failure{merged.join(name), err}
	}
	if !s.IsDir() {
		return nil
	}
	below, err := merged.descend(name)
	if err != nil {
		return Failure{merged.join(name), err}
	}
	defer below.close()
	if upper != nil {
		if own, err := upper.descend(name); err == nil {
			defer own.close()
			if showsLower(own) {
				return copyUp(ctx, below, own, at)
			}
		}
	}
	return copyUp(ctx, below, nil, at)
}

// setTime sets when an entry was modified: the folder's own for ".".
func setTime(fd int, name string, to Time) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: to.Sec, Nsec: int64(to.Nsec)}}
	return unix.UtimesNanoAt(fd, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// Mirror gives one open folder the owner, mode, attributes and time of another, as far
// as this process may.
func Mirror(from, to int) error {
	s, err := statAt(from, "")
	if err != nil {
		return err
	}
	want := &Node{}
	want.describe(s)
	if err := want.readOpen(from); err != nil {
		return err
	}
	have, err := xattrsOf(to, "")
	if err := errors.Join(err, setAttributes(to, have, want)); err != nil && !errors.Is(err, errOwner) {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(to, ""), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: want.MtimeSec, Nsec: int64(want.MtimeNsec)}}, 0)
}
