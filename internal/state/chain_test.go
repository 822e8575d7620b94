package state

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/step"
)

// history is a state folder whose runs a test begins and ends.
type history struct {
	*Dir
	t *testing.T
}

func newHistory(t *testing.T, fixture string) history {
	h := history{At(t.TempDir()), t}
	if fixture != "" {
		h.must(os.CopyFS(h.path, os.DirFS("../../testdata/formats/"+fixture)))
	}
	return h
}

func (h history) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h history) begin() *audit.Receipt {
	r := &audit.Receipt{Command: audit.VerifyCommand, Started: time.Now()}
	h.must(NewRun(h.path, r))
	return r
}

func finished(r *audit.Receipt) *audit.Receipt {
	r.Ended, r.Verdict, r.Previous = time.Now(), "clean", nil
	return r
}

func (h history) end(receipts ...*audit.Receipt) {
	h.t.Helper()
	for _, r := range receipts {
		h.must(h.Seal(finished(r)))
	}
}

func (h history) replace(path, old, text string) {
	h.t.Helper()
	data, err := os.ReadFile(path)
	h.must(err)
	if !bytes.Contains(data, []byte(old)) {
		h.t.Fatalf("%s lacks %q", path, old)
	}
	h.must(os.WriteFile(path, bytes.ReplaceAll(data, []byte(old), []byte(text)), FileMode))
}

func (h history) edit(run string) { h.replace(RunPath(h.path, run, ReceiptFile), "clean", "dirty") }

// expect takes a part of each fault that the check must find, and no other.
func (h history) expect(faults ...string) audit.Chain {
	h.t.Helper()
	found, err := h.CheckChain()
	h.must(err)
	if !slices.EqualFunc(found.Faults, faults, strings.Contains) || found.Intact != (len(faults) == 0) {
		h.t.Fatalf("found %+v, want the faults %q", found, faults)
	}
	return found
}

func (h history) expectOrder(want string) {
	h.t.Helper()
	runs, err := RunsByEnd(h.path)
	h.must(err)
	if got := strings.ReplaceAll(strings.Join(runs, " "), "00000", ""); got != want {
		h.t.Fatalf("the runs ended as %q, want %q", got, want)
	}
}

// overlapped ends its runs in the order 2, 3, 1, 4.
func overlapped(t *testing.T) history {
	h := newHistory(t, "")
	long := h.begin()
	h.end(h.begin(), h.begin(), long)
	h.end(h.begin())
	return h
}

func TestTheCheckFindsEachChangeToEachReceipt(t *testing.T) {
	for _, run := range []string{"000001", "000003", "000004"} {
		for fault, change := range map[string]func(history){
			run + " has been changed": func(h history) { h.edit(run) },
			run + " is missing":       func(h history) { h.must(os.RemoveAll(RunPath(h.path, run, ""))) },
			"000009 is not in the chain": func(h history) {
				h.must(os.CopyFS(RunPath(h.path, "000009", ""), os.DirFS(RunPath(h.path, run, ""))))
			},
		} {
			h := overlapped(t)
			h.must(h.RemoveRuns(t.Context(), []string{"000002"}))
			h.expect()
			change(h)
			h.expect(fault)
		}
	}
}

func TestTheHeadVouchesForAReceiptWhoseListedDigestWasChangedToo(t *testing.T) {
	h := overlapped(t)
	before := h.readReceiptFile("000003").Digest
	h.edit("000003")
	h.replace(h.Path(string(chainNote)), before, h.readReceiptFile("000003").Digest)
	h.expect("000001 does not name the one before it")
}

func TestRunsLeaveOnlyInTheOrderOfTheirEnds(t *testing.T) {
	h := overlapped(t)
	h.expectOrder("2 3 1 4")
	if err := h.RemoveRuns(t.Context(), []string{"000001"}); err == nil {
		t.Error("a run was taken from the middle of the chain")
	}
	h.expectOrder("2 3 1 4")
	h.expect()
}

func TestLastIsTheRunThatEndedOrBeganLast(t *testing.T) {
	h := newHistory(t, "")
	expect := func(want *audit.Receipt) {
		t.Helper()
		if got, err := FindRun(h.path, "last"); got != want.Run {
			t.Errorf("last is %q (%v), want %s", got, err, want.Run)
		}
	}
	long, short := h.begin(), h.begin()
	h.end(short)
	h.begin()
	h.end(long)
	expect(long)
	expect(h.begin())
}

