package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// crowdSteps are what each holder of a task can do. DELAY is when a kill comes.
const crowdSteps = `
	begin() { run=$(scrub begin --fresh --confine --holder $$ --label "task=$TASK" --format json | sed -n 's/^  "run": "\(.*\)".*/\1/p'); }
	x() { scrub exec --run "$run" --dir /workspace "$@"; }
	daemon='test ! -e own; echo $0 > own; head -c 100000 /dev/zero > /tmp/own; ipcmk -M 4096 > /dev/null; setsid sleep 7100 & echo $! > daemon'
	serve() { x -- sh -ec "$daemon" "$TASK"; }
	check() { x -- sh -ec 'kill -0 $(cat daemon); test $(cat own) = $0' "$TASK"; }
	cut_short() { "$@" & local victim=$!; sleep "$DELAY"; kill -9 $victim 2> /dev/null || true; wait $victim || true; }
`

var crowdLives = []struct{ name, script string }{
	{"overlapping commands", `begin; serve; x -- sh -c 'until test -e go; do sleep 0.1; done' & first=$!; x -- touch go; wait $first; check; scrub end --run $run`},
	{"a time-out", `begin; serve; x --timeout 50ms -- sh -c 'setsid sleep 7100 & sleep 7100' || test $? = 124; check; scrub end --run $run`},
	{"run", `scrub run --fresh --confine --dir /workspace -- sh -ec "$daemon" "$TASK"`},
	{"an end under a command", `begin; serve; x -- sleep 7100 & sleep $DELAY; scrub end --run $run; wait`},
	{"a killed exec", `begin; serve; cut_short exec scrub exec --run $run -- sh -c 'setsid sleep 7100 & sleep 7100'; check; scrub end --run $run || test $? = 2`},
	{"a killed holder", `begin; serve; x -- sleep 7100 & sleep $DELAY; kill -9 $$`},
	{"a killed end", `begin; serve; cut_short exec scrub end --run $run`},
	{"a killed begin", `cut_short exec scrub begin --fresh --confine --holder $$`},
	{"a killed run", `cut_short exec scrub run --fresh --confine --dir /workspace -- sh -ec "$daemon; sleep 7100" "$TASK"`},
}

func TestACrowdOfTasksLeavesNothing(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		tasks, atOnce := 500, 16
		if testing.Short() {
			tasks, atOnce = 2*len(crowdLives), 4
		}
		m.Sh(enrolRunner + fmt.Sprintf(`; printf '[task]\nparallel = %d\nkeep_runs = 3\nhold_size = "128KiB"\n' >> %s; scrub baseline update --yes`, atOnce, runnerPolicy))
		const settle = `for _ in 1 2 3 4; do scrub run --fresh --confine -- true; done; `
		const quiet = `left() { pgrep -af '^(sleep 7100|scrub)' | grep -v '^1 '; }; for _ in $(seq 3000); do left > /dev/null || break; sleep 0.1; done; await-helpers; if left; then exit 1; fi; `
		const traces = `cat /proc/self/mountinfo; ipcs; find /run /tmp /var/tmp /dev/shm /workspace /home/runner /var/lib/scrub -name held -prune -o -print | sed -E 's,/runs/[0-9]+,/runs/N,' | sort`
		const size = `du -sk /var/lib/scrub | cut -f1`
		before, sizeBefore := m.Sh(settle+quiet+traces), strings.TrimSpace(m.Sh(size))

		random, queue := rand.New(rand.NewPCG(m.Seed(), 0)), make(chan func())
		var holders sync.WaitGroup
		for range atOnce {
			holders.Go(func() {
				for live := range queue {
					live()
				}
			})
		}
		for i := range tasks {
			life := crowdLives[i%len(crowdLives)]
			delay := random.Float64() * random.Float64() * float64(atOnce) / 8 // a step takes longer in a greater crowd
			queue <- func() {
				out, code := m.Try(fmt.Sprintf("TASK=%d DELAY=%.3f\n%s\n%s", i, delay, crowdSteps, life.script))
				if code > 0 { // a holder that is killed has none
					t.Errorf("task %d, %s after %.3f s: exit %d\n%s", i, life.name, delay, code, out)
				}
			}
		}
		close(queue)
		holders.Wait()

		// Processes go with no help. Files may wait for the next gate.
		m.Sh(quiet)
		if after := m.Sh(settle + quiet + traces); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
		m.Sh("test $(" + size + ") -le $((" + sizeBefore + " + 256))") // what failed tasks have left is held, up to hold_size
		m.Exit(0, "scrub audit; scrub log --check; scrub status --format json", `"tasks": []`)
	})
}
