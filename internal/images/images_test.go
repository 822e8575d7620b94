package images

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/rules"
)

const day = 24 * time.Hour

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pulled(id string, names ...string) container.Pulled {
	return container.Pulled{ID: id, Names: names}
}

func TestANameBelongsToWhatWasLastPulledByIt(t *testing.T) {
	now := time.Now()
	old := []entry{
		{Pulled: pulled("recent", "c:1"), Used: now.Add(-time.Hour)},
		{Pulled: pulled("outdated", "a:1"), Used: now.Add(-2 * day)},
		{Pulled: pulled("pinned", "b:1", "b:1.0"), Used: now.Add(-3 * day)},
		{Pulled: pulled("again", "d:1"), Used: now.Add(-4 * day)},
	}
	want := []entry{
		{Pulled: pulled("new", "a:1", "b:1"), Used: now},
		{Pulled: pulled("again", "d:1", "d:2"), Used: now},
		old[0],
		{Pulled: pulled("pinned", "b:1.0"), Used: old[2].Used},
	}
	got := merged(old, []container.Pulled{pulled("new", "b:1", "a:1"), pulled("again", "d:2"), pulled("recent", "c:1")}, now)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

var labels = audit.Labels{Repository: "acme/app"}

// stocked returns an enrolment with an image of a MiB for each name, last used so long ago.
func stocked(t *testing.T, ages map[string]time.Duration) *enrolment.Enrolment {
	e := &enrolment.Enrolment{}
	e.Store = state.At(t.TempDir())
	e.Policy = &rules.Policy{Warm: []rules.Warm{{Path: "/cache"}}}
	e.Policy.Containers.Socket = "/none.sock"
	s, err := Open(e, "first", labels, true)
	must(t, err)
	next := index{Version: state.RecordVersion}
	for name, age := range ages {
		part, path := s.work.NewPart()
		part.Bytes = 1 << 20
		must(t, os.WriteFile(path, nil, 0o600))
		next.Images = append(next.Images, entry{pulled("id of "+name, name), part, time.Now().Add(-age)})
	}
	must(t, saved.WriteNote(s.work.Path(nextFile), next))
	must(t, s.commit())
	return e
}

// holdsAfter returns what the store has after a saving task that has pulled these again.
func holdsAfter(t *testing.T, e *enrolment.Enrolment, names ...string) []string {
	s, err := Open(e, "next", labels, true)
	must(t, err)
	var again []container.Pulled
	for _, name := range names {
		again = append(again, pulled("id of "+name, name))
	}
	noDaemon := func(context.Context) (container.Client, error) {
		return container.Client{}, errors.New("it copied an image")
	}
	must(t, s.Take(t.Context(), noDaemon, again))
	if warnings := s.Close(true); warnings != nil {
		t.Fatal(warnings)
	}
	if v := e.Saved().Newest(saved.SeriesOf(saved.Images, "", labels)); v != nil {
		return v.Holds
	}
	return nil
}

func TestImagesGiveWayWhenUnusedOrForRoom(t *testing.T) {
	e := stocked(t, map[string]time.Duration{"idle:1": 9 * day, "old:1": 5 * day, "new:1": 2 * day})
	if diff := cmp.Diff([]string{"new:1", "old:1"}, holdsAfter(t, e)); diff != "" {
		t.Error(diff)
	}
	e.Policy.Saved.Size = indexRoom + 1<<20
	if diff := cmp.Diff([]string{"old:1"}, holdsAfter(t, e, "old:1")); diff != "" {
		t.Error(diff)
	}
	if left := holdsAfter(t, stocked(t, map[string]time.Duration{"idle:1": 9 * day})); left != nil {
		t.Errorf("the store still has %v", left)
	}
}

func TestUseDoesNotPutOffExpiry(t *testing.T) {
	e := stocked(t, map[string]time.Duration{"app:1": 2 * day})
	holdsAfter(t, e, "app:1")
	if all := e.Saved().All(); len(all) != 2 || !all[1].Begun.Equal(all[0].Begun) {
		t.Errorf("the versions are %+v", all)
	}
}

func TestEachStoredFormatIsReadAndWrittenAlike(t *testing.T) {
	for name, record := range map[string]any{"index.json": &index{}, noteFile: &note{}, deedsFile: &deeds{}} {
		path := "../../testdata/formats/saved-images-v1/" + name
		must(t, state.ReadVersions(path, record))
		fixture, err := os.ReadFile(path)
		must(t, err)
		written, err := json.Marshal(record)
		must(t, err)
		if diff := cmp.Diff(strings.Join(strings.Fields(string(fixture)), ""), string(written)); diff != "" {
			t.Error(name, diff)
		}
	}
}
