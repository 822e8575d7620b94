package overlay

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/watch"
)

// Watch has a watcher follow the upper folders, which start empty however large the roots are.
func (v *view) Watch(o *watch.Options, confined bool) {
	plan, ignored := v.plan, o.Skip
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
		return ignored(path) || strings.HasSuffix(path, layer.ProbeName)
	}
	if confined { // fanotify would show the programs of the tasks beside it
		o.Backend = watch.Fsnotify
	}
	points := plan.MountPoints()
	o.Rewrite = func(e watch.Event) (watch.Event, bool) {
		upper := e.Path
		var in *layer.Layer
		e.Path, in = inView(upper)
		e.From, _ = inView(e.From)
		if in == nil || e.Op == watch.Gap || e.Op == watch.Exec {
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
