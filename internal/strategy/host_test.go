package strategy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
)

func TestANeighbourCountsWhileItsTaskMayBeAlive(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		parent := t.TempDir()
		site := enrolment.Site{User: &account.User{Name: "runner"}, Store: state.At(filepath.Join(parent, "runner"))}
		self, err := proc.Identify(os.Getpid())
		if err != nil {
			t.Fatal(err)
		}
		for name, c := range map[string]struct {
			open *ledger.Task
			want int
		}{
			"idle":         {nil, 0},
			"held":         {&ledger.Task{Phase: ledger.Active, Run: "000001", Boot: proc.Boot(), Holder: self}, 1},
			"no holder":    {&ledger.Task{Phase: ledger.Active, Run: "000001", Boot: proc.Boot()}, 1},
			"reused pid":   {&ledger.Task{Phase: ledger.Active, Run: "000001", Boot: proc.Boot(), Holder: proc.Process{PID: self.PID, Start: self.Start + 1}}, 0},
			"earlier boot": {&ledger.Task{Phase: ledger.Active, Run: "000001", Boot: "before", Holder: self}, 0},
		} {
			for _, user := range []string{"runner", "other"} {
				m.Sh("mkdir -p " + filepath.Join(parent, user, "baseline/manifest"))
				record := &ledger.Record{Version: 2}
				if c.open != nil {
					record.Tasks = append(record.Tasks, c.open)
				}
				if err := state.WriteRecord(filepath.Join(parent, user, "task.json"), record); err != nil {
					t.Fatal(err)
				}
			}
			if got := busyNeighbours(site); len(got) != c.want || c.want == 1 && got[0].Name != "other" {
				t.Errorf("%s: the neighbours are %v", name, got)
			}
		}
	})
}
