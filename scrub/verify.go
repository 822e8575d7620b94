package scrub

import (
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/rules"
)

// AuditOptions adjust an audit.
type AuditOptions struct {
	Full  bool                // hash every file, check the store, and search again for writable places
	Found func(audit.Finding) // hears of findings early, one at a time; the report is what counts
}

// Audit compares the machine with its baseline, and changes nothing.
func (m *Machine) Audit(ctx context.Context, o AuditOptions) (*audit.Report, error) {
	return m.controller().Audit(ctx, proof.AuditOptions(o))
}

// AuditKnown reports the residue that rules can name on a machine that has no
// baseline. Its verdict is never clean.
func AuditKnown(ctx context.Context, o Options, workspaces []string) (*audit.Report, error) {
	site, err := enrolment.Locate(o.internal())
	setup := enrolment.Setup{Site: site, Policy: &rules.Policy{}}
	if err == nil && o.Policy != "" {
		setup, err = site.ReadPolicy()
	}
	if err != nil {
		return nil, err
	}
	return proof.AuditKnown(ctx, setup, workspaces)
}

// Survivors lists everything that outlives a scrub, and every gap. It searches
// the machine afresh, and changes nothing. It lists no residue, but its verdict
// is an audit's.
func (m *Machine) Survivors(ctx context.Context) (*audit.Report, error) {
	return m.controller().Survivors(ctx)
}

// VerifyOptions adjust a scrub.
type VerifyOptions struct {
	Full   bool // as for an audit
	DryRun bool // only report what would go
}

// Verify wipes the machine back to its baseline, and then proves that it is
// there: by a back-to-back test, a scan of what survives, and a final audit.
// Under a policy that only observes, it changes nothing but its own records.
//
// If the wipe is done and only those records fail, it returns both the error and
// a report, which is not clean.
func (m *Machine) Verify(ctx context.Context, o VerifyOptions) (*audit.Report, error) {
	if o.DryRun {
		return naming(audit.DryRunCommand)(m.Audit(ctx, AuditOptions{Full: o.Full}))
	}
	return m.controller().Scrub(ctx, lifecycle.ScrubOptions{Full: o.Full, Answers: true})
}

// Leakcheck scrubs the machine as Verify does, and reports the back-to-back test in full.
// The test's tasks work in one of the policy's workspaces or roots under restore; "" chooses one.
func (m *Machine) Leakcheck(ctx context.Context, workspace string) (*audit.Report, error) {
	if m.e.Observing() {
		return nil, reset.ErrObserving
	}
	if workspace != "" {
		workspace = enrolment.Resolved(workspace)
		same := func(root string) bool { return enrolment.Resolved(m.e.User.Expand(root)) == workspace }
		if !slices.ContainsFunc(slices.Concat(m.e.Policy.Workspaces, m.e.Policy.Restore), same) {
			return nil, fault.New("leave out --workspace: a test of scrub uses the policy's",
				"%s is neither a workspace nor under restore in %s", workspace, m.PolicyFile())
		}
	}
	return naming(audit.LeakcheckCommand)(m.controller().Scrub(ctx, lifecycle.ScrubOptions{Workspace: workspace}))
}

// naming returns a function that gives a report, if there is one, its caller's name for it.
func naming(command string) func(*audit.Report, error) (*audit.Report, error) {
	return func(r *audit.Report, err error) (*audit.Report, error) {
		if r != nil {
			r.Command = command
		}
		return r, err
	}
}

// EnvScript returns shell lines that drop the variables that have leaked into
// the environment that Open was given.
func (m *Machine) EnvScript() (string, error) {
	surveyor, err := m.controller().Surveyor()
	if err != nil {
		return "", err
	}
	return surveyor.Sources.EnvScript()
}
