package preset

import (
	"context"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

// The runner's own files. Its registration is one machine's, so it stays out of the baseline and
// jobs only borrow it. Its programs and settings are put back like anything else, but what changes
// in them while no job can be at work joins the baseline.

// registration returns what every scrub spares of the runner's identity.
func (r *Runner) registration(p *rules.Policy) (j scope.Job) {
	if len(p.Serve.JITConfig) > 0 { // each life has another
		return j
	}
	j.Borrowed = r.system().layout(r).identity
	if r.Served || r.Executor { // a keep would let a job's edit out of its view
		j.Live = r.registered()
	}
	return j
}

func (r *Runner) registered() (keeps []rules.Keep) {
	for _, path := range r.system().layout(r).identity {
		keeps = append(keeps, rules.Keep{Path: pattern.Quote(path), Why: "the runner's registration, which is this machine's own"})
	}
	return keeps
}

// KeepUpdate adds to the baseline what has changed below some globs, and returns the enrolment with that,
// or nil. The caller knows that no job has run since the machine was clean.
func KeepUpdate(ctx context.Context, e *enrolment.Enrolment, globs []string) (*enrolment.Enrolment, error) {
	if len(globs) == 0 || e.Observing() {
		return nil, nil
	}
	found, err := lifecycle.Of(e).Audit(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, err
	}
	stray := slices.ContainsFunc(found.Findings, isStray)
	changes := slices.DeleteFunc(among(found.Findings, globs), func(f audit.Finding) bool { return f.Within != "" || f.Fingerprint != "" })
	if len(changes) == 0 || stray { // whatever that is may have made them
		return nil, nil
	}
	return baseline.Accept(ctx, e, changes)
}

func isStray(f audit.Finding) bool { return f.Surface == audit.Process && f.Change == audit.Added }

func among(findings []audit.Finding, globs []string) []audit.Finding {
	matcher := pattern.Compile(globs...)
	return slices.DeleteFunc(slices.Clone(findings), func(f audit.Finding) bool { return f.Surface != audit.File || !matcher.At(f.Name).Covered() })
}

// keepUpdate is KeepUpdate at a hook's gate, where it also spares an update that is under way. It does
// neither if a job could have made the change, and looks only if there is a sign of one.
func (j *Job) keepUpdate(ctx context.Context, e *enrolment.Enrolment, record *ledger.Record) (*enrolment.Enrolment, error) {
	unused := len(record.Tasks) == 0 && (record.Idle(true) || record.Count == 0 && !record.Unclean)
	if !unused || j.calledByJob(record) {
		return e, nil
	}
	if j.runner.isUpdating(j.chain) {
		e = e.Sparing(j.runner.update(j.chain))
	}
	l := j.runner.system().layout(j.runner)
	touched := slices.ContainsFunc(l.signs, func(path string) bool { return exists(path) && !changed(path).Before(record.Vouched) })
	if !touched && !j.runner.hasUpdated() {
		return e, nil
	}
	updated, err := KeepUpdate(ctx, e, l.updates)
	if updated == nil {
		return e, err
	}
	return updated, err
}

// keptEdits says where the policy lets a job's edit to the runner last.
func (r *Runner) keptEdits(p *rules.Policy) []string {
	var kept []string
	home := &account.User{Home: r.Home}
	for _, path := range r.system().layout(r).unkept {
		if slices.ContainsFunc(p.Keep, func(k rules.Keep) bool { return k.Path != "" && pattern.Path(home.Expand(k.Path), path) }) {
			kept = append(kept, path)
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return []string{"the policy keeps " + strings.Join(kept, ", ") + ", so a job's edit lasts; take that out of its [[keep]] entries, and run `scrub baseline update`"}
}
