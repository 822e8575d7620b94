package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
)

// writeJSON writes a document that is also safe to print. JSON allows raw
// characters that a terminal or a CI runner acts on, such as U+202E and the "##"
// of a workflow command. They occur only in strings, so they can become \u
// escapes without a change to any value.
func writeJSON[T *audit.Report | *sarifLog](out *bytes.Buffer, document T) error {
	text, err := json.MarshalIndent(document, "", "  ")
	if err != nil {
		return err
	}
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r > '~' && !unicode.IsPrint(r) || bytes.HasPrefix(text, []byte("##")) {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(out, `\u%04x`, unit)
			}
		} else {
			out.Write(text[:size])
		}
		text = text[size:]
	}
	return out.WriteByte('\n')
}

const largestReport = 256 << 20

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
