package images

import (
	"context"
	"errors"
	"time"

	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/container"
)

// LoadInPlace gives the daemon all of the Images, since scrub will not hear of a pull in time. It
// gives none to a step that has never pulled any, or to a daemon where other users' tasks would find them.
func (s *Stock) LoadInPlace(ctx context.Context, step string, daemon func() (*container.Scope, error)) (err error) {
	if step != "" {
		s.Step = stepDigest(step)
	}
	if pulls, known := s.index.Steps[s.Step]; (pulls || !known) && len(s.usable()) > 0 {
		err = s.loadAll(ctx, daemon)
	}
	s.Since = time.Now()
	return errors.Join(err, s.write())
}

func (s *Stock) loadAll(ctx context.Context, daemon func() (*container.Scope, error)) error {
	scope, err := daemon()
	if err != nil || scope.Shared() {
		return err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	d, err := scope.Connect(ctx)
	if err != nil {
		return err
	}
	defer d.Close() //nolint:errcheck // only idle connections are closed
	for _, m := range s.usable() {
		s.Load(ctx, d, m.ID)
	}
	return ctx.Err()
}

// deeds is what a task's supervisor has heard from the daemon.
type deeds struct {
	Version int              `json:"version"`
	Deeds   []container.Deed `json:"deeds"`
}

// Heard keeps the result of container.Scope.FollowDeeds for TakeInPlace.
func (s *Stock) Heard(all []container.Deed) error {
	return saved.WriteNote(s.work.Path(deedsFile), deeds{state.RecordVersion, all})
}

// TakeInPlace is Take for what the daemon says that the task has pulled.
func (s *Stock) TakeInPlace(ctx context.Context, scope *container.Scope) error {
	asking, cancel := bounded(ctx)
	defer cancel()
	d, err := scope.Connect(asking)
	if err != nil {
		return err
	}
	defer d.Close() //nolint:errcheck // only idle connections are closed
	var heard deeds
	_ = state.ReadRecord(s.work.Path(deedsFile), &heard) // the daemon's own log may do
	pulled, err := scope.Pulls(asking, d, s.Since, heard.Deeds, s.Images())
	if err != nil {
		return err
	}
	return s.Take(ctx, scope.Connect, pulled)
}
