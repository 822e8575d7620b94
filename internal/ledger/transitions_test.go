package ledger

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

const one, two = "000001", "000002"

// ledgerWith returns a locked ledger, in a folder of the test's own, with these tasks open.
func ledgerWith(t *testing.T, tasks ...Task) *Ledger {
	t.Helper()
	setup := enrolment.Setup{Site: enrolment.Site{Store: state.At(t.TempDir())}, Policy: &rules.Policy{}}
	must(t, setup.Store.Lock())
	t.Cleanup(setup.Store.Unlock)
	l := Of(setup.With(&state.Manifest{}, nil))
	for _, task := range tasks {
		must(t, l.Open(task))
	}
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func stored(t *testing.T, l *Ledger) *Record {
	t.Helper()
	r, err := ReadAt(l.e.StateDir())
	must(t, err)
	return r
}

func inPlace(run string) Task { return Task{Run: run, Strategy: InPlace} }
func inView(run string) Task  { return Task{Run: run, Strategy: Overlay, Space: "view" + run} }

func start(t *testing.T, l *Ledger, run string, secrets ...string) int {
	t.Helper()
	var tokens []Token
	for _, name := range secrets {
		tokens = append(tokens, Token{Name: name})
	}
	number, err := l.Starting(run, Command{Tokens: tokens})
	must(t, err)
	return number
}

func TestAnyPhaseMayFollowAnyButEnded(t *testing.T) {
	phases := []Phase{Active, Closing, Ended}
	for _, from := range phases {
		for _, to := range append(phases, "novel") {
			l := ledgerWith(t, inView(one), inView(two))
			must(t, l.Advance(one, from))
			must(t, l.Advance(one, to))
			want := to
			if from == Ended || to == "novel" {
				want = from
			}
			if r := stored(t, l); r.Task(one).Phase != want || r.Task(two).Phase != Active {
				t.Errorf("%s, then %s: it is %s, and the task beside it %s", from, to, r.Task(one).Phase, r.Task(two).Phase)
			}
		}
	}
}

func TestNoTransitionIsMadeWithoutTheLock(t *testing.T) {
	l := ledgerWith(t, inPlace(one))
	before := stored(t, l)
	l.e.Store.Unlock()
	for name, transition := range map[string]func() error{
		"open":     func() error { return l.Open(inView(two)) },
		"advance":  func() error { return l.Advance(one, Ended) },
		"soiled":   l.Soiled,
		"retire":   func() error { return l.Retire("old") },
		"scrubbed": func() error { return l.Scrubbed(Scrub{Run: one, Clean: true}) },
	} {
		if err := transition(); !errors.Is(err, enrolment.ErrReadOnly) || !reflect.DeepEqual(stored(t, l), before) {
			t.Errorf("%s: %v, and the record is %+v", name, err, stored(t, l))
		}
	}
}

func TestACommandStrikesOnlyItsOwnTokens(t *testing.T) {
	l := ledgerWith(t, inView(one), inView(two))
	start(t, l, one, "SHARED")
	second := start(t, l, one, "SHARED", "REVOKED", "STUCK")
	start(t, l, two)
	start(t, l, two, "REVOKED")
	must(t, l.Finished(one, Outcome{Number: second, StillLive: []Token{{Name: "STUCK", Why: "it timed out"}}}))
	r := stored(t, l)
	want := []Token{{Name: "SHARED", Run: one, Command: 1}, {Name: "REVOKED", Run: two, Command: 2}, {Name: "STUCK", Run: one, Command: 2, Why: "it timed out"}}
	if !reflect.DeepEqual(r.Tokens, want) {
		t.Fatalf("%+v, want %+v", r.Tokens, want)
	}
	for inUse, want := range map[string][]string{one: {"REVOKED", "STUCK"}, two: {"SHARED", "STUCK"}, "": {"SHARED", "REVOKED", "STUCK"}} {
		got := r.LiveTokens(func(task *Task) bool { return task.Run == inUse })
		if !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("with run %q in use: %q, want %q", inUse, got, want)
		}
	}
}

