package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
)

const recordBoot = "if it belongs there, run `scrub baseline boot` before the boot's first task, or keep it in the policy"

// Undo detaches the mount, after any others of the task's that cover it.
func (s Surface) Undo(ctx context.Context, change surface.Change) error {
	if strings.HasPrefix(change.Item().ID, contentPrefix) {
		return fault.New("unmount it, or keep the mount in the policy; if the change is meant, "+s.Acceptance(), "it is the admin's mount, in which scrub alters nothing")
	}
	all, err := s.read()
	for tries := len(all); err == nil; tries-- {
		i := slices.IndexFunc(all, func(m mount) bool { return m.Item.ID == change.Item().ID && m.foreign() })
		if i < 0 {
			return nil
		}
		if tries == 0 {
			return fault.New("stop whatever mounts it", "it is mounted again as fast as it is detached")
		}
		// Outermost first: see detach. The last of a stack is its top.
		top := all[i]
		for _, m := range all {
			if m.foreign() && pattern.Within(m.Mountpoint, top.Mountpoint) {
				top = m
			}
		}
		if err := errors.Join(ctx.Err(), s.mayDetach(top, all)); err != nil {
			return err
		}
		if err := detach(ctx, top); err != nil {
			return err
		}
		all, err = s.read()
	}
	return err
}

func (s Surface) mayDetach(m mount, all []mount) error {
	switch {
	case !s.familiar():
		return fault.New(recordBoot, "the mounts of this boot and namespace are not recorded, so %s may not be the task's", m.Mountpoint)
	case s.RootOf(m.Mountpoint) == "" || m.Mountpoint == "/":
		return fault.New("unmount it, or "+recordBoot, "%s is above a root, where scrub detaches nothing", m.Mountpoint)
	case s.Policy != nil && s.RootAmong(m.Mountpoint, s.Policy.Guard):
		return fault.New("unmount it, or "+recordBoot, "%s is in a guarded folder, where scrub alters nothing", m.Mountpoint)
	case slices.ContainsFunc(all, func(other mount) bool { return other.Parent == m.Info.ID && !other.foreign() }):
		return fault.New("unmount it, or "+recordBoot, "%s carries a mount that must stay", m.Mountpoint)
	}
	for _, was := range s.Baseline["mount"] {
		if strings.HasPrefix(was.ID, pointID(m.Mountpoint)+" #") && !slices.ContainsFunc(all, func(now mount) bool { return now.Item.ID == was.ID }) {
			return fault.New("mount the recorded filesystem again, or run `scrub baseline update`", "%s has replaced a recorded mount", m.Mountpoint)
		}
	}
	return nil
}

// detach unmounts the top mount at a point and all below it, following no link.
func detach(ctx context.Context, m mount) error {
	parent, err := ask.OpenFolder(filepath.Dir(m.Mountpoint))
	if err != nil {
		return fmt.Errorf("reach %s: %w", m.Mountpoint, err)
	}
	defer unix.Close(parent)
	name := filepath.Base(m.Mountpoint)
	// After `mount --rbind / here`, unmounting what is below would propagate to
	// the originals, and take /proc and /dev from the machine.
	point, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Mount("", ask.HandlePath(point), "", unix.MS_REC|unix.MS_SLAVE, "")
		unix.Close(point)
	}
	if err == nil {
		err = unix.Unmount(ask.HandlePath(parent)+"/"+name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if owner, fuse := fuseOwner(m.Info); err != nil && fuse && int(owner) == os.Geteuid() {
		for _, helper := range []string{"fusermount3", "fusermount"} {
			if _, failed := ask.Run(ctx, nil, nil, helper, "-uz", "--", m.Mountpoint); failed == nil {
				return nil
			}
		}
	}
	if err != nil {
		return fault.New("unmount it by hand, or run scrub as root with CAP_SYS_ADMIN", "detach %s: %w", m.Mountpoint, err)
	}
	return nil
}
