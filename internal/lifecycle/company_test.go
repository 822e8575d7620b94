package lifecycle

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

func TestOnlyATaskThatIsFreshAndConfinedIsSociable(t *testing.T) {
	for _, fresh := range []string{"nothing", "flag", "policy"} {
		for _, confined := range []string{"nothing", "flag", "policy"} {
			policy := &rules.Policy{Task: rules.Task{Fresh: fresh == "policy"}, Confine: rules.Confine{Required: confined == "policy"}}
			if got := Sociable(policy, fresh == "flag", confined == "flag"); got != (fresh != "nothing" && confined != "nothing") {
				t.Errorf("fresh by %s, confined by %s: %v", fresh, confined, got)
			}
		}
	}
}

func TestATaskQueuesOnlyBehindLiveCompany(t *testing.T) {
	alive := ledger.Task{Confined: true, Holder: ledger.Identify(os.Getpid())}
	dead, unconfined := alive, alive
	dead.Holder, unconfined.Confined = proc.Process{PID: alive.Holder.PID, Start: alive.Holder.Start + 1}, false
	for name, c := range map[string]struct {
		parallel int
		open     []ledger.Task
		soiled   bool
		want     bool
	}{
		"alone":                       {1, nil, false, false},
		"below the default":           {0, slices.Repeat([]ledger.Task{alive}, defaultParallel-1), false, false},
		"at the default":              {0, slices.Repeat([]ledger.Task{alive}, defaultParallel), false, true},
		"below parallel":              {2, []ledger.Task{alive}, false, false},
		"at parallel":                 {2, []ledger.Task{alive, alive}, false, true},
		"beside the dead":             {2, []ledger.Task{alive, dead, dead}, false, false},
		"beside one without a holder": {1, []ledger.Task{{Confined: true}}, false, true},
		"to be refused, not queued":   {1, []ledger.Task{unconfined}, false, false},
		"a wipe is owed":              {0, []ledger.Task{alive}, true, true},
		"a wipe that it can do":       {0, []ledger.Task{dead}, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				if err != nil {
					t.Fatal(err)
				}
			}
			setup := enrolment.Setup{Site: enrolment.Site{Store: state.At(t.TempDir())}, Policy: &rules.Policy{Task: rules.Task{Parallel: c.parallel}}}
			must(setup.Store.Lock())
			defer setup.Store.Unlock()
			tasks := ledger.Of(setup.With(&state.Manifest{}, nil))
			for i, task := range c.open {
				task.Run, task.Strategy, task.Space = fmt.Sprintf("%06d", i+1), ledger.Overlay, fmt.Sprint("view", i)
				must(tasks.Open(task))
			}
			if c.soiled {
				must(tasks.Soiled())
			}
			if got := MustQueue(setup); got != c.want {
				t.Errorf("it must queue: %v", got)
			}
		})
	}
}
