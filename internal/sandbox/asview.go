package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// readMachine does what needs the machine's own files, before the view takes their place.
func (t *confineTerms) readMachine(plan *layer.Plan) (err error) {
	t.NoSetID = t.Unconfined && plan.FromOthers
	if t.NoSetID {
		t.notes = append(t.notes, "the snapshot was made with --as, so sudo and other set-id programs do not work in it; use --as root")
	}
	if plan.OfSystem() && (t.As != "" || hasLoader()) {
		t.machine, err = copyMachine()
	}
	switch {
	case err != nil:
		return err
	case plan.Reader == nil && t.As != "" && !t.Renamed:
		return fault.New("keep the system and the roots on a disk or a volume, and begin another task",
			"this view cannot keep the machine's secrets from %s: it lies on an overlay, or an older scrub has made it", t.As)
	case plan.Reader == nil:
		return nil
	}
	// The view shows nobody what lies in a closed folder, so there is nothing to hide or to watch.
	screened := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil && !plan.Reader.Reaches(path)
	}
	for _, paths := range []*[]string{&t.MustHide, &t.Limits.Hide, &t.Tripwires} {
		*paths = slices.DeleteFunc(*paths, screened)
	}
	targets, _ := realPaths(slices.Concat(t.Hidden, t.Limits.Hide, t.MustHide)) // root can point a link elsewhere; resolve reports errors
	t.Hidden = append(t.Hidden, targets...)
	if t.As == "" {
		return nil
	}
	return plan.MarkOthers()
}

// openView lets a command with an account of its own write in all of its task's layers, and nowhere else.
func (t *confineTerms) openView(plan *layer.Plan) error {
	if plan.Reader == nil {
		return nil
	}
	if t.Joined {
		t.pinned = waysTo(plan.MountPoints(), t.Writable)
	}
	if t.As == "" {
		t.noteForeign(plan)
		return nil
	}
	t.Writable = append(t.Writable, plan.Own()...)
	return plan.Reader.Rest(plan.Own())
}

// noteForeign is for a command of the task user's, which can write in only a part of a view of the system.
func (t *confineTerms) noteForeign(plan *layer.Plan) {
	if t.Joined && t.System {
		own := plan.Own()
		t.Foreign = slices.DeleteFunc(plan.MountPoints(), func(path string) bool { return slices.Contains(own, path) })
	}
}

// grantViewsSockets lets a command connect to the servers that the task's other accounts have at and below
// a path. A grant holds for the mounts below its folder too, so it goes around the Foreign ones, in
// which the machine's sockets are live. It follows no link, which a running command may have just made.
func (t *confineTerms) grantViewsSockets(ruleset int, path string) error {
	if slices.Contains(t.Foreign, path) || slices.Contains(t.Writable, path) {
		return nil
	}
	if slices.ContainsFunc(t.Foreign, func(point string) bool { return pattern.Within(path, point) }) {
		return t.grantSocketsInside(ruleset, path)
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil // what cannot be reached needs no grant
	}
	defer unix.Close(fd)
	return ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: ll.AccessFSResolveUnix, ParentFd: fd}, 0)
}

func (t *confineTerms) grantSocketsInside(ruleset int, folder string) error {
	entries, _ := os.ReadDir(folder) // what cannot be listed gets no grant
	for _, entry := range entries {
		if !entry.IsDir() && entry.Type() != fs.ModeSocket {
			continue
		}
		err := t.grantViewsSockets(ruleset, filepath.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
	}
	return nil
}

// waysTo returns some folders, and all that lie above those or above a mount point, but no mount point.
func waysTo(points, folders []string) (all []string) {
	for _, path := range slices.Concat(points, folders) {
		for ; path != "/"; path = filepath.Dir(path) {
			if !slices.Contains(points, path) {
				all = append(all, path)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// pinFolders makes mount points, which cannot be renamed, of those that the command could move.
// So no command can slip a mount of the machine's past the next one's screen, or replace a folder that
// this is given. The copies of the writable folders come on top, so renames do not meet these mounts.
func (t *confineTerms) pinFolders(plan map[string]exposure) error {
	for _, path := range t.pinned {
		_, mounted := plan[path]
		if _, outer := enclosing(plan, path); mounted || outer != seenWritable {
			continue
		}
		err := namespace.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, "")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// followLinks, with false, has the kernel refuse every link but those of /proc. A command that is
// running can then swap none into a path that this init has resolved, and is about to copy or mount.
func (t *confineTerms) followLinks(follow bool) error {
	if !t.Joined || t.Unconfined || t.View == "" {
		return nil
	}
	on := unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NOSYMFOLLOW}
	if follow {
		return namespace.SetFlags("/", unix.AT_RECURSIVE, on)
	}
	return errors.Join(namespace.SetFlags("/", unix.AT_RECURSIVE, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSYMFOLLOW}), namespace.SetFlags("/proc", 0, on))
}
