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
	part, top := c.work.NewPart()
	b, err := c.newBuilder(ctx, top)
	if err != nil {
		return nil, err
	}
	err = b.build(stack{c.Overlay.Upper}, c.Copied)
	if err == nil {
		err = errors.Join(c.dropUnnamed(b), b.dropCredentials(c.e))
	}
	outcome.LeftOut = b.sieve.leftOut
	if err != nil {
		return nil, err
	}
	v := &saved.Version{Labels: c.Labels, Run: c.run, Holds: c.Paths()}
	part.Files, part.Bytes = b.files, b.bytes
	err = c.commit(b, v, part)
	if err == nil || errors.Is(err, errUnchanged) {
		for _, e := range b.sieve.touched {
			_ = setTimes(e.path, e) // at worst its tool takes it for older than it is
		}
	}
	return v, err
}

func (c *Copy) newBuilder(ctx context.Context, top string) (*builder, error) {
	_, untaken := os.Lstat(c.work.Path(takenFile))
	needles, err := readNeedles(c.work.Path(needlesFile))
	if err != nil || c.Boot != proc.Boot() || c.Copied && untaken != nil {
		return nil, errLost
	}
	s := &sieve{
		folders: map[string]string{}, base: c.base(), needles: needles, mayTouch: c.work.Alone(), room: c.e.Saved().Cap(),
		suspects: map[string]entry{}, lines: map[string]string{}, buffer: make([]byte, 64<<10),
	}
	for _, f := range c.Overlay.Folders {
		s.folders[f.Name] = f.Path
	}
	whole := c.Copied && unix.Mknod(top+".whiteout", unix.S_IFCHR, 0) != nil
	return &builder{ctx: ctx, top: top, base: s.base, sieve: s, whole: whole}, nil
}

// dropUnnamed leaves out the folders that the policy names no longer. A copy never had them.
func (c *Copy) dropUnnamed(b *builder) error {
	names, err := b.base.names()
	for _, name := range names {
		if b.sieve.folders[name] == "" && !c.Copied {
			was, failure := b.base.look(name)
			err = errors.Join(err, failure, b.whiteout("/"+name, was))
		}
	}
	return err
}

func (c *Copy) commit(b *builder, v *saved.Version, part saved.Part) error {
	base := c.work.Base
	if base == nil {
		base = &saved.Version{}
	}
	v.Parts, v.Begun, v.Digest = []saved.Part{part}, base.Begun, b.sieve.digest(base.Digest)
	if !b.whole {
		v.Parts = slices.Concat(v.Parts, base.Parts)
	}
	switch {
	case !b.changed:
		return errUnchanged
	case len(v.Parts) > mostLayers:
		return errUntidy
	}
	return c.work.Commit(v)
}
