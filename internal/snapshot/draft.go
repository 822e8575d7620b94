package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/internal/sys/step"
)

var (
	errUnread = errors.New("the view could not be read whole, or a scrub was stopped while it dropped that")
	errBarred = errors.New("the disk was full, or the task was opened by an older scrub")
)

// Draft is a snapshot in the making. It is built as its view is dropped, and committed once that
// is gone and the machine is proved clean. A nil Draft makes none.
type Draft struct {
	e       *enrolment.Enrolment
	series  saved.Series
	version saved.Version
	work    *saved.Work
	leftOut []string
	err     error // why it is not saved; errUnread until Build
}

// NewDraft is for a run that is about to be closed.
func NewDraft(e *enrolment.Enrolment, name, run string, labels audit.Labels) *Draft {
	if name == "" {
		return nil
	}
	d := &Draft{e: e, series: saved.SeriesOf(saved.Snapshot, name, labels), err: errUnread}
	d.version.Run, d.version.Labels = run, audit.Labels{Repository: labels.Repository, Team: labels.Team, Trust: labels.Trust}
	return d
}

// Refuse has nothing saved. The first reason counts.
func (d *Draft) Refuse(why error) {
	if d.Wanted() || d.Built() {
		d.err = why
	}
}

// Wanted reports whether the draft waits to be built.
func (d *Draft) Wanted() bool { return d != nil && errors.Is(d.err, errUnread) }

// Built reports whether it has the view's files. Those of the upper folders are then its own too,
// so they must be deleted before Commit, and never be moved elsewhere.
func (d *Draft) Built() bool { return d != nil && d.err == nil }

// Build reads the upper folders of a view that nothing has mounted. It leaves out what the globs
// cover, scrub's own paths, and the view's mount points.
func (d *Draft) Build(ctx context.Context, p *layer.Plan, omit, own []string) {
	if !d.Wanted() {
		return
	}
	d.err = d.build(ctx, p, &strata.Exact{Omit: pattern.Compile(omit...), Apart: slices.Concat(p.MountPoints(), own), Withheld: p.Withholds})
	if d.err != nil && d.work != nil { // the rest of the scrub may need the room
		_ = d.e.Store.Remove(ctx, d.work.Path("")) // the store's sweep tries again
	}
}

func (d *Draft) build(ctx context.Context, p *layer.Plan, exact *strata.Exact) error {
	needles, err := state.ReadNeedles(p.Needles())
	if err != nil {
		return errBarred
	}
	base, err := d.claim(p)
	if err != nil {
		return err
	}
	part, top := d.work.NewPart()
	b := &strata.Builder{Top: top, Sieve: strata.NewSieve(needles, d.e.Saved().Cap()), Exact: exact}
	if err := step.Do(func() error { return os.Mkdir(top, 0o755) }); err != nil {
		return err
	}
	v := &d.version
	v.Others = p.HadOthers()
	for i, l := range p.Layers {
		name := folderOf(l)
		b.Sieve.Folders[name] = l.Path
		if err := b.Graft(ctx, name, strata.Stack{p.Upper(i)}, p.Below(l), p.Began(l.Path)); err != nil {
			return err
		}
		if _, err := os.Lstat(top + "/" + name); err == nil || p.Base[l.Path] != nil {
			v.Holds = append(v.Holds, l.Path)
		}
	}
	part.Files, part.Bytes, d.leftOut = b.Files, b.Bytes, b.Sieve.LeftOut
	v.Parts, v.Digest, v.Begun, v.Baseline = base.Parts, base.Digest, base.Begun, cmp.Or(base.Baseline, d.e.Baseline.Digest)
	if part.Bytes > 0 || len(v.Parts) == 0 {
		v.Parts = slices.Concat([]saved.Part{part}, v.Parts)
	}
	if b.Sieve.Changed() || v.Digest == "" {
		v.Digest = b.Sieve.Digest(base.Digest)
	}
	return d.flatten(ctx, p)
}

// claim finds the work in which to build, and returns the snapshot that the view stands on, or a zero one.
func (d *Draft) claim(p *layer.Plan) (base *saved.Version, err error) {
	name := d.version.Run + workSuffix
	if p.Base == nil {
		d.work, err = d.e.Saved().Begin(name, d.series)
		return &saved.Version{}, err
	}
	d.work, err = d.e.Saved().Resume(name)
	if err != nil || d.work.Base == nil {
		return nil, errors.New("the store has lost track of the snapshot that the task started from")
	}
	return d.work.Base, nil
}

// Commit gives the snapshot its name, if it is built, and says what has come of it.
func (d *Draft) Commit() *audit.Snapshot {
	if d.Built() {
		d.err = d.work.CommitAs(d.series, &d.version)
	}
	if errors.Is(d.err, errUnread) {
		if earlier := SavedBy(d.e, d.series.Name, d.version.Run, d.version.Labels); earlier != nil {
			d.err = nil
			return earlier
		}
	}
	if d.err != nil {
		return &audit.Snapshot{Name: d.series.Name, NotSaved: d.reason().Error()}
	}
	described := describe(&d.version)
	described.LeftOut = d.leftOut
	return described
}

func (d *Draft) reason() error {
	if state.IsFull(d.err) {
		return errors.New("the disk is full")
	}
	if cause, ok := errors.AsType[*fs.PathError](d.err); ok {
		return cause.Err // its path is the task's text
	}
	return d.err
}

// Err says, after Commit, why the snapshot was not saved.
func (d *Draft) Err() error {
	if d == nil || d.err == nil {
		return nil
	}
	cure := "run the task again; a snapshot of that name from before is unchanged"
	if state.IsFull(d.err) || errors.Is(d.err, errBarred) || errors.Is(d.err, strata.ErrTooLarge) || errors.Is(d.err, saved.ErrNoRoom) {
		cure = "make room with `scrub saved drop`, or raise size under [saved]; then " + cure
	}
	return fault.New(cure, "snapshot %s was not saved: %w", d.series.Name, d.reason())
}

// SavedBy returns the snapshot that a run has saved under a name, or nil. It is for
// a run whose scrub was stopped just after Commit.
func SavedBy(e *enrolment.Enrolment, name, run string, labels audit.Labels) *audit.Snapshot {
	v := e.Saved().Newest(saved.SeriesOf(saved.Snapshot, name, labels))
	if v == nil || v.Run != run {
		return nil
	}
	return describe(v)
}
