package task

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/watch"
)

const lesserView = "in a user namespace the view is a lesser one: renaming a recorded folder fails with EXDEV, and a write parts a file from its hard links"

// viewWarnings says how a view on this machine falls short of the usual.
func viewWarnings(e *enrolment.Enrolment, confined bool) (warnings []string) {
	if layer.InUserNamespace() || os.Geteuid() != 0 {
		warnings = append(warnings, lesserView)
	}
	if !confined && (e.User.UID == 0 || len(e.Baseline.Privileges) > 0) {
		warnings = append(warnings, "this task can be root, and a hostile root can leave its view")
	}
	return warnings
}

// makeView gives the run a view of its own.
func (r *run) makeView() error {
	plan, err := r.e.MakeView(r.Inputs)
	if err != nil {
		return err
	}
	return r.useView(plan)
}

// useView claims a view until r.release.
func (r *run) useView(plan *layer.Plan) (err error) {
	r.plan, r.ledger, r.output = plan, r.ledger.In(plan.Name()), plan.Output
	if r.implicitDir && !plan.Shows(r.Dir) {
		r.Dir = r.workspace()
	}
	release, err := layer.Use(plan.Folder)
	if err == nil {
		r.release = release
	}
	return err
}

// outputFolder returns where this process finds $SCRUB_OUTPUT.
func (r *run) outputFolder() string {
	if r.plan != nil {
		return r.plan.OutputFolder()
	}
	return r.output
}

// noteIsolation records what a fresh command's supervisor saw.
func (r *run) noteIsolation() error {
	if r.plan == nil {
		return nil
	}
	var rows []audit.Row
	if len(r.seen.Tables) > 0 || r.receipt.CutOff != notStarted {
		rows = proof.Isolation(r.plan, r.seen.Testimony, r.Confine || r.receipt.CutOff == notStarted)
	}
	return r.ledger.Witnessed(rows, r.seen.Objects, !r.joined)
}

// watchLayers has a watcher follow the upper folders, which start empty however large the roots are.
func (r *run) watchLayers(o *watch.Options) {
	plan, ignored := r.plan, o.Skip
	o.Roots = nil
	for i := range plan.Layers {
		o.Roots = append(o.Roots, plan.Upper(i))
	}
	uppers := o.Roots
	inView := func(path string) (string, *layer.Layer) {
		for i, upper := range uppers {
			if pattern.Within(upper, path) {
				return cmp.Or(strings.TrimSuffix(plan.Layers[i].Path, "/")+path[len(upper):], "/"), &plan.Layers[i]
			}
		}
		return path, nil
	}
	o.Skip = func(path string) bool {
		path, _ = inView(path)
		return ignored(path) || strings.HasSuffix(path, "/"+layer.ProbeName)
	}
	if r.Confine { // fanotify would show the programs of the tasks beside it
		o.Backend = watch.Fsnotify
	}
	points := plan.MountPoints()
	o.Rewrite = func(e watch.Event) (watch.Event, bool) {
		upper := e.Path
		var in *layer.Layer
		e.Path, in = inView(upper)
		if e.From, _ = inView(e.From); in == nil || e.Op == watch.Gap || e.Op == watch.Exec {
			return e, true
		}
		if slices.ContainsFunc(points, func(point string) bool { return pattern.Within(e.Path, point) }) {
			return e, false // scrub's own making of the view
		}
		return inLayer(e, upper, in.Empty)
	}
}

// inLayer turns what overlayfs has done in an upper folder into what the task has done.
func inLayer(e watch.Event, upper string, empty bool) (_ watch.Event, happened bool) {
	var now, below unix.Stat_t
	recorded := !empty && unix.Lstat(e.Path, &below) == nil
	whiteout := unix.Lstat(upper, &now) == nil && now.Mode&unix.S_IFMT == unix.S_IFCHR && now.Rdev == 0
	switch {
	case !recorded:
	case e.Op == watch.Create && whiteout:
		e.Op = watch.Delete
	case below.Mode&unix.S_IFMT == unix.S_IFDIR: // it is copied up for what happens in it
		return e, e.Op != watch.Create && e.Op != watch.Chmod
	case e.Op == watch.Create:
		e.Op = watch.Write
	}
	return e, true
}

// stepAside lets other commands take the lock while this one runs, until comeBack.
func (r *run) stepAside() (comeBack func(context.Context) error) {
	if !r.joined && (!r.Fresh || !r.Confine) {
		return func(context.Context) error { return nil }
	}
	r.e.Store.Unlock()
	return r.e.AwaitLock
}
