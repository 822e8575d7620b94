package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/escape"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
)

func writeJSON[T *audit.Report | *sarifLog](out *bytes.Buffer, document T) error {
	return escape.JSON(out, document, "  ")
}

const (
	largestReport = 256 << 20
	// No finding, row, survivor or gap that scrub writes is shorter than this.
	shortestItem = 16
	mostItems    = 1 << 20
	mostMembers  = 16 * mostItems
)

// Read reads a report in the JSON format. It refuses a newer schema, and a
// report whose verdict does not follow from its content.
func Read(r io.Reader) (*audit.Report, error) {
	const cure = "give it a file that scrub wrote with --format json"
	text, err := io.ReadAll(io.LimitReader(r, largestReport+1))
	if err != nil {
		return nil, fmt.Errorf("read the report: %w", err)
	}
	if len(text) > largestReport {
		return nil, fault.New(cure, "a report may be at most %s", Size(largestReport))
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if err := bounded.CheckJSON(text, bounded.JSONLimits{Items: min(mostItems, 1000+len(text)/shortestItem), Members: mostMembers}); err != nil {
		return nil, fault.New(cure, "cannot read the report: %w", err)
	}
	var head struct {
		Schema  int           `json:"schema"`
		Verdict audit.Verdict `json:"verdict"`
	}
	switch err := json.Unmarshal(text, &head); {
	case head.Schema > audit.Schema:
		return nil, fault.New("upgrade scrub", "the report has schema %d, and this scrub reads schema %d", head.Schema, audit.Schema)
	case err != nil:
		return nil, fault.New(cure, "not a scrub report: %w", err)
	case head.Schema < 1:
		return nil, fault.New(cure, "not a scrub report: it has no schema")
	}
	var report audit.Report
	if err := json.Unmarshal(text, &report); err != nil {
		return nil, fault.New(cure, "the report is damaged: %w", err)
	}
	if report.Verdict() != head.Verdict {
		return nil, fault.New(cure, "the report says %.20q, but its content says %q", head.Verdict, report.Verdict())
	}
	return &report, nil
}
