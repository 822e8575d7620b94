package preset

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Plan is what `init --preset` adds to an enrolment.
type Plan struct {
	*Runner
	program string
}

// NewPlan finds the runner, and refuses before anything is recorded if its hooks
// could not be installed.
func NewPlan(name, dir, user string) (*Plan, error) {
	runner, err := Find(name, dir, user)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return &Plan{runner, program}, runner.Check(program)
}

// Complete writes the hooks, and tells w what the operator must still do. Hooks
// that lie in a root join the baseline, or the first scrub would remove them.
func (p *Plan) Complete(ctx context.Context, o enrolment.Options, w io.Writer) (warnings []string, err error) {
	e, err := enrolment.Open(SparingIdle(o))
	if err != nil {
		return nil, err
	}
	defer e.Close()
	if err := p.Install(Enrolment{Program: p.program, Policy: e.PolicyFile, State: e.StateDir()}, w); err != nil {
		return nil, err
	}
	if e.Policy.Runner.Preset == "" {
		warnings = append(warnings, fmt.Sprintf("%s was not written for a runner. The runner's own files are spared all the same, but "+
			"old checkouts may be in the baseline. To start afresh: `scrub uninstall`, then `scrub init --preset %s`.", e.PolicyFile, p.System))
	}
	if tree.Innermost(e.Baseline.Roots, p.Work) == nil {
		warnings = append(warnings, "no root of the policy covers "+p.Work+", so no scrub removes a job's checkout.")
	}
	return warnings, p.acceptHooks(ctx, e)
}

func (p *Plan) acceptHooks(ctx context.Context, e *enrolment.Enrolment) error {
	holdsHooks := func(dir string) bool {
		return slices.ContainsFunc(p.Files, func(file string) bool {
			return pattern.Within(dir, file) || pattern.Within(dir, enrolment.Resolved(file))
		})
	}
	if !slices.ContainsFunc(e.Roots(), holdsHooks) {
		return nil
	}
	found, err := lifecycle.Of(e).Audit(ctx, proof.AuditOptions{})
	if err != nil {
		return err
	}
	ours := slices.DeleteFunc(found.Findings, func(f audit.Finding) bool { return f.Surface != audit.File || !holdsHooks(f.Name) })
	if len(ours) > 0 {
		_, err = baseline.Accept(ctx, e, ours)
	}
	return err
}
