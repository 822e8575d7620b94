package strategy

import (
	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/sys/proc"
)

// WhyNotSave returns "" for a task that may save what it has warmed, and has succeeded.
func (h Host) WhyNotSave(t *ledger.Task) string {
	if t == nil {
		return "no task is open"
	}
	switch receipt := h.Log.Receipt(t); {
	case receipt.Warm == nil:
		return "the task had no warm folders"
	case !receipt.Warm.MaySave:
		return receipt.Warm.NotSaved
	case runlog.Failed(receipt), receipt.Result != "" && receipt.Result != audit.JobSucceeded:
		return "the task did not succeed"
	case receipt.Result == "" && receipt.Command == audit.BeginCommand && t.Job == "":
		return "its result is unknown; `scrub end --exit CODE` gives it"
	case receipt.Result == "":
		return "its result is unknown"
	case t.Boot != proc.Boot():
		return "the machine was restarted meanwhile"
	}
	return ""
}

// Saves is WhyNotSave as a test, for a run.
func (h Host) Saves(run string) bool {
	record, err := h.Ledger.Read()
	return err == nil && h.WhyNotSave(record.Task(run)) == ""
}
