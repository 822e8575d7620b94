package ledger

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/internal/fault"
)

func TestOldRecordsMigrateWithoutLoss(t *testing.T) {
	for _, name := range []string{"records-v1", "task-v1-views"} {
		dir := filepath.Join("../../testdata/formats", name)
		stored, err := ReadAt(dir)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := json.Marshal(stored)
		want, _ := os.ReadFile(filepath.Join("../../testdata/formats/task-v2", name+".json"))
		if string(got)+"\n" != string(want) {
			t.Errorf("%s read as %s", name, got)
		}
		again := t.TempDir()
		if err := os.WriteFile(filepath.Join(again, recordFile), want, 0o600); err != nil {
			t.Fatal(err)
		}
		if same, err := ReadAt(again); err != nil || !reflect.DeepEqual(same, stored) {
			t.Errorf("version 2 of %s read as %+v, %v", name, same, err)
		}
	}
}

func TestABadTaskRecordNamesItsCure(t *testing.T) {
	for text, cure := range map[string]string{
		`{"version":3,"novel":1}`:               "newer scrub",
		`{"version":1,"opfn":{}}`:               "reinstate",
		`{"version":1,"open":{"run":"../../"}}`: "reinstate",
		`{"count":1}`:                           "reinstate",
		``:                                      "reinstate",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, recordFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadAt(dir); !strings.Contains(fault.Cure(err), cure) {
			t.Errorf("%q: %v, %q", text, err, fault.Cure(err))
		}
	}
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, recordFile), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadAt(dir); err == nil {
		t.Error("a pipe was read as a record")
	}
}

func TestStoredFailuresOfRevocationStillOpen(t *testing.T) {
	stored, err := ReadAt("../../testdata/formats/task-v2-unrevoked")
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(stored.Unrevoked(), " "); got != "000001 000002" || stored.Ends[0].Labels.Team != "web" {
		t.Errorf("%s: %+v", got, stored)
	}
}
