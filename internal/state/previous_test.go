package state

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// lineage is a store whose baselines are of one folder with one file.
type lineage struct {
	*testing.T
	dir  *Dir
	file string
}

func newLineage(t *testing.T) lineage {
	return lineage{t, At(t.TempDir()), filepath.Join(t.TempDir(), "f")}
}

func (h lineage) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h lineage) record(content string) *Manifest {
	h.must(os.WriteFile(h.file, []byte(content), 0o600))
	m := &Manifest{Roots: []tree.Root{{Path: filepath.Dir(h.file), Zone: tree.Restore}}, Surfaces: []byte("{}")}
	h.must(tree.Record(h.Context(), &tree.Scope{Roots: m.Roots}, nil, &tree.Tally{}))
	return m
}

func (h lineage) current() *Manifest {
	m, err := h.dir.Load(Baseline)
	h.must(err)
	return m
}

func (h lineage) begin(content string) {
	h.must(h.dir.Save(h.Context(), Baseline, h.record(content), nil, &tree.Tally{}))
}

func (h lineage) supersede(content string) error {
	return h.dir.Supersede(h.Context(), h.record(content), h.current(), h.current(), &tree.Tally{})
}

func (h lineage) revert() error {
	previous, err := h.dir.LoadPrevious(h.current())
	if err != nil {
		return err
	}
	return h.dir.Revert(h.current(), previous)
}

func (h lineage) content() string {
	m := h.current()
	content, err := m.Roots[0].Find(h.file).Content(h.dir.Store(m, nil), 99)
	h.must(err)
	return string(content)
}

func (h lineage) stores(content string) bool {
	paths, _ := filepath.Glob(h.dir.Path("baseline/*"))
	for _, path := range paths {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(content)) {
			return true
		}
	}
	return false
}

func TestOnlyTheLastChangeIsTakenBack(t *testing.T) {
	h := newLineage(t)
	h.begin("the first")
	h.must(h.supersede("the second"))
	digest := h.current().Digest
	h.must(h.supersede("the third"))
	if unknown, err := h.dir.Unknown(h.current(), nil); len(unknown) > 0 || err != nil || h.stores("the first") {
		t.Errorf("the store has too much: %v, %v", unknown, err)
	}
	h.must(h.revert())
	if h.content() != "the second" || h.current().Digest != digest || h.stores("the third") {
		t.Errorf("it went back to %q", h.content())
	}
	if err := h.revert(); !errors.Is(err, ErrNoPrevious) {
		t.Errorf("a second revert: %v", err)
	}
}

func TestSaveLeavesNoWayBack(t *testing.T) {
	h := newLineage(t)
	h.begin("the first")
	h.must(h.supersede("the second"))
	next := h.record("the third")
	next.Previous = h.current().Previous
	h.must(h.dir.Save(t.Context(), Baseline, next, h.current(), &tree.Tally{}))
	if err := h.revert(); !errors.Is(err, ErrNoPrevious) || h.stores("the first") || h.stores("the second") {
		t.Errorf("something is left: %v", err)
	}
}

func TestAFailureAtAnyStepLeavesAWholeBaseline(t *testing.T) {
	for failAt, done := 1, false; !done; failAt++ {
		h, steps := newLineage(t), 0
		h.begin("the first")
		stop := step.Intercept(func() error {
			steps++
			if steps >= failAt {
				return syscall.EIO
			}
			return nil
		})
		done = h.supersede("the second") == nil && h.revert() == nil
		stop()
		if h.content() == "the second" {
			h.must(h.revert())
		}
		if h.content() != "the first" {
			t.Fatalf("after a failure at step %d it has %q", failAt, h.content())
		}
	}
}
