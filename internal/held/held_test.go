package held

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

func storeAt(folder string) Store {
	e := &enrolment.Enrolment{Baseline: &state.Manifest{}}
	e.Store = state.At(folder)
	return Of(e)
}

func TestABatchOfTheFirstVersionIsRead(t *testing.T) {
	s := storeAt("../../testdata/formats/held-v1")
	batch := Batch{At: time.Unix(1767603600, 0), Whose: Another, Bytes: 12288, Run: "000007"}
	if all := s.Batches(); !reflect.DeepEqual(all, []Batch{batch}) {
		t.Fatalf("%+v", all)
	}
	want := Index{Version: 1, Times: map[string]tree.Time{"/workspace": {Sec: 1000, Nsec: 5}}, Items: []Item{
		{Path: "/top", Kind: Whole, Files: 6, Bytes: 2097174, Room: 32779},
		{Path: "/workspace/folder", Kind: Attributes, Room: 4096},
		{Path: "/workspace/gone", Kind: Absence, Room: 4096},
		{Path: "/workspace/odd\n\xff", Kind: Whole, Bytes: 6, Room: 4102, Moved: 1},
	}}
	if got, err := s.Index(batch); err != nil || !reflect.DeepEqual(got, want) { // it also lists one that a crash kept from being moved
		t.Errorf("%+v, %v", got, err)
	}
}

func TestOnlyScrubsOwnNamesAreBatches(t *testing.T) {
	for name, want := range map[string]bool{
		"5-task-10": true, "5-unknown-0-000012": true, "5-another-10-000012": true,
		"": false, "note": false, "5-task": false, "5-nobody-10": false, "05-task-10": false, "5-task--10": false,
		"5-task-10-": false, "5-task-10-note": false, "5-task-10-000012-note": false,
	} {
		if _, ok := parseName(name); ok != want {
			t.Errorf("%q: %v", name, ok)
		}
	}
}

func TestAFoldersAttributesCoverNothingInIt(t *testing.T) {
	c := Covering([]Item{{Path: "/a", Kind: Attributes}, {Path: "/a/whole", Kind: Whole}, {Path: "/a/gone", Kind: Absence}})
	for path, want := range map[string][2]bool{
		"/a": {false, true}, "/a/other": {}, "/a/wholesome": {}, "/a/whole": {true, true}, "/a/whole/x": {true, true}, "/a/gone/x": {true, true},
	} {
		if got := [2]bool{c.Covers(path, false), c.Covers(path, true)}; got != want {
			t.Errorf("%s: %v", path, got)
		}
	}
}

func TestWhatMayBeATasksStaysOnlyForAFaultOfTheDisk(t *testing.T) {
	h := storeAt(t.TempDir()).Holder(NoTask, handover.Store{})
	h.store.e.User = &account.User{}
	broken := fmt.Errorf("%w: %w", errUnwritable, errors.New("input/output error"))
	for _, c := range []struct {
		whose Whose
		why   error
		stays bool
	}{
		{Another, errNoRoom, true}, {Another, tree.ErrTooDeep, true}, {Unknown, broken, true},
		{Unknown, errNoRoom, false}, {Unknown, tree.ErrTooDeep, false}, {Unknown, errUnsearched, false}, {Task, broken, false},
	} {
		if h.mustStay(c.whose, c.why) != c.stays {
			t.Errorf("%+v", c)
		}
	}
}
