package overlay

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// lasting is what outlives a fresh task, by real names.
type lasting struct {
	kept   []string // globs
	caches []string // folders
}

func lastingOf(e *enrolment.Enrolment, now *scope.Scope) (l lasting) {
	for _, keep := range e.Policy.Keep {
		if keep.Path != "" {
			l.kept = append(l.kept, now.RealGlobs(keep.Path)...)
		}
	}
	for _, cache := range e.Policy.Cache {
		l.caches = append(l.caches, now.Real(cache.Path))
	}
	return l
}

func (l lasting) cacheGlobs() (globs []string) {
	for _, folder := range l.caches {
		globs = append(globs, pattern.Quote(folder))
	}
	return globs
}

// ownPaths returns the policies and state folders of all enrolments.
func ownPaths(e *enrolment.Enrolment) []string {
	facts, _ := e.Facts(nil, nil) // the mounts are not needed
	return facts.Own
}

// draft says what kind of view to make.
type draft struct {
	readOnly []string
	keeps    bool // the task's changes to kept paths outlive it
	daemon   bool // it may use the policy's container daemon
	disk     int64
}

func coversSystem() bool {
	visible, _ := mounts.Visible() // without them it cannot
	return os.Geteuid() == 0 && !layer.InUserNamespace() && layer.TakesOverlay(mounts.Of(visible, "/"))
}

// WhyNoSystemView says why tasks can have no view of the whole system here, or returns "".
func WhyNoSystemView(s enrolment.Setup) string {
	visible, _ := mounts.Visible() // without them there is none
	disk := mounts.Of(visible, s.StateDir())
	_, noNamespaces := namespace.Attributes(unix.CLONE_NEWNS|unix.CLONE_NEWPID, true)
	switch {
	case os.Geteuid() != 0 || layer.InUserNamespace():
		return "scrub is not the machine's real root"
	case noNamespaces != nil:
		return "scrub lacks CAP_SYS_ADMIN"
	case !coversSystem() || !layer.KernelHasViews():
		return "that takes Linux 5.12 with overlayfs, and a writable root filesystem of a usual kind"
	case !layer.TakesOverlay(disk) || disk.FSType == "overlay":
		return "its state folder's filesystem cannot hold layers"
	case s.DaemonSocket() != "" && !canProxy(s.DaemonSocket()):
		return "the container daemon is not root's"
	}
	return ""
}

// makeView creates the folders of a new view.
func makeView(ctx context.Context, e *enrolment.Enrolment, d draft) (*layer.Plan, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	own := ownPaths(e)
	visible = slices.DeleteFunc(visible, func(m *mounts.Mount) bool { // other views are pinned there
		return slices.ContainsFunc(own, func(folder string) bool {
			return pattern.Within(filepath.Join(folder, state.ViewsFolder), m.Mountpoint)
		})
	})
	lasts := lastingOf(e, now)
	plan := layer.Draw(layer.Facts{
		System: !e.Policy.Task.RootsOnly && !e.FilesOnly && coversSystem(),
		Roots:  e.PresentRoots(), Lasting: slices.Concat(lasts.kept, lasts.cacheGlobs()), ReadOnly: d.readOnly, Unrecorded: e.Policy.SystemState,
		Mounts: visible, Kept: e.KeptMounts(),
		IsFolder: func(path string) bool {
			info, err := os.Lstat(path)
			return err == nil && info.IsDir() && enrolment.Resolved(path) == path
		},
		Readable: func(folder string) bool { return unix.Access(folder, unix.R_OK) == nil },
		Exists: func(path string) bool {
			info, err := os.Lstat(path)
			return err == nil && info.Mode().Type() != os.ModeSymlink
		},
	})
	if _, err := os.Lstat(e.DaemonSocket()); d.daemon && err == nil { // one that is not there now is out of the task's reach
		plan.Daemon = e.DaemonSocket()
	}
	plan.Disk, plan.Free = d.disk, e.Store.Free().Bytes
	var kept layer.Kept
	if d.keeps {
		kept = layer.Kept{Globs: lasts.kept, Paths: keptPaths(ctx, e, lasts.kept), Apart: slices.Concat(lasts.caches, own)}
	}
	if err := plan.Make(e.Store.Path(state.ViewsFolder), e.User, kept); err != nil {
		err = errors.Join(err, e.Store.Remove(ctx, plan.Folder))
		return nil, fault.New("make room in "+e.StateDir()+", or run without --fresh", "cannot make the task's view: %w", err)
	}
	return plan, nil
}

// keptPaths returns the uppermost paths that the globs match now.
func keptPaths(ctx context.Context, e *enrolment.Enrolment, globs []string) []string {
	own := ownPaths(e)
	return slices.DeleteFunc(enrolment.Matching(ctx, e.PresentRoots(), globs), func(path string) bool {
		return slices.ContainsFunc(own, func(folder string) bool { return pattern.Within(folder, path) })
	})
}
