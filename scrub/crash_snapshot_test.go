package scrub

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/state"
)

// byCheckpoint succeeds only with the code 0, which must mean that the snapshot is saved.
func byCheckpoint(ctx context.Context, where Options, task RunOptions) (*audit.Report, error) {
	task.From, task.Save = "chain", "chain"
	result, err := Run(ctx, where, task)
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("exit %d", result.Code)
	}
	return result.Report, err
}

func TestASnapshotThatIsCutShortIsTheOldOneOrTheNew(t *testing.T) {
	atEveryStep(t, boxtest.Needs{Root: true, Scrub: true}, "snapshot", 23, func(box *boxtest.Machine) func(func() bool) {
		m := crashMachine{Machine: box}
		m.Sh("scrub init --user runner --workspace /workspace --yes; scrub run --save chain -- true")
		round, old := 0, ""
		m.T.Cleanup(func() {
			if old == "" {
				m.T.Error("nothing was ever saved")
			}
		})
		return func(attempt func() bool) {
			round++
			m.assign(fmt.Sprintf("rm -rf gone*; mkdir -p d gone%d; for f in top d/f gone%[1]d/f; do echo %[1]d > $f; done", round))
			claimed := attempt()
			now := m.Sh(`scrub run --from chain --dir /workspace -- sh -c 'grep -r . | sort; find . -type f -links +1' 2> /dev/null`)
			isNew := now == strings.ReplaceAll("d/f:N\ngoneN/f:N\ntop:N\n", "N", fmt.Sprint(round))
			if !isNew && (claimed || now != old) {
				m.T.Fatalf("success was claimed: %t; the next task has\n%s", claimed, now)
			}
			old = now
			receipt, err := state.ReadReceipt(crashState, m.finishedRun())
			if err == nil && len(receipt.Incomplete) == 0 && isNew != (receipt.Saved != nil && receipt.Saved.Digest != "") {
				m.T.Errorf("it was saved: %t; the receipt says %+v", isNew, receipt.Saved)
			}
			m.expect("find /workspace "+crashState+"/views -mindepth 1; ls "+crashState+"/saved/work | grep -v tidying", "")
		}
	})
}
