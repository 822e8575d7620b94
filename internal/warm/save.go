package warm

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/internal/sys/proc"
)

// mostLayers is far more than tidying leaves, and fewer than the options of a mount have room for.
const mostLayers = 128

var (
	errUnchanged = errors.New("nothing in them has changed")
	errLost      = errors.New("scrub could not follow them to the task's end: it was stopped, or the disk or the store was full")
	errUntidy    = errors.New("the store has too many layers, since it could not be tidied")
)

// Save makes the folders, as the task has left them, the newest version for its labels, and
// says what came of it. It reads only what has changed. The caller has withdrawn them.
func (c *Copy) Save(ctx context.Context) *audit.Warm {
	outcome := c.Describe()
	v, err := c.save(ctx, outcome)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err // its path is the task's text
	}
	switch {
	case state.IsFull(err):
		outcome.NotSaved = "the disk is full"
	case err != nil:
		outcome.NotSaved = err.Error()
	default:
		outcome.Saved, outcome.SavedDigest = v.Revision, v.Digest
	}
	return outcome
}

func (c *Copy) save(ctx context.Context, outcome *audit.Warm) (*saved.Version, error) {
	if v := c.e.Saved().Newest(saved.SeriesOf(saved.Warm, "", c.Labels)); v != nil && v.Run == c.run && c.Boot == proc.Boot() {
		return v, nil // by a scrub that was stopped
	}
	if !c.Checked() {
		return nil, errUnchecked
	}
	part, top := c.work.NewPart()
	b, err := c.newBuilder(top)
	if err != nil {
		return nil, err
	}
	err = b.Build(ctx, strata.Stack{c.Overlay.Upper}, c.Copied)
	if err == nil {
		err = errors.Join(c.dropUnnamed(b), dropCredentials(ctx, c.e, b))
	}
	outcome.LeftOut = b.Sieve.LeftOut
	if err != nil {
		return nil, err
	}
	v := &saved.Version{Labels: c.Labels, Run: c.run, Holds: c.Paths()}
	part.Files, part.Bytes = b.Files, b.Bytes
	err = c.commit(ctx, b, v, part)
	if err == nil || errors.Is(err, errUnchanged) {
		b.Sieve.Touch()
	}
	return v, err
}

func (c *Copy) newBuilder(top string) (*strata.Builder, error) {
	_, untaken := os.Lstat(c.work.Path(takenFile))
	needles, err := state.ReadNeedles(c.work.Path(needlesFile))
	if err != nil || c.Boot != proc.Boot() || c.Copied && untaken != nil {
		return nil, errLost
	}
	s := strata.NewSieve(needles, c.e.Saved().Cap())
	s.MayTouch, s.Suspect = c.work.Alone(), worthScanning
	for _, f := range c.Overlay.Folders {
		s.Folders[f.Name] = f.Path
	}
	whole := c.Copied && unix.Mknod(top+".whiteout", unix.S_IFCHR, 0) != nil
	return &strata.Builder{Top: top, Base: c.base(), Sieve: s, Whole: whole}, nil
}

// dropUnnamed leaves out the folders that the policy names no longer. A copy never had them.
func (c *Copy) dropUnnamed(b *strata.Builder) error {
	names, err := b.Base.Names()
	for _, name := range names {
		if b.Sieve.Folders[name] == "" && !c.Copied {
			was, failure := b.Base.Look(name)
			err = errors.Join(err, failure, b.Whiteout("/"+name, was))
		}
	}
	return err
}

func (c *Copy) commit(ctx context.Context, b *strata.Builder, v *saved.Version, part saved.Part) error {
	base := c.work.Base
	if base == nil {
		base = &saved.Version{}
	}
	v.Parts, v.Begun, v.Digest = []saved.Part{part}, base.Begun, b.Sieve.Digest(base.Digest)
	if !b.Whole {
		v.Parts = slices.Concat(v.Parts, base.Parts)
	}
	switch {
	case !b.Sieve.Changed():
		return errUnchanged
	case len(v.Parts) > mostLayers:
		return errUntidy
	}
	_, size := v.Size()
	if size > c.e.Saved().Cap() && len(v.Parts) > 1 {
		whole, err := c.flatten(ctx, b)
		if err != nil {
			return err
		}
		v.Parts = []saved.Part{whole}
	}
	return c.work.Commit(v)
}

// flatten makes one layer of a new one and its base, without the files that were replaced or deleted.
func (c *Copy) flatten(ctx context.Context, newest *strata.Builder) (saved.Part, error) {
	part, top := c.work.NewPart()
	b := &strata.Builder{Top: top}
	err := b.Build(ctx, slices.Concat(strata.Stack{newest.Top}, newest.Base), false)
	part.Files, part.Bytes = b.Files, b.Bytes
	return part, err
}
