package layer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
)

// ProbeName ends that of the file which TryWriting makes, and takes back.
const ProbeName = ".scrub-isolation"

// TryWriting writes in each layer by the path that the task would use, and fails unless
// that lands in the run's own folder and not in the machine's. It returns how many it tried.
func (v *View) TryWriting() (tried int, err error) {
	for _, l := range v.Layers {
		own := l.Upper
		if l.Lower == nil {
			own = l.Merged
		}
		if err := tryWriting(l.Path, own, l.Lower); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			continue // the task will meet that too
		} else if err != nil {
			return tried, fmt.Errorf("the view of %s: %w", l.Path, err)
		}
		tried++
	}
	return tried, nil
}

func tryWriting(folder string, own, machines *os.File) error {
	var before, landed unix.Stat_t
	name := "." + strconv.Itoa(os.Getpid()) + ProbeName // commands may start at once
	probe := filepath.Join(folder, name)
	if err := unix.Stat(folder, &before); err != nil {
		return err
	}
	if err := unix.Mknod(probe, unix.S_IFREG, 0); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	inOwn := unix.Fstatat(int(own.Fd()), name, &landed, unix.AT_SYMLINK_NOFOLLOW) == nil
	leaked := machines != nil && unix.Fstatat(int(machines.Fd()), name, &landed, unix.AT_SYMLINK_NOFOLLOW) == nil
	if err := errors.Join(os.RemoveAll(probe), unix.UtimesNano(folder, []unix.Timespec{before.Atim, before.Mtim})); err != nil {
		return err
	}
	if leaked || !inOwn {
		return errors.New("a write did not land in the run's own folder")
	}
	return nil
}

// Leaks returns the mounts in a task's table through which a write would outlive it,
// though the plan does not mean it to. machine is the table outside.
func (p *Plan) Leaks(task, machine []*mounts.Mount) (points []string) {
	for _, m := range mounts.Uppermost(task) {
		shared := slices.ContainsFunc(machine, func(other *mounts.Mount) bool { return other.Major == m.Major && other.Minor == m.Minor })
		switch {
		case !mounts.Writable(m):
		case m.FSType == "overlay" && m.Source == p.source(), p.Warm.is(m):
		case slices.Contains(pattern.Names(m.Root), p.Name()): // a folder of the view's own
		case !shared && slices.Contains(strings.Fields("tmpfs ramfs proc mqueue devpts"), m.FSType):
		case slices.ContainsFunc(p.Windows, func(w Window) bool { return w.Writable && pattern.Within(w.Path, m.Mountpoint) }):
		default:
			points = append(points, m.Mountpoint)
		}
	}
	return points
}
