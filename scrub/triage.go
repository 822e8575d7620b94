package scrub

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/inspect"
	"github.com/scrub/scrub/rules"
)

// Apply undoes the given findings of an audit, and only those that are still
// what was seen. It sets files aside as Verify does, and a warning says how they come
// back. The report has each finding with its outcome, and proves nothing.
func (m *Machine) Apply(ctx context.Context, findings []audit.Finding) (*audit.Report, error) {
	return m.controller().Apply(ctx, findings)
}

// Accept makes the given findings of an audit part of the baseline. If any is
// no longer what was seen, it accepts none.
func (m *Machine) Accept(ctx context.Context, findings []audit.Finding) error {
	return m.become(baseline.Accept(ctx, m.e, findings))
}

// KeepFor returns the narrowest policy entry that lets a finding stay, for
// Keep. Glob characters in a name match only themselves. It changes nothing.
func (m *Machine) KeepFor(f audit.Finding, why string) (rules.Keep, error) {
	return inspect.KeepFor(f, m.e.ScanPolicy(), why)
}

// Keep adds an entry to the policy's file, leaving the rest of it as it is.
func (m *Machine) Keep(keep rules.Keep) error { return m.become(baseline.Keep(m.e, keep)) }

// Inspection is a look at a file or a process. Secrets in it are masked, but it is a
// task's text: escape it before it reaches a terminal.
type Inspection struct {
	Summary string   // what Lines are, or what the entry is if there are none
	Lines   []string // of a diff, a preview or a listing
	Diff    bool     // Lines are the hunks of a unified diff from the baseline
}

// Inspect shows a modified file as a diff, an added or deleted one as a
// preview, a folder as a listing and a process as its command. It only describes
// binaries, links and special files. It may run beside an Audit.
func (m *Machine) Inspect(ctx context.Context, f audit.Finding) (*Inspection, error) {
	look, err := inspect.Finding(ctx, f, m.e.ScanPolicy(), m.e.RecordedContent)
	return (*Inspection)(look), err
}

// Preview is Inspect for a finding of AuditKnown, which has no baseline.
func Preview(ctx context.Context, f audit.Finding) (*Inspection, error) {
	look, err := inspect.Finding(ctx, f, rules.Scan{}, nil)
	return (*Inspection)(look), err
}
