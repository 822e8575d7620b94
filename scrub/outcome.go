package scrub

import (
	"cmp"
	"io"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/task"
)

// Failed says whose failure a result is, with the error that came with it: "scrub",
// "task", or "" for none.
func (r RunResult) Failed(err error) string {
	unclean := r.Report != nil && r.Report.Verdict() != audit.Clean && !r.Report.Observe
	unrunnable := r.Code == task.ExitNoExec || r.Code == task.ExitNotFound
	switch {
	case r.Receipt == nil, unclean, err != nil && !unrunnable:
		return "scrub"
	case r.Receipt.Exit != nil && *r.Receipt.Exit != 0:
		return "task"
	}
	return ""
}

// WriteReceipt writes a result as one JSON object: its receipt, with "failed" and "error".
// The keys that a harness reads are there even if the task never began.
func (r RunResult) WriteReceipt(w io.Writer, err error) error {
	receipt := cmp.Or(r.Receipt, &audit.Receipt{Version: audit.Schema})
	file := struct {
		*audit.Receipt
		Incomplete  []string           `json:"incomplete"`
		Exit        *int               `json:"exit"`
		Verdict     string             `json:"verdict"`
		Labels      audit.Labels       `json:"labels"`
		Outputs     *audit.Outputs     `json:"outputs"`
		Tripwires   []string           `json:"tripwires"`
		Connections []audit.Connection `json:"connections"`
		Failed      string             `json:"failed"`
		Error       string             `json:"error"`
	}{
		Receipt: receipt, Exit: receipt.Exit, Verdict: receipt.Verdict, Labels: receipt.Labels, Outputs: receipt.Outputs, Failed: r.Failed(err),
		Tripwires: append([]string{}, receipt.Tripwires...), Connections: append([]audit.Connection{}, receipt.Connections...),
		Incomplete: append([]string{}, receipt.Incomplete...),
	}
	if r.Receipt == nil && r.Gate != nil {
		file.Verdict, file.Error = string(r.Gate.Verdict()), "the gate stayed shut"
	}
	if err != nil {
		file.Error = redact.Name(err.Error())
	}
	return escape.JSON(w, file, "  ")
}
