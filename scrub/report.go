package scrub

import (
	"cmp"
	"io"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
)

// ReportOptions say how to write a report.
type ReportOptions struct {
	Format     string // text, which is the default, json, sarif, junit or markdown
	All        bool   // list every finding, not only the first few of each kind
	CountsOnly bool   // give no names, for a log that another team may read
}

// WriteReport writes a report as the command line does, with secrets masked and a
// task's text escaped.
func WriteReport(w io.Writer, r *audit.Report, o ReportOptions) error {
	format, err := report.ParseFormat(cmp.Or(o.Format, string(report.Text)))
	if err != nil {
		return err
	}
	return report.Write(w, r, format, report.Options{All: o.All, CountsOnly: o.CountsOnly})
}

// ExitCode returns the command line's for a report: 0 clean, 1 residue or a leak,
// 2 could not tell, 3 retire this machine.
func ExitCode(r *audit.Report) int { return report.ExitCode(r, "") }

// Hint returns what to do about an error of this module, or "".
func Hint(err error) string { return fault.Cure(err) }
