package scrub

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

func savingWarm(enter entry) entry {
	return func(ctx context.Context, where Options, task RunOptions) (*audit.Report, error) {
		task.SaveWarm = true
		return enter(ctx, where, task)
	}
}

func TestASaveThatIsCutShortLeavesTheOldVersionOrTheNew(t *testing.T) {
	t.Parallel()
	const show = "scrub run -- sh -c 'cd ~/cache; grep -r . | sort' 2> /dev/null"
	for _, operation := range []string{"save", "save-fresh"} {
		t.Run(operation, func(t *testing.T) {
			atEveryStep(t, boxtest.Needs{Root: true, Scrub: true}, operation, 41, func(m *boxtest.Machine) func(func() bool) {
				m.Sh(`scrub init --user runner --workspace /workspace --yes
					printf '[[warm]]\npath = "~/cache"\n' >> /etc/scrub/runner.toml; scrub baseline update --yes`)
				round, old := 0, ""
				m.T.Cleanup(func() {
					if old == "" {
						m.T.Error("nothing was ever saved")
					}
				})
				return func(attempt func() bool) {
					round++
					script := fmt.Sprintf("mkdir -p ~/cache; cd ~/cache; rm -rf gone*; mkdir -p d gone%d; for f in top d/f gone%[1]d/f; do echo %[1]d > $f; done", round)
					if err := os.WriteFile(taskScript, []byte(script), 0o644); err != nil {
						m.T.Fatal(err)
					}
					attempt()
					now := m.Sh(show)
					if whole := strings.ReplaceAll("d/f:N\ngoneN/f:N\ntop:N\n", "N", fmt.Sprint(round)); now != old && now != whole {
						m.T.Fatalf("the next task has neither version, but\n%s", now)
					}
					old = now
					m.Sh("test ! -e ~runner/cache; not grep scrub-warm /proc/mounts; ls /var/lib/scrub/runner/saved/work | not grep '^0'")
				}
			})
		})
	}
}
