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

// ErrUnnamed is why Enrol or Update has recorded nothing: the baseline would hold a login, an
// agent's instructions or a server with state that nobody has named.
var ErrUnnamed = baseline.ErrUnnamed

// ShareGlob returns the glob with which Share names one of the Unnamed.
func ShareGlob(f audit.Finding) string { return baseline.ShareGlob(f) }

// EnrolOptions shape the policy that Propose writes. If the policy's file
// exists it is used as it is, and only Exclude, Share, Force and Warm apply.
type EnrolOptions struct {
	Workspaces  []string
	Exclude     []string // globs to leave out of the baseline, so that the first scrub removes them
	Share       []string // globs for the logins, instruction files, traces and servers that every task may have
	WholeSystem bool
	Force       bool                      // enrol a user that has a desktop session
	Adjust      func(*rules.Policy) error // edits the proposed policy
	Observe     bool                      // make it a trial, in which nothing is removed
	Only        string                    // enrol the files of this one folder, and nothing else
	// Served says that `serve` will start the tasks. Then, or if they can become root, they get views of
	// the whole system where the machine can give them, unless InPlace is set.
	Served  bool
	InPlace bool
	// Warm adds [[warm]] entries for the usual tools' caches, wherever the user's login variables and
	// then those in JobEnviron put them. Propose then runs the user's login shell.
	Warm       bool
	JobEnviron []string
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
	// Unnamed are the logins, secrets, agents' instructions and servers with state at which
	// Enrol stops, until each is shared or excluded. They are not among Sensitive.
	Unnamed []audit.Finding
	// LeftOut are the history, agents' memory and old temp files that are not recorded. The first
	// scrub sets them aside. Enrol adds those that the user's login variables put elsewhere.
	LeftOut  []audit.Finding
	AtRisk   []audit.Finding // what the first scrub would remove
	Keeps    []audit.Match   // what each glob that saves files matches now
	Warnings []string
	// Gaps are what scrub cannot see. No verdict is clean while one is neither closed nor acknowledged.
	Gaps []audit.Gap
	// Privileges says how tasks can become root: by sudo, or through a daemon's socket.
	Privileges []string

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
	unnamed, err := p.Unnamed()
	if err != nil {
		return nil, err
	}
	return &Proposal{
		Unnamed: unnamed, LeftOut: p.LeftOut(),
		Policy: p.Policy, PolicyFile: p.PolicyFile, StateDir: p.StateDir(), NewPolicy: p.NewPolicy, Files: p.Files, Bytes: p.Bytes,
		Sensitive: p.Sensitive, AtRisk: p.AtRisk, Keeps: p.Keeps, Warnings: p.Warnings, Gaps: p.Gaps, Privileges: p.Privileges(), draft: p,
	}, nil
}

// Exclude leaves paths out of the baseline, so that the first scrub removes them.
func (p *Proposal) Exclude(paths ...string) { p.draft.Exclude(paths...) }

// Share names, by globs, some of the Unnamed that every task may have.
func (p *Proposal) Share(globs ...string) { p.draft.Share(globs...) }

// Acknowledge writes the Gaps that these globs name into the new policy. Call it only on a person's word.
func (p *Proposal) Acknowledge(globs ...string) error {
	err := p.draft.Acknowledge(globs...)
	p.Policy = p.draft.Policy
	return err
}

// Enrol writes the policy and records the baseline. The Machine is locked.
func (p *Proposal) Enrol(ctx context.Context) (*Machine, error) {
	p.draft.NewPolicy = p.NewPolicy
	e, err := p.draft.Enrol(ctx)
	p.LeftOut = p.draft.LeftOut()
	return machineOf(e, err)
}

// ProposeWarm returns the entries that EnrolOptions.Warm would add to the policy, and a sentence
// for each usual cache that can have none. It leaves the policy as it is.
func (m *Machine) ProposeWarm(ctx context.Context, jobEnviron []string) (entries []rules.Warm, cold []string, err error) {
	w, err := baseline.ProposeWarm(ctx, m.e.Setup, jobEnviron)
	return w.Entries, w.Cold, err
}

// Rehearse enrols two folders, as the caller's home and workspace, for a
// demonstration. The Machine looks at nothing else: no other file, and no
// process, IPC object, key, mount or variable.
func Rehearse(ctx context.Context, home, workspace, stateDir string) (*Machine, error) {
	return machineOf(baseline.Rehearse(ctx, home, workspace, stateDir))
}