func TestANumberIsNeverGivenTwice(t *testing.T) {
	h := newHistory(t, "")
	long, short, neverSealed := h.begin(), h.begin(), h.begin()
	h.end(short, long)
	h.expectOrder("2 3 1")
	h.must(h.RemoveRuns(t.Context(), []string{short.Run, neverSealed.Run}))
	if next := h.begin().Run; next != "000004" {
		t.Errorf("the next run is %s", next)
	}
	h.expect()
}

// From some step on, every change fails, as it does on a full disk or for a scrub that was killed.
func TestNoCutBetweenTwoWritesLooksLikeAnEdit(t *testing.T) {
	for cut, whole := 0, false; !whole; cut++ {
		t.Run(fmt.Sprint(cut), func(t *testing.T) {
			h := overlapped(t)
			r, steps := h.begin(), 0
			stop := step.Intercept(func() error {
				steps++
				if steps > cut {
					return unix.ENOSPC
				}
				return nil
			})
			err := errors.Join(h.Draft(finished(r)), h.Seal(finished(r)), h.Seal(finished(r)), h.RemoveRuns(t.Context(), []string{"000002", "000003"}))
			stop()
			whole = steps <= cut
			if whole {
				h.must(err)
			}
			h.expect()
			h.end(r)
			h.end(h.begin())
			h.must(h.RemoveRuns(t.Context(), []string{"000002", "000003"}))
			h.expectOrder("1 4 5 6")
			h.expect()
		})
	}
}

func TestALostChainIsRebuiltAndReported(t *testing.T) {
	for name, lose := range map[string]func(path string) error{
		"removed":  os.Remove,
		"cut":      func(path string) error { return os.Truncate(path, 40) },
		"a folder": func(path string) error { return errors.Join(os.Remove(path), os.MkdirAll(path+"/in", 0o700)) },
		"naming a path": func(path string) error {
			return os.WriteFile(path, []byte(`{"version":2,"leaving":[{"run":"../runs"}]}`), FileMode)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := overlapped(t)
			h.edit("000003")
			h.must(lose(h.Path(string(chainNote))))
			h.expect("000004 is the last that was found", "000003 has been changed")
			h.end(h.begin())
			h.must(h.RemoveRuns(t.Context(), []string{"000002", "000003"}))
			h.expectOrder("1 4 5")
			h.expect("000004 is the last that was found")
			h.must(h.RemoveRuns(t.Context(), []string{"000001", "000004"}))
			h.expect()
		})
	}
}

// In the fixture, run 1 ended after run 4 and was pruned, which cut version 1's chain there.
func TestOldChainsAreMigrated(t *testing.T) {
	for _, c := range []struct {
		fixture, order   string
		sealed, older    int
		editShowsAtFirst []string
	}{
		{"chain-v1", "2 3 4 5 6 7", 3, 3, []string{"000002", "000003", "000005", "000006"}},
		{"records-v1", "2 3", 1, 1, nil},
	} {
		t.Run(c.fixture, func(t *testing.T) {
			for _, run := range c.editShowsAtFirst {
				h := newHistory(t, c.fixture)
				h.edit(run)
				h.end(h.begin())
				h.expect(run + " has been changed")
			}
			h := newHistory(t, c.fixture)
			h.expect()
			h.end(h.begin())
			h.expectOrder(c.order)
			if found := h.expect(); found.Receipts != c.sealed || found.Unchained != c.older {
				t.Errorf("found %+v", found)
			}
			h.replace(RunPath(h.path, "000002", ReceiptFile), `"version"`, ` "version"`)
			h.expect("000002 has been changed")
		})
	}
}

func TestAChainOfVersionTwoReadsWithoutLoss(t *testing.T) {
	h := newHistory(t, "chain-v2")
	want, err := h.Read(string(chainNote))
	h.must(err)
	h.must(h.writeChain(h.readChain()))
	if got, _ := h.Read(string(chainNote)); !bytes.Equal(got, want) {
		t.Errorf("it read as %s", got)
	}
}
