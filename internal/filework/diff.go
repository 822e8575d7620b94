package filework

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/patch"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
)

// mostPatch bounds the files in one patch, together.
const mostPatch = 64 << 20

var (
	errUnknownBefore = errors.New("what it held before the command is unknown")
	errPackedSecret  = errors.New("it is an archive that holds one of the task's secrets")
)

func (r *runner) diff(ctx context.Context) (err error) {
	if r.Since != "" {
		defer func() { err = errors.Join(err, r.e.Store.Remove(ctx, r.snapshotPath())) }()
	}
	before, err := r.openSnapshot()
	if err != nil {
		return err
	}
	defer before.close()
	now, err := r.survey(ctx)
	if err != nil {
		return err
	}
	path, err := r.store().EvidencePath(r.Receipt.Run, "diff")
	if err != nil {
		return err
	}
	d := &differ{survey: now, before: before, room: min(mostPatch, r.store().Limit())}
	if err := d.save(ctx, path); err != nil {
		return err
	}
	r.warn(now.remarks)
	if d.elsewhere != "" {
		r.warn([]string{"the diff covers only " + r.Workspace + ", and another workspace has changed, at " + d.elsewhere})
	}
	if d.elsewhere != "" || now.partial {
		r.result.Unobserved = []string{"changes in another workspace: the diff covers only " + r.Workspace}
	}
	incomplete := ""
	if d.leftOut > 0 {
		incomplete = fmt.Sprintf("%d files were left out, such as %s", d.leftOut, d.example)
		r.warn([]string{"the diff is incomplete: " + incomplete})
	}
	described, warnings, err := r.store().Describe(ctx, path, incomplete, d.masked...)
	r.result.Diff = described
	r.warn(warnings)
	return err
}

// differ is the work on one patch. A path can differ between the snapshot and now only if it
// differs from the origin in one of them.
type differ struct {
	*survey
	before *snapshot
	room   int64
	out    patch.Writer

	leftOut   int
	example   string   // of what is left out, and why
	elsewhere string   // a change in another workspace
	masked    []string // the variables whose values were kept out
}

func (d *differ) save(ctx context.Context, path string) error {
	f, err := state.OpenRecord(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(f, 1<<16)
	d.out.Out = out
	d.leaveGaps(d.gaps)
	d.leaveGaps(d.before.Gaps)
	for _, path := range d.paths() {
		if ctx.Err() != nil {
			break
		}
		if err := d.add(ctx, path); err != nil {
			d.leave(path, err.Error())
		}
	}
	err = cmp.Or(out.Flush(), ctx.Err())
	return errors.Join(err, f.Close())
}

// paths has the origin's files first, so that a flood of new ones cannot crowd out an edit.
func (d *differ) paths() []string {
	var old, added []string
	for path, inOrigin := range d.changed {
		if _, noted := d.before.Files[path]; inOrigin {
			old = append(old, path)
		} else if !noted {
			added = append(added, path)
		}
	}
	earlier := slices.DeleteFunc(slices.Sorted(maps.Keys(d.before.Files)), func(path string) bool { return d.changed[path] })
	slices.Sort(old)
	slices.Sort(added)
	return slices.Concat(old, earlier, added)
}

// add writes the change at a path, if it has one.
func (d *differ) add(ctx context.Context, path string) error {
	own := pattern.Within(d.Workspace, path)
	if !own && d.elsewhere != "" || d.before.stillHolds(path) {
		return nil
	}
	was, errWas := d.earlier(path)
	is, errIs := d.present(path)
	if err := cmp.Or(errWas, errIs); err != nil {
		return err
	}
	fits := was.weight() <= d.room && is.weight() <= d.room-was.weight()
	if mayBeSame := was.weight() == is.weight() && is.weight() <= mostPatch; !fits && !mayBeSame {
		return handover.ErrTooLarge
	}
	from, errWas := was.load()
	to, errIs := is.load()
	switch err := cmp.Or(errWas, errIs); {
	case err != nil || from.Equal(to):
		return err
	case !own:
		d.elsewhere = path
		return nil
	case !fits:
		return handover.ErrTooLarge
	}
	d.room -= was.weight() + is.weight()
	name := d.mask([]byte(path[len(strings.TrimSuffix(d.Workspace, "/"))+1:]))
	if err := cmp.Or(d.maskFile(ctx, &from), d.maskFile(ctx, &to)); err != nil {
		return err
	}
	return d.out.Add(string(name), from, to)
}

func (d *differ) mask(text []byte) []byte {
	text, names := d.Needles.Mask(text)
	d.masked = append(d.masked, names...)
	return text
}

// maskFile comes before the comparison, so the patch is a sound one, and a value is found that a
// patch would spread over lines or compress.
func (d *differ) maskFile(ctx context.Context, f *patch.File) error {
	f.Content = d.mask(f.Content)
	packed := d.Needles.InFile(ctx, bytes.NewReader(f.Content), int64(len(f.Content)))
	if len(packed) == 0 {
		return nil
	}
	d.masked = append(d.masked, packed...)
	return errPackedSecret
}

// earlier returns what a path held at the point from which the diff starts.
func (d *differ) earlier(path string) (version, error) {
	if n, noted := d.before.Files[path]; noted {
		return d.before.version(n)
	}
	if d.before.Gaps.hide(path, d.changed[path]) {
		return version{}, errUnknownBefore
	}
	return d.origin.version(path)
}

func (d *differ) leaveGaps(g gaps) {
	for _, path := range slices.Sorted(maps.Keys(g.Blind)) {
		d.leave(path, g.Blind[path])
	}
	if g.Crowded != "" {
		d.leave(g.Crowded, handover.ErrTooLarge.Error())
	}
}

func (d *differ) leave(path, why string) {
	if !pattern.Within(d.Workspace, path) {
		d.elsewhere = cmp.Or(d.elsewhere, path)
		return
	}
	d.leftOut++
	d.example = cmp.Or(d.example, string(d.mask([]byte(path)))+": "+why)
}