func TestOnlyACommandThatCouldChangeItsMountsIsUnreadUntilItEnds(t *testing.T) {
	row := audit.Row{Name: "mount table", Result: audit.CheckPassed}
	for name, c := range map[string]struct {
		task         Task
		confined     bool
		unread, rows int
	}{
		"in place":            {inPlace(one), false, 0, 0},
		"in a view":           {inView(one), false, 1, 1},
		"confined, in a view": {inView(one), true, 0, 1},
	} {
		l := ledgerWith(t, c.task)
		for range 2 {
			number, err := l.Starting(one, Command{Confined: c.confined})
			must(t, err)
			during := stored(t, l).Task(one)
			must(t, l.Finished(one, Outcome{Number: number, Confined: c.confined, Isolation: []audit.Row{row}}))
			if after := stored(t, l).Task(one); during.Unread != c.unread || after.Unread != 0 || len(after.Isolation) != c.rows {
				t.Errorf("%s: %+v, then %+v", name, during, after)
			}
		}
	}
}

func TestOnlyACleanWipePaysWhatTheMachineIsOwed(t *testing.T) {
	for name, task := range map[string]Task{"in place": inPlace(one), "in a view": inView(one), "a scrub alone": {}} {
		for _, owed := range []bool{false, true} {
			for _, clean := range []bool{false, true} {
				l := ledgerWith(t)
				if task.Run != "" {
					must(t, l.Open(task))
				}
				if owed {
					must(t, l.Soiled())
				}
				must(t, l.Scrubbed(Scrub{Run: task.Run, Clean: clean}))
				want := !clean || owed && task.Isolated()
				if r := stored(t, l); r.Unclean != want || len(r.Tasks) > 0 {
					t.Errorf("%s, owed %v, clean %v: %+v", name, owed, clean, r)
				}
			}
		}
	}
}

func TestAFailedRevocationStaysUntilItWorksOrIsDismissed(t *testing.T) {
	l := ledgerWith(t, inView(one), inView(two))
	expect := func(want ...string) {
		t.Helper()
		if got := stored(t, l).Unrevoked(); !slices.Equal(got, want) {
			t.Fatalf("%q, want %q", got, want)
		}
	}
	number := start(t, l, one, "STUCK")
	start(t, l, two, "IRREVOCABLE")
	expect()
	must(t, l.Finished(one, Outcome{Number: number, StillLive: []Token{{Name: "STUCK", Why: "it timed out"}}}))
	must(t, l.Ended(End{Run: two, Why: "exit status 1"}))
	for _, run := range []string{one, two, ""} {
		must(t, l.Scrubbed(Scrub{Run: run, Clean: true}))
		expect(one, two)
	}
	if got := stored(t, l).Tokens; len(got) != 1 {
		t.Errorf("%+v", got)
	}
	must(t, l.Revoked([]Token{{Name: "STUCK", Run: one, Command: number}}))
	expect(two)
	must(t, l.Dismiss([]string{one}))
	expect(two)
	must(t, l.Dismiss([]string{two}))
	expect()
}

func TestARetirementKeepsItsFirstReasonUntilItIsLifted(t *testing.T) {
	l := ledgerWith(t, inPlace(one))
	if lifted, err := l.Reinstate(); lifted || err != nil || stored(t, l).Count != 1 {
		t.Fatalf("with nothing to lift: %v, %v, %+v", lifted, err, stored(t, l))
	}
	must(t, l.Retire(""))
	must(t, l.Scrubbed(Scrub{Run: one, Clean: true, RetireFor: "first"}))
	must(t, l.Retire("second"))
	if why := stored(t, l).Retired.Why; why != "first" {
		t.Errorf("it retired for %q", why)
	}
	lifted, err := l.Reinstate()
	if r := stored(t, l); !lifted || err != nil || r.Retired != nil || r.Count != 0 || !r.Unclean {
		t.Errorf("%v, %v, %+v", lifted, err, r)
	}
}
