package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
)

const indent = "  "

// writeJSON writes what one encoding of the masked report r would, but a batch of
// findings at a time, since an encoding holds its whole text several times over.
func writeJSON(w io.Writer, r *audit.Report) error {
	if len(r.Findings) <= batchSize {
		return escape.JSON(w, r, indent)
	}
	// One finding stands for them all: one that remains, if any does, for the verdict's sake.
	decisive := max(slices.IndexFunc(r.Findings, audit.Finding.Remains), 0)
	frame := *r
	frame.Findings = r.Findings[decisive : decisive+1]
	head, _, tail, err := encodeInParts(&frame)
	if err != nil {
		return err
	}
	lead := head + findingsOpen
	for batch := range slices.Chunk(r.Findings, batchSize) {
		_, findings, _, err := encodeInParts(&audit.Report{Findings: batch})
		if err != nil {
			return err
		}
		if _, err := io.WriteString(w, lead+findings); err != nil {
			return err
		}
		lead = ",\n"
	}
	_, err = io.WriteString(w, findingsClose+tail)
	return err
}

// No string can imitate these, since JSON escapes a line end in one.
const (
	findingsOpen  = "\n" + indent + `"findings": [` + "\n"
	findingsClose = "\n" + indent + "]"
)

// encodeInParts cuts the JSON of a report with findings at findingsOpen and findingsClose.
func encodeInParts(r *audit.Report) (head, findings, tail string, err error) {
	var text strings.Builder
	err = escape.JSON(&text, r, indent)
	head, rest, _ := strings.Cut(text.String(), findingsOpen)
	findings, tail, _ = strings.Cut(rest, findingsClose)
	return head, findings, tail, err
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
	text = bom.Decode(text)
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
