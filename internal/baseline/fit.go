package baseline

import (
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/proof"
)

// ErrUnfit means that the baseline was changed, and that no task can start.
var ErrUnfit = errors.New("the baseline was changed, but the machine cannot take a task")

// withoutCaller returns the enrolment as an operator's command is to see it: no task inherits
// that command's variables, so they are neither residue nor to be recorded.
func withoutCaller(e *enrolment.Enrolment) *enrolment.Enrolment {
	other := *e
	other.Options.Environ = nil
	return &other
}

// scrub returns a verdict on the machine alone. That a task has lost an output, or leaked a secret, is in its own receipt.
func scrub(ctx context.Context, e *enrolment.Enrolment) (*audit.Report, error) {
	controller := lifecycle.Of(withoutCaller(e))
	ofTask := func(c audit.Check) bool {
		return c.Name == audit.HandoverCheck || c.Name == audit.LeakCheck || c.Name == audit.RevocationCheck
	}
	first, err := controller.Scrub(ctx, lifecycle.ScrubOptions{})
	if err != nil || !slices.ContainsFunc(first.Checks, ofTask) {
		return first, err
	}
	second, err := controller.Scrub(ctx, lifecycle.ScrubOptions{})
	if second != nil {
		second.Findings = append(slices.DeleteFunc(first.Findings, audit.Finding.Remains), second.Findings...)
	}
	return second, err
}

// prove scrubs a machine whose baseline has just been changed, and fails unless that ends clean.
func prove(ctx context.Context, e *enrolment.Enrolment) (*audit.Report, error) {
	report, err := scrub(ctx, e)
	switch {
	case err != nil:
		return report, unfit(err)
	case report.Verdict() != audit.Clean && !e.Observing():
		return report, ErrUnfit
	}
	return report, nil
}

// checkCovered is prove without a wipe: it fails for a gap that the next scrub would not close.
func checkCovered(ctx context.Context, e *enrolment.Enrolment) (*audit.Report, error) {
	report, err := lifecycle.Of(withoutCaller(e)).Audit(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, unfit(err)
	}
	lasts := func(gap audit.Gap) bool { // any other may be the doing of residue, or of a boot that is yet to be recorded
		ofResidue := len(report.Findings) > 0 && below(e.Roots(), gap.Name)
		return !gap.Acknowledged && (!ofResidue && e.ThisBoot() != nil || slices.Contains(e.Baseline.Uncovered, gap.Name))
	}
	if !e.Observing() && slices.ContainsFunc(report.Gaps, lasts) {
		return report, ErrUnfit
	}
	return report, nil
}

func unfit(cause error) error {
	if errors.Is(cause, context.Canceled) {
		return fault.New("run `scrub --verify`", "the baseline was changed, but the machine has not been checked against it")
	}
	return fault.New(fault.Cure(cause), "%s: %s", ErrUnfit, enrolment.Cause(cause))
}
