// Package scrub is the first import path of [github.com/scrub/scrub/scrub],
// which documents these names and has more. Values pass freely between the two.
package scrub

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/scrub"
)

// The errors of package scrub/scrub.
var (
	ErrEnrolled   = scrub.ErrEnrolled
	ErrNoBaseline = scrub.ErrNoBaseline
)

// AuditOptions is [scrub.AuditOptions].
type AuditOptions = scrub.AuditOptions

// EnrolOptions is [scrub.EnrolOptions].
type EnrolOptions = scrub.EnrolOptions

// Inspection is [scrub.Inspection].
type Inspection = scrub.Inspection

// Machine is [scrub.Machine].
type Machine = scrub.Machine

// Options is [scrub.Options].
type Options = scrub.Options

// Progress is [scrub.Progress].
type Progress = scrub.Progress

// Proposal is [scrub.Proposal].
type Proposal = scrub.Proposal

// Summary is [scrub.Summary].
type Summary = scrub.Summary

// VerifyOptions is [scrub.VerifyOptions].
type VerifyOptions = scrub.VerifyOptions

// AuditKnown calls [scrub.AuditKnown].
func AuditKnown(ctx context.Context, o Options, workspaces []string) (*audit.Report, error) {
	return scrub.AuditKnown(ctx, o, workspaces)
}

// Locate calls [scrub.Locate].
func Locate(o Options) (Options, error) { return scrub.Locate(o) }

// Open calls [scrub.Open].
func Open(o Options) (*Machine, error) { return scrub.Open(o) }

// Preview calls [scrub.Preview].
func Preview(ctx context.Context, f audit.Finding) (*Inspection, error) { return scrub.Preview(ctx, f) }

// Propose calls [scrub.Propose].
func Propose(ctx context.Context, o Options, e EnrolOptions) (*Proposal, error) {
	return scrub.Propose(ctx, o, e)
}

// Rehearse calls [scrub.Rehearse].
func Rehearse(ctx context.Context, home, workspace, stateDir string) (*Machine, error) {
	return scrub.Rehearse(ctx, home, workspace, stateDir)
}

// Scan calls [scrub.Scan].
func Scan(ctx context.Context, o Options, paths []string) (*audit.Report, error) {
	return scrub.Scan(ctx, o, paths)
}

// Uninstall calls [scrub.Uninstall].
func Uninstall(ctx context.Context, o Options, confirm func(stateDir, policyFile string) error) error {
	return scrub.Uninstall(ctx, o, confirm)
}
