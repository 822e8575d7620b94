package system

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Left is what tasks have left changed in the system, for the length of one command.
type Left struct {
	e        *enrolment.Enrolment
	sketch   state.Sketch
	edited   bool // it is not as it is stored
	outdated bool // the system's sketch is no longer how the system is

	// Blind are the places that could not be compared.
	Blind []tree.Failure
	// Services are the places that were left out as the data of running services.
	Services []string
}

// Load reads what is on record.
func Load(e *enrolment.Enrolment) *Left {
	l := &Left{e: e}
	switch stored, err := e.Store.LoadSketch(state.LeftSketch); {
	case err == nil:
		l.sketch = *stored
	case !errors.Is(err, fs.ErrNotExist):
		l.sketch.Lost = err.Error()
	}
	return l
}

// Lost says why what tasks have done to the system is not known, or returns "".
func (l *Left) Lost() string { return l.sketch.Lost }

// Gather adds how the system differs from its sketch, less what is the system's own doing. If
// settled is set no task can be running, and it waits for an upgrade that is under way.
func (l *Left) Gather(ctx context.Context, settled, full bool) error {
	sketch, err := l.e.Store.LoadSketch(state.SystemSketch)
	if err != nil {
		l.sketch.Lost, l.edited = "there is no record of how they were: "+err.Error(), true
		return nil //nolint:nilerr // it is a gap
	}
	if settled {
		AwaitUpgrade(ctx, sketch.At)
	}
	walk, err := walkOf(l.e, sketch)
	if err != nil {
		return err
	}
	mounted := tree.Paths(walk.Roots)
	walk.Keep = append(walk.Keep, l.sketch.Keep...)
	walk.Skip = append(walk.Skip, tree.Paths(rootsOf(sketch.Parts))...)
	walk.Roots = slices.DeleteFunc(rootsOf(sketch.Parts), func(root tree.Root) bool {
		return !slices.Contains(mounted, root.Path) || root.Restamped && discover.Volatile(root)
	})
	walk.Skip = slices.DeleteFunc(walk.Skip, func(skip string) bool { return slices.Contains(tree.Paths(walk.Roots), skip) })
	changes, err := l.compare(ctx, walk, full)
	if err != nil {
		return err
	}
	l.Services = sketch.Services
	l.outdated = len(changes) > 0 || slices.ContainsFunc(rootsOf(sketch.Parts), func(root tree.Root) bool { return root.Restamped })
	theirs, known := newJudge(ctx, l.e, sketch, changes), l.index()
	for i := range changes {
		if c := &changes[i]; !known.covers(c.Path) && !theirs.made(c) && !theirs.ordinary(c) {
			l.sketch.Parts, l.edited = append(l.sketch.Parts, before(c)), true
		}
	}
	return nil
}

func (l *Left) compare(ctx context.Context, walk *tree.Scope, full bool) ([]tree.Change, error) {
	diff, err := tree.Compare(ctx, walk, tree.Comparison{Full: full})
	if err != nil {
		return nil, err
	}
	for _, place := range diff.Blind {
		named := slices.ContainsFunc(l.Blind, func(f tree.Failure) bool { return f.Path == place.Path })
		if !named && !errors.Is(place.Err, tree.ErrMounted) && !errors.Is(place.Err, fs.ErrNotExist) {
			l.Blind = append(l.Blind, place)
		}
	}
	return slices.DeleteFunc(diff.Changes, func(c tree.Change) bool { return slices.Contains(diff.Carriers, c.Path) }), nil
}

// before returns how a path was. Of a folder that is still there, that is only its attributes.
func before(c *tree.Change) state.SketchPart {
	part := state.SketchPart{Path: c.Path}
	if c.Added() {
		return part
	}
	part.Node = new(*c.Want)
	if c.Seen.IsDir() {
		part.Node.SetChildren(nil)
	}
	if c.Why == tree.StampDiffers {
		part.Seen = tree.Stamp{Ino: c.Seen.Ino, Ctime: c.Seen.Ctime}
	}
	return part
}

// paths says of each path on record whether all below it goes with it.
type paths map[string]bool

func (l *Left) index() paths {
	known := paths{}
	for _, part := range l.sketch.Parts {
		known[part.Path] = part.Node == nil || len(part.Node.Children()) > 0
	}
	return known
}

