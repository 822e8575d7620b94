package preset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Plan is what `init --preset` adds to an enrolment.
type Plan struct {
	*Runner
	program string
	mint    []string
}

// Request says which runner to set up, and how.
type Request struct {
	System, Dir, User string
	Serve             bool
	JITConfig         string // the program for the policy's jit_config
}

// NewPlan finds the runner, and refuses before anything is recorded if its hooks
// could not be installed.
func NewPlan(want Request) (*Plan, error) {
	s, err := lookup(want.System)
	if err != nil {
		return nil, err
	}
	p := &Plan{}
	switch {
	case want.Serve && s.serving == nil:
		return nil, fault.New("leave out --serve, for hooks", "%s has no mode for one job, so scrub cannot start it for each", s.name)
	case want.JITConfig != "" && (!want.Serve || s.name != githubName):
		return nil, fault.New("add --preset github-actions --serve", "--jit-config is for a GitHub runner that scrub starts")
	case want.JITConfig != "":
		s.read, p.mint = s.bare, []string{want.JITConfig}
	}
	p.Runner, err = s.find(want.Dir, want.User)
	if _, none := errors.AsType[notFound](err); none && want.Serve && s.bare != nil { // each clone of an image registers itself
		s.read = s.bare
		p.Runner, err = s.find(want.Dir, want.User)
	}
	if err != nil {
		return nil, err
	}
	if want.Serve && p.unservable != nil {
		return nil, p.unservable
	}
	p.Executor = s.name == gitlabName
	p.Served, p.Supervised = want.Serve && !p.Executor, want.Serve && p.Executor
	if p.Served {
		if err := p.checkGroups(); err != nil {
			return nil, err
		}
		if daemon, _ := p.Daemon(); daemon.PID != 0 {
			return nil, fault.New("stop it for good, as with `systemctl disable --now "+p.serviceName()+"`",
				"the runner is running (pid %d), and would become part of the baseline", daemon.PID)
		}
	}
	p.program, err = os.Executable()
	if err != nil {
		return nil, err
	}
	return p, p.Check(p.program)
}

// Adjust fits a proposed policy to the plan.
func (p *Plan) Adjust(policy *rules.Policy) error {
	policy.Serve.JITConfig = p.mint
	return p.Runner.Adjust(policy)
}

// Spared returns what the baseline is to leave out.
func (p *Plan) Spared() []rules.Keep {
	return p.registration(&rules.Policy{Serve: rules.Serve{JITConfig: p.mint}}).Live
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
	switch {
	case p.Unregistered(e.Policy):
		fmt.Fprintf(w, "\nThe runner in %s is not registered. Register each machine that is made from this one, and serve then starts its runner.\n", p.Dir)
	case p.Served || p.Executor || p.System == githubName:
		warnings = p.Faults(e.Policy)
	}
	if e.Policy.Runner.Preset == "" && !p.Served {
		warnings = append(warnings, fmt.Sprintf("%s was not written for a runner. The runner's own files are spared all the same, but "+
			"old checkouts may be in the baseline. To start afresh: `scrub uninstall`, then `scrub init --preset %s`.", e.PolicyFile, p.System))
	}
	if tree.Innermost(e.Baseline.Roots, p.Work) == nil {
		warnings = append(warnings, "no root of the policy covers "+p.Work+", so no scrub removes a job's checkout.")
	}
	return warnings, acceptFiles(ctx, e, append(p.system().layout(p.Runner).wired, p.Files...))
}

// InstallBootUnit has systemd record each boot for an enrolment without a preset, and
// returns the unit's path.
func InstallBootUnit(ctx context.Context, o enrolment.Options) (string, error) {
	e, err := enrolment.Open(o)
	if err != nil {
		return "", err
	}
	defer e.Close()
	program, err := os.Executable()
	if err == nil && e.User.UID != 0 {
		err = (&Runner{User: e.User.Name}).checkOutOfReach(program)
	}
	if err := cmp.Or(err, plain(program, e.User.Name, e.PolicyFile, e.StateDir())); err != nil {
		return "", err
	}
	var paths []string
	for _, f := range unitFiles(bootUnitName(e.User.Name), bootUnit(Enrolment{program, e.PolicyFile, e.StateDir()}, e.User.Name, "")) {
		if err := f.write(); err != nil {
			return "", err
		}
		paths = append(paths, f.path)
	}
	return paths[0], acceptFiles(ctx, e, paths)
}

// acceptFiles adds to the baseline those of scrub's files that lie in a root.
func acceptFiles(ctx context.Context, e *enrolment.Enrolment, files []string) error {
	holdsHooks := func(dir string) bool {
		return slices.ContainsFunc(files, func(file string) bool {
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
