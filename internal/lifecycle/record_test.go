package lifecycle

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
)

func TestARecordOfVersionOneReadsWithoutLoss(t *testing.T) {
	const dir = "../../testdata/formats/records-v1"
	stored, err := readRecord(dir)
	if err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(stored)
	if want, _ := os.ReadFile(filepath.Join(dir, recordFile)); string(got)+"\n" != string(want) {
		t.Errorf("it read as %s", got)
	}
}

func TestABadTaskRecordNamesItsCure(t *testing.T) {
	for text, cure := range map[string]string{
		`{"version":2,"novel":1}`:               "newer scrub",
		`{"version":1,"opfn":{}}`:               "reinstate",
		`{"version":1,"open":{"run":"../../"}}`: "reinstate",
		`{"count":1}`:                           "reinstate",
		``:                                      "reinstate",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, recordFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readRecord(dir); !strings.Contains(fault.Cure(err), cure) {
			t.Errorf("%q: %v, %q", text, err, fault.Cure(err))
		}
	}
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, recordFile), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := readRecord(dir); err == nil {
		t.Error("a pipe was read as a record")
	}
}

func TestANeighbourCountsWhileItsTaskMayBeAlive(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		parent := t.TempDir()
		site := enrolment.Site{User: &account.User{Name: "runner"}, Store: state.At(filepath.Join(parent, "runner"))}
		self, err := proc.Identify(os.Getpid())
		if err != nil {
			t.Fatal(err)
		}
		for name, c := range map[string]struct {
			open *openTask
			want int
		}{
			"idle":         {nil, 0},
			"held":         {&openTask{Run: "000001", Boot: proc.Boot(), Holder: self}, 1},
			"no holder":    {&openTask{Run: "000001", Boot: proc.Boot()}, 1},
			"reused pid":   {&openTask{Run: "000001", Boot: proc.Boot(), Holder: proc.Process{PID: self.PID, Start: self.Start + 1}}, 0},
			"earlier boot": {&openTask{Run: "000001", Boot: "before", Holder: self}, 0},
		} {
			for _, user := range []string{"runner", "other"} {
				m.Sh("mkdir -p " + filepath.Join(parent, user, "baseline/manifest"))
				if err := state.WriteRecord(filepath.Join(parent, user, recordFile), &record{Version: 1, Open: c.open}); err != nil {
					t.Fatal(err)
				}
			}
			if got := busyNeighbours(site); len(got) != c.want || c.want == 1 && got[0].Name != "other" {
				t.Errorf("%s: the neighbours are %v", name, got)
			}
		}
	})
}
