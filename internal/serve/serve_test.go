package serve

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/preset"
)

func TestThePauseDoublesFromASecondToAMinute(t *testing.T) {
	s := &server{}
	for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 32, 60, 60} {
		s.backOff()
		if s.pause != seconds*time.Second {
			t.Fatalf("%s, want %d seconds", s.pause, seconds)
		}
	}
}

func TestServeGoesOnUntilItIsStoppedRetiredOrDone(t *testing.T) {
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for name, c := range map[string]struct {
		ctx        context.Context
		most, jobs int
		report     *audit.Report
		want       bool
	}{
		"without a limit":  {t.Context(), 0, 999, nil, true},
		"below its limit":  {t.Context(), 2, 1, nil, true},
		"at its limit":     {t.Context(), 2, 2, nil, false},
		"while not proven": {t.Context(), 0, 0, &audit.Report{}, true},
		"retired":          {t.Context(), 0, 0, &audit.Report{Retired: "old"}, false},
		"stopped":          {stopped, 0, 0, nil, false},
	} {
		s := &server{Options: Options{MaxTasks: c.most}, jobs: c.jobs, status: status{report: c.report}}
		if got := s.goesOn(c.ctx); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestTheCallersWishesLieOverThePresets(t *testing.T) {
	launch := preset.Launch{Command: []string{"preset"}, Dir: "/preset", Env: []string{"A=preset"}}
	for want, o := range map[[3]string]Options{
		{"preset", "/preset", "A=preset"}: {},
		{"caller", "/caller", "A=caller"}: {Command: []string{"caller"}, Dir: "/caller", Env: []string{"A=caller"}},
	} {
		run := (&server{Options: o}).runOptions(nil, launch)
		if got := [3]string{run.Command[0], run.Dir, run.Env[len(run.Env)-1]}; got != want || !slices.Contains(run.Env, "A=preset") {
			t.Errorf("%+v, want %q", run, want)
		}
	}
}
