package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// BootUse says what has happened in this boot.
type BootUse struct{ Task, Scrub bool }

// BootUse reports whether a task has begun in this boot, and whether a scrub has run.
func (c *Controller) BootUse() (BootUse, error) {
	record, err := c.Ledger.Read()
	if err != nil {
		return BootUse{}, err
	}
	return BootUse{Task: record.Boot == proc.Boot() && record.Count > 0, Scrub: record.Scrubbed == proc.Boot()}, nil
}

// CheckIdle refuses while a task is alive whose holder is not asking, on an enrolment that
// may be too damaged to open. A damaged task record is no obstacle.
func CheckIdle(site enrolment.Site) error {
	if record, err := ledger.ReadAt(site.StateDir()); err == nil {
		return record.CheckCaller()
	}
	return nil
}

// OthersTaskMayBeAlive is CheckIdle that also counts a task without a holder, until it is scrubbed.
func OthersTaskMayBeAlive(site enrolment.Site) bool {
	record, err := ledger.ReadAt(site.StateDir())
	if err != nil {
		return false
	}
	unheld := func(t *ledger.Task) bool { return t.MayBeAlive() && !t.Held() && t.Phase != ledger.Ended }
	return record.CheckCaller() != nil || slices.ContainsFunc(record.Tasks, unheld)
}

// Standing is how the machine's service stands.
type Standing struct {
	Retired string // why, if it is
	Unclean bool   // the latest scrub did not end clean
	Verdict string // of the latest scrub that has a receipt
	// Unrevoked names the runs whose revocation or on_end has failed, if there are any.
	Unrevoked string
}

// Standing reads the records, and does not look at the machine.
func (c *Controller) Standing() (s Standing, err error) {
	t, err := c.Ledger.Read()
	if err != nil {
		return s, err
	}
	s.Unclean = t.Unclean
	if runs := t.Unrevoked(); len(runs) > 0 {
		s.Unrevoked = someRuns(runs)
	}
	if t.Retired != nil {
		s.Retired = t.Retired.Why
	}
	runs, _ := state.RunsByEnd(c.StateDir()) // there may be none
	for _, run := range slices.Backward(runs) {
		if receipt, err := state.ReadReceipt(c.StateDir(), run); err == nil && receipt.Verdict != "" && receipt.Command != audit.ApplyCommand {
			s.Verdict = receipt.Verdict
			break
		}
	}
	return s, nil
}

// Notes describes the machine's service, one fact a line, as far as that does not bear on
// whether it can take a task. The lines are not escaped.
func (c *Controller) Notes() (lines []string) {
	record, err := c.Ledger.Read()
	if err != nil {
		return nil
	}
	for _, t := range record.Tasks {
		if !t.Held() && (!t.Isolated() || !t.MayBeAlive()) {
			lines = append(lines, fmt.Sprintf("run %s has not been scrubbed; `scrub --verify` or the next gate does that", t.Run))
		}
	}
	if why := c.Distrust(); why != "" {
		lines = append(lines, why+", so a hostile task could edit scrub's own files; --expect pins them")
	}
	since := record.InService(c.Baseline.Recorded)
	if record.Count > 0 {
		lines = append(lines, fmt.Sprintf("tasks since %s: %d", since.Local().Format(time.DateTime), record.Count))
	}
	unbounded := c.Policy.Reuse == nil || c.Policy.Reuse.MaxLifetime == 0
	if age := time.Since(since); age > 24*time.Hour && unbounded {
		lines = append(lines, fmt.Sprintf("in service for %.1f days with no max_lifetime; a fresh machine is safer than any scrub", age.Hours()/24))
	}
	return append(lines, c.notices(record)...)
}

// notices returns what earlier tasks have left for the operator to see to. Anyone
// may read them.
func (c *Controller) notices(record *ledger.Record) []string {
	return append(record.LiveTokens((*ledger.Task).Held), c.Log.Unshipped()...)
}
