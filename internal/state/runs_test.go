package state

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/internal/fault"
)

func TestRecordsOfVersionOneReadWithoutLoss(t *testing.T) {
	const dir = "../../testdata/formats/records-v1"
	task, err := ReadTask(dir)
	if err != nil {
		t.Fatal(err)
	}
	receipts, err := Receipts(dir)
	if err != nil || len(receipts) != 1 {
		t.Fatal(receipts, err)
	}
	taskJSON, _ := json.Marshal(task)
	receiptJSON, _ := json.Marshal(receipts[0])
	for path, got := range map[string][]byte{filepath.Join(dir, TaskFile): taskJSON, RunPath(dir, task.Open.Run, ReceiptFile): receiptJSON} {
		if want, _ := os.ReadFile(path); string(got)+"\n" != string(want) {
			t.Errorf("%s read as %s", path, got)
		}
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
		if err := os.WriteFile(filepath.Join(dir, TaskFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadTask(dir); !strings.Contains(fault.Cure(err), cure) {
			t.Errorf("%q: %v, %q", text, err, fault.Cure(err))
		}
	}
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, TaskFile), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadTask(dir); err == nil {
		t.Error("a pipe was read as a record")
	}
}

func TestRunsAreNumberedInOrderPastStrangers(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(WriteReceipt(dir, &Receipt{Run: "999998"}), os.Symlink("/", RunPath(dir, "999999", "")), NewRun(dir, &Receipt{})); err != nil {
		t.Fatal(err)
	}
	if runs, _ := Runs(dir); !slices.Equal(runs, []string{"999998", "1000000"}) {
		t.Errorf("runs are %q", runs)
	}
	for name, want := range map[string]string{"last": "1000000", "0999998": "999998", "999999": "", "../x": ""} {
		if got, _ := FindRun(dir, name); got != want {
			t.Errorf("%q is run %q", name, got)
		}
	}
}

func TestAFailedPublishLeavesTheOldRecord(t *testing.T) {
	dir := t.TempDir()
	if err := WriteTask(dir, &Task{Count: 7}); err != nil {
		t.Fatal(err)
	}
	err := Publish(filepath.Join(dir, TaskFile), func(io.Writer) error { return syscall.ENOSPC })
	entries, _ := os.ReadDir(dir)
	if task, _ := ReadTask(dir); !errors.Is(err, syscall.ENOSPC) || task.Count != 7 || len(entries) != 1 {
		t.Error(err, task, entries)
	}
}
