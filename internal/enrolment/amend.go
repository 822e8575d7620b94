package enrolment

import (
	"context"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// ErrPinned is why Amend refuses a baseline whose digest the caller expects.
var ErrPinned = fault.New("record it with `scrub baseline accept`, and expect the new digest", "--expect pins the baseline")

// Amend changes the stored baseline, and then the one that every user of e shares. edit also gets
// this boot's record, if that is another. Unless the change is for good, a revert takes it back.
func (e *Enrolment) Amend(ctx context.Context, forGood bool, edit func(baseline, boot *state.Manifest)) error {
	if e.Options.Expect != "" {
		return ErrPinned
	}
	next, err := e.Store.Load(state.Baseline)
	if err != nil {
		return err
	}
	var boot *state.Manifest
	if e.Boot != nil && e.ThisBoot() == e.Boot {
		boot, err = e.Store.Load(state.Boot)
		if err != nil {
			return err
		}
	}
	next.Unwritten = map[tree.Digest][]byte{}
	edit(next, boot)
	err = e.Store.WithReserve(func() error {
		if forGood {
			return e.Store.Save(ctx, state.Baseline, next, e.Baseline, &tree.Tally{})
		}
		return e.Store.Supersede(ctx, next, e.Baseline, e.Baseline, &tree.Tally{})
	})
	if err != nil {
		return err
	}
	*e.Baseline = *next
	if boot == nil {
		return nil
	}
	before := *e.Boot
	boot.Base = next.Digest
	*e.Boot = *boot
	return e.Store.WithReserve(func() error { return e.Store.Save(ctx, state.Boot, e.Boot, &before, &tree.Tally{}) })
}
