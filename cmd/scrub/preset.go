package main

import (
	"context"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

// presetPlan is what `init --preset` adds to an enrolment.
type presetPlan struct {
	User string

	runner  *preset.Runner
	program string
}

// presetFor finds the runner, and refuses before anything is recorded if its
// hooks could not be installed.
func presetFor(name, dir, user string) (*presetPlan, error) {
	runner, err := preset.Find(name, dir, user)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := runner.Check(program); err != nil {
		return nil, err
	}
	return &presetPlan{User: runner.User, runner: runner, program: program}, nil
}

// Adjust fits the proposed policy to the runner.
func (p *presetPlan) Adjust(policy *rules.Policy) error { return p.runner.Adjust(policy) }

// Install writes the hooks. Those that lie in a root join the baseline, or the
// first scrub would remove them.
func (p *presetPlan) Install(m *scrub.Machine, w io.Writer) error {
	err := p.runner.Install(preset.Enrolment{Program: p.program, Policy: m.PolicyFile(), State: m.StateDir()}, w)
	if err != nil {
		return err
	}
	if m.Policy().Runner.Preset == "" {
		say("\nWarning: %s was not written for a runner. The runner's own files are spared all the same, but", m.PolicyFile())
		say("old checkouts may be in the baseline. To start afresh: `scrub uninstall`, then `scrub init --preset %s`.", p.runner.System)
	}
	if !slices.ContainsFunc(m.Roots(), func(root string) bool { return tree.Contains(root, p.runner.Work) }) {
		say("\nWarning: no root of the policy covers %s, so no scrub removes a job's checkout.", p.runner.Work)
	}
	holdsOurs := func(dir string) bool {
		return slices.ContainsFunc(p.runner.Files, func(file string) bool { return tree.Contains(dir, file) })
	}
	if !slices.ContainsFunc(m.Roots(), holdsOurs) {
		return nil
	}
	found, err := m.Audit(context.Background(), scrub.AuditOptions{})
	if err != nil {
		return err
	}
	ours := slices.DeleteFunc(found.Findings, func(f audit.Finding) bool { return f.Surface != audit.File || !holdsOurs(f.Name) })
	if len(ours) == 0 {
		return nil
	}
	return m.Accept(context.Background(), ours)
}

// presetNotice says what an uninstall leaves for the operator, if a runner is enrolled.
func presetNotice(stateDir string) {
	if runner, _ := preset.Load(stateDir); runner != nil { // Uninstall reports a damaged record
		say("It also removes the hooks of the %s runner in %s. Take them out of that runner's configuration first, or its jobs may fail.",
			runner.System, runner.Dir)
	}
}

// spareIdleRunner keeps a command that is no hook from ending the enrolled
// runner. It leaves every fault for Open, or the next hook, to report.
func spareIdleRunner(o *scrub.Options) {
	at, err := scrub.Locate(*o)
	if err != nil {
		return
	}
	if runner, _ := preset.Load(at.State); runner != nil {
		if policy, err := peekPolicy(at.Policy); err == nil {
			spare(o, runner.Idle(policy))
		}
	}
}

func spare(o *scrub.Options, s preset.Spared) {
	o.Spare, o.Live, o.Pinned, o.Lapsed = s.Processes, s.Live, s.Pinned, s.Lapsed
}

// peekPolicy reads a policy ahead of Open, which has the last word on it.
func peekPolicy(path string) (*rules.Policy, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fault.New("put it back, or enrol the runner with `scrub init --preset`", "read the policy: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, rules.MaxPolicySize+1))
	if err != nil {
		return nil, err
	}
	return rules.Parse(path, text)
}
