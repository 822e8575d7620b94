package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/sys/proc"
)

// refusing is a surface whose every Undo fails.
type refusing struct {
	surface.Surface
	err error
}

func (r refusing) Undo(context.Context, surface.Change) error { return r.err }

func TestOnlyAWipeLeavesAFindingToRevive(t *testing.T) {
	for name, c := range map[string]struct {
		err            error
		wiping, failed bool
	}{
		"in a wipe":     {daemon.ErrLeftToRevive, true, false},
		"wrapped":       {fmt.Errorf("a.service: %w", daemon.ErrLeftToRevive), true, false},
		"on its own":    {daemon.ErrLeftToRevive, false, true},
		"the same text": {errors.New(daemon.ErrLeftToRevive.Error()), true, true},
	} {
		residue := itemResidue{items{on: refusing{err: c.err}}, make([]surface.Change, 1), c.wiping}
		undone, err := residue.Undo(t.Context(), []int{0})
		if err != nil || (undone.Failed[0] != nil) != c.failed {
			t.Errorf("%s: %v, %v", name, undone.Failed, err)
		}
	}
}

func TestABootsRecordReplacesOnlyWhatBelongsToABoot(t *testing.T) {
	record := func(id string) json.RawMessage {
		return fmt.Appendf(nil, `{"process":[{"id":%[1]q}],"service":[{"id":%[1]q}],"variable":[{"id":%[1]q}]}`, id)
	}
	old, booted := surface.Item{ID: "old"}, surface.Item{ID: "booted"}
	for boot, want := range map[string]map[string][]surface.Item{
		proc.Boot(): {"process": {booted}, "service": {old}, "variable": {booted, old}, "ipc": nil, "keyring": nil, "mount": nil, "network": nil, "unit": nil},
		"earlier":   {"process": {old}, "service": {old}, "variable": {old}},
	} {
		e := &enrolment.Enrolment{Baseline: &state.Manifest{Surfaces: record("old")}, Boot: &state.Manifest{Boot: boot, Surfaces: record("booted")}}
		e.Store = state.At(t.TempDir())
		got, err := recordedItems(e)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Error(boot, diff, err)
		}
	}
}

func TestAPipeIsEmptiedOnlyIfEveryRecordSawItEmpty(t *testing.T) {
	empty := state.Manifest{Looked: aspect.Set{aspect.Pipes}}
	filled := state.Manifest{Looked: empty.Looked, FilledPipes: []string{"/w/pipe"}}
	for name, c := range map[string]struct {
		baseline, boot state.Manifest
		emptied        bool
	}{
		"empty in both":             {empty, empty, true},
		"filled at the baseline":    {filled, empty, false},
		"filled at the boot":        {empty, filled, false},
		"the baseline did not look": {state.Manifest{}, empty, false},
	} {
		c.boot.Boot = proc.Boot()
		s := pipes{&Set{e: &enrolment.Enrolment{Baseline: &c.baseline, Boot: &c.boot}}}
		if why := s.excuse("/w/pipe"); (why == "") != c.emptied {
			t.Errorf("%s: the excuse is %q", name, why)
		}
	}
}
