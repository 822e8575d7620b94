package scrub

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
)

func TestANeighbourCountsWhileItsTaskMayBeAlive(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		parent := t.TempDir()
		m := &Machine{user: &account.User{Name: "runner"}, store: state.At(filepath.Join(parent, "runner"))}
		self, err := surface.Identify(os.Getpid())
		if err != nil {
			t.Fatal(err)
		}
		for name, c := range map[string]struct {
			open *state.OpenTask
			want int
		}{
			"idle":         {nil, 0},
			"held":         {&state.OpenTask{Run: "000001", Boot: surface.Boot(), Holder: state.Holder(self)}, 1},
			"no holder":    {&state.OpenTask{Run: "000001", Boot: surface.Boot()}, 1},
			"reused pid":   {&state.OpenTask{Run: "000001", Boot: surface.Boot(), Holder: state.Holder{PID: self.PID, Start: self.Start + 1}}, 0},
			"earlier boot": {&state.OpenTask{Run: "000001", Boot: "before", Holder: state.Holder(self)}, 0},
		} {
			for _, user := range []string{"runner", "other"} {
				_ = os.Mkdir(filepath.Join(parent, user), 0o700)
				if err := state.WriteTask(filepath.Join(parent, user), &state.Task{Open: c.open}); err != nil {
					t.Fatal(err)
				}
			}
			if got := m.neighbours(); len(got) != c.want || c.want == 1 && got[0].Name != "other" {
				t.Errorf("%s: the neighbours are %v", name, got)
			}
		}
	})
}
