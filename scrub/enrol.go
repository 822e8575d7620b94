package scrub

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/rules"
)

// ErrEnrolled means that there is a baseline already.
var ErrEnrolled = baseline.ErrEnrolled

// EnrolOptions shape the policy that Propose writes. If the policy's file
// exists it is used as it is, and only Exclude and Force apply.
type EnrolOptions struct {
	Workspaces  []string
	Exclude     []string // globs to leave out of the baseline, so that the first scrub removes them
	WholeSystem bool
	Force       bool                      // enrol a user that has a desktop session
	Adjust      func(*rules.Policy) error // edits the proposed policy
	Observe     bool                      // make it a trial, in which nothing is removed
	Only        string                    // enrol the files of this one folder, and nothing else
}

// Proposal is an enrolment that has not happened yet.
type Proposal struct {
	Policy               *rules.Policy
	PolicyFile, StateDir string
	NewPolicy            bool // the file does not exist yet
	Files, Bytes         int64
	// Sensitive is what the baseline would preserve for every later task,
	// although rules or the scan for secrets name it.
	Sensitive []audit.Finding
	AtRisk    []audit.Finding // what the first scrub would remove
	Keeps     []audit.Match   // what each glob that saves files matches now
	Warnings  []string

	draft *baseline.Proposal
}

// Propose works out what enrolling would do, and changes nothing.
func Propose(ctx context.Context, o Options, e EnrolOptions) (*Proposal, error) {
	site, err := enrolment.Locate(preset.SparingIdle(o.internal()))
	if err != nil {
		return nil, err
	}
	p, err := baseline.Propose(ctx, site, baseline.Options(e))
	if err != nil {
		return nil, err
	}
	return &Proposal{
		Policy: p.Policy, PolicyFile: p.PolicyFile, StateDir: p.StateDir(), NewPolicy: p.NewPolicy, Files: p.Files, Bytes: p.Bytes,
		Sensitive: p.Sensitive, AtRisk: p.AtRisk, Keeps: p.Keeps, Warnings: p.Warnings, draft: p,
	}, nil
}

// Exclude leaves paths out of the baseline, so that the first scrub removes them.
func (p *Proposal) Exclude(paths ...string) { p.draft.Exclude(paths...) }

// Enrol writes the policy and records the baseline. The Machine is locked.
func (p *Proposal) Enrol(ctx context.Context) (*Machine, error) {
	p.draft.NewPolicy = p.NewPolicy
	return machineOf(p.draft.Enrol(ctx))
}

// Rehearse enrols two folders, as the caller's home and workspace, for a
// demonstration. The Machine looks at nothing else: no other file, and no
// process, IPC object, key, mount or variable.
func Rehearse(ctx context.Context, home, workspace, stateDir string) (*Machine, error) {
	return machineOf(baseline.Rehearse(ctx, home, workspace, stateDir))
}
