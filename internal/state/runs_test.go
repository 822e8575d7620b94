package state

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/scrub/scrub/audit"
)

func TestRunsAreNumberedInOrderPastWhatIsInTheWay(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(WriteReceipt(dir, &audit.Receipt{Run: "999998"}), os.Symlink("/", RunPath(dir, "999999", "")), NewRun(dir, &audit.Receipt{})); err != nil {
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

func TestAReceiptOfVersionOneReadsWithoutLoss(t *testing.T) {
	const dir = "../../testdata/formats/records-v1"
	receipts, err := Receipts(dir)
	if err != nil || len(receipts) != 1 {
		t.Fatal(receipts, err)
	}
	got, _ := json.Marshal(receipts[0])
	if want, _ := os.ReadFile(RunPath(dir, receipts[0].Run, ReceiptFile)); string(got)+"\n" != string(want) {
		t.Errorf("it read as %s", got)
	}
}
