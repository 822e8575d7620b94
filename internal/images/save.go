package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/step"
)

// indexRoom is the part of the store's cap that is left for an index.
const indexRoom = 1 << 20

var errGone = errors.New("the daemon has it no longer")

// Take readies the next version while the daemon still has the task's images. It copies only those
// that are new. One that cannot be copied is left out, and is in the error.
func (s *Stock) Take(ctx context.Context, connect func(context.Context) (container.Client, error), pulled []container.Pulled) (failures error) {
	_, err := os.Lstat(s.work.Path(nextFile))
	if err == nil { // by a scrub that was stopped
		return nil
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	next := index{Version: state.RecordVersion, Steps: s.index.withStep(s.Step, len(pulled) > 0)}
	room := s.e.Saved().Cap() - indexRoom
	for _, m := range merged(s.usable(), pulled, time.Now().UTC()) {
		var err error
		if m.Part.ID == "" {
			m.Part, err = s.export(ctx, connect, m.ID, room)
		}
		switch {
		case errors.Is(err, errGone):
		case err != nil:
			failures = errors.Join(failures, fmt.Errorf("%s: %w", m.label(), err))
		case m.Part.Bytes <= room:
			next.Images, room = append(next.Images, m), room-m.Part.Bytes
		}
	}
	if len(next.Images)+len(s.index.Images) == 0 || reflect.DeepEqual(next, s.index) {
		return failures
	}
	return errors.Join(failures, saved.WriteNote(s.work.Path(nextFile), next))
}

func (s *Stock) export(ctx context.Context, connect func(context.Context) (container.Client, error), id string, room int64) (saved.Part, error) {
	part, path := s.work.NewPart()
	d, err := connect(ctx)
	if err != nil {
		return part, err
	}
	defer d.Close() //nolint:errcheck // only idle connections are closed
	size, has := d.ImageSize(ctx, id)
	switch {
	case ctx.Err() != nil:
		return part, ctx.Err()
	case !has:
		return part, errGone
	case size > room:
		return part, errors.New("it does not fit in size under [saved]")
	case !s.hasRoom(size):
		return part, errors.New("the disk is too full")
	}
	err = step.Do(func() (err error) {
		part.Bytes, err = writeArchive(ctx, d, id, path)
		return err
	})
	if err != nil {
		_ = os.Remove(path) // it goes with the work, but the wipe may need its room
	}
	part.Files = 1
	return part, err
}

func writeArchive(ctx context.Context, d container.Client, id, path string) (size int64, err error) {
	archive, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, state.FileMode)
	if err != nil {
		return 0, err
	}
	err = d.SaveImage(ctx, id, archive)
	info, unmeasured := archive.Stat()
	err = errors.Join(err, unmeasured, archive.Close())
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// commit does nothing unless Take has found a change.
func (s *Stock) commit() error {
	var next index
	err := state.ReadRecord(s.work.Path(nextFile), &next)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if len(next.Images) == 0 && s.work.Base != nil {
		return s.e.Saved().Drop(s.work.Base.Series)
	}
	part, path := s.work.NewPart()
	err = step.Do(func() error { return os.Rename(s.work.Path(nextFile), path) })
	if err != nil {
		return err
	}
	part.Files, part.Bytes = 1, state.Used(path).Bytes
	v := &saved.Version{Labels: s.Labels, Run: s.run, Parts: []saved.Part{part}}
	next.describe(v)
	if base := s.work.Base; base != nil && slices.ContainsFunc(v.Parts, func(p saved.Part) bool { return slices.Contains(base.Parts, p) }) {
		v.Begun = base.Begun
	}
	return s.work.Commit(v)
}
