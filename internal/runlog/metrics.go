package runlog

import (
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

// scrapeTime is how long a task's findings stay in the metrics at the least, however soon the next task ends.
const scrapeTime = 5 * time.Minute

// ForMetrics returns a report with the last task's warm folders and findings, and with the secrets that any
// other has lately exposed. A gate that follows at once would otherwise hide those from every scrape.
func (l *Log) ForMetrics(r *audit.Report) *audit.Report {
	const mostRuns = 64
	filled := withLastWarm(l.e.StateDir(), r)
	runs, _ := state.Runs(l.e.StateDir()) // without them there is nothing to add
	last := r.Command == audit.BeginCommand && len(r.Findings) == 0
	for _, run := range slices.Backward(runs[max(0, len(runs)-mostRuns):]) {
		receipt, err := state.ReadReceipt(l.e.StateDir(), run)
		if err != nil || receipt.Ended.IsZero() || receipt.Act != "" {
			continue
		}
		if !last && time.Since(receipt.Ended) > scrapeTime {
			break
		}
		if last || receipt.Residue[string(rules.Credential)] > 0 {
			filled.Findings = withEarlier(filled.Findings, l.gone(run), last)
		}
		last = false
	}
	return filled
}

// gone returns what a run's scrub has taken away. What it left is in every later report.
func (l *Log) gone(run string) []audit.Finding {
	r, err := l.Report(run)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(r.Findings, audit.Finding.Remains)
}

func withEarlier(findings, earlier []audit.Finding, all bool) []audit.Finding {
	findings = slices.Clip(findings)
	for _, f := range earlier {
		counted := func(other audit.Finding) bool { return other.Fingerprint == f.Fingerprint && other.Name == f.Name }
		if all || f.Fingerprint != "" && !slices.ContainsFunc(findings, counted) {
			findings = append(findings, f)
		}
	}
	return findings
}