func (p paths) covers(abs string) bool {
	_, covered := p[abs]
	for !covered && abs != "/" {
		abs = path.Dir(abs)
		covered = p[abs]
	}
	return covered
}

// Changes returns what is still not as it was, in order of path, and forgets the rest.
func (l *Left) Changes(ctx context.Context) ([]tree.Change, error) {
	if len(l.sketch.Parts) == 0 {
		return nil, nil
	}
	walk, err := walkOf(l.e, &state.Sketch{})
	if err != nil {
		return nil, err
	}
	walk.Roots, walk.Skip = rootsOf(l.sketch.Parts), nil
	changes, err := l.compare(ctx, walk, true)
	if err != nil {
		return nil, err
	}
	changes = slices.DeleteFunc(changes, func(c tree.Change) bool { return c.Added() && c.Path != c.Root.Path })
	open := map[string]bool{}
	for _, c := range changes {
		open[c.Root.Path] = true
	}
	for i, part := range l.sketch.Parts {
		if open[part.Path] {
			continue
		}
		now, err := tree.Look(part.Path)
		if err == nil && part.Seen == (tree.Stamp{Ino: now.Ino, Ctime: now.Ctime}) { // nobody has touched it since
			changes = append(changes, tree.Change{Root: &walk.Roots[i], Path: part.Path, Want: part.Node, Seen: now, Why: tree.StampDiffers})
			open[part.Path] = true
		}
		open[part.Path] = open[part.Path] || slices.ContainsFunc(l.Blind, func(f tree.Failure) bool { return within(f.Path, part.Path) })
	}
	l.drop(func(abs string) bool { return !open[abs] })
	slices.SortFunc(changes, func(a, b tree.Change) int { return strings.Compare(a.Path, b.Path) })
	return changes, nil
}

func (l *Left) drop(gone func(abs string) bool) {
	count := len(l.sketch.Parts)
	l.sketch.Parts = slices.DeleteFunc(l.sketch.Parts, func(part state.SketchPart) bool { return gone(part.Path) })
	l.edited = l.edited || len(l.sketch.Parts) != count
}

// Accept forgets some of the Changes.
func (l *Left) Accept(changes []*tree.Change) {
	whole := map[string]bool{}
	for _, c := range changes {
		whole[c.Path] = true
		if c.Path != c.Root.Path {
			c.Root.Forget(c.Path)
			l.edited = true
		}
	}
	l.drop(func(abs string) bool { return whole[abs] })
}

// Replace makes the record no more than these paths. It is for whole_system, where the baseline says how each was.
func (l *Left) Replace(remaining []string) {
	l.drop(func(string) bool { return true })
	l.edited, l.outdated = l.edited || l.sketch.Lost != "", true
	l.sketch.Lost = ""
	for _, abs := range remaining {
		l.sketch.Parts, l.edited = append(l.sketch.Parts, state.SketchPart{Path: path.Clean(abs)}), true
	}
}

// Touches returns a function that reports whether a path is on record, lies in one that is, or holds one.
func (l *Left) Touches() func(abs string) bool {
	known := l.index()
	for _, part := range l.sketch.Parts {
		for above := part.Path; above != "/"; {
			above = path.Dir(above)
			if _, onRecord := known[above]; !onRecord {
				known[above] = false
			}
		}
	}
	return func(abs string) bool { return l.sketch.Lost != "" || known.covers(abs) }
}

// Close is Save after a scrub, which ends the task that SpareOutput was called for.
func (l *Left) Close(ctx context.Context, renew bool) error {
	l.edited = l.edited || len(l.sketch.Keep) > 0
	l.sketch.Keep = nil
	l.outdated = l.outdated || len(l.e.Options.Outputs) > 0 // a new sketch leaves them out
	return l.Save(ctx, renew)
}

// Save stores the record. With renew, what has been gathered is not gathered again.
func (l *Left) Save(ctx context.Context, renew bool) error {
	if l.edited {
		if err := save(l.e, state.LeftSketch, &l.sketch); err != nil {
			return err
		}
		l.edited = false
	}
	if renew && l.outdated {
		_ = Renew(ctx, l.e) // against the old sketch, only more counts as a task's
	}
	return nil
}
