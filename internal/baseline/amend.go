package baseline

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/rules"
)

// Accept makes the given findings of an audit part of the baseline, and returns the
// enrolment with that. If any is no longer what was seen, it accepts none. It records an
// edited policy too, unless that reaches further than the baseline looked.
func Accept(ctx context.Context, e *enrolment.Enrolment, findings []audit.Finding) (*enrolment.Enrolment, error) {
	controller := lifecycle.Of(e.Sparing(scope.Job{Recording: true}))
	_, err := controller.MakeWay(ctx)
	if err := cmp.Or(err, e.CheckReach()); err != nil {
		return nil, err
	}
	// The record is taken first, so the identities vouch for what it holds.
	fresh := &recording{Setup: e.Setup, record: &state.Manifest{Roots: slices.Clone(e.Baseline.Roots)}, links: e.Links()}
	if _, err := fresh.readFiles(ctx, nil); err != nil {
		return nil, err
	}
	surveyor, err := controller.Surveyor()
	if err != nil {
		return nil, err
	}
	survey, err := surveyor.Look(ctx, source.How{})
	if err != nil {
		return nil, err
	}
	next, err := e.Store.Load(state.Baseline)
	if err != nil {
		return nil, err
	}
	into := &source.Amendment{Roots: next.Roots, FilledPipes: next.FilledPipes, Recorded: fresh.record.Roots}
	if err := json.Unmarshal(next.Surfaces, &into.Items); err != nil {
		return nil, err
	}
	at, same := survey.Match(findings)
	for i, f := range findings {
		if !same[i] {
			return nil, fault.New("audit again", "%s has changed since it was shown, so nothing was accepted", f.Name)
		}
		if err := survey.Accept(at[i], into); err != nil {
			return nil, err
		}
	}
	next.Surfaces, err = json.Marshal(into.Items)
	if err != nil {
		return nil, err
	}
	next.FilledPipes, next.Reach = into.FilledPipes, e.Baseline.Reach // the reach may have been inferred
	amended := &recording{Setup: e.Setup, record: next, links: e.With(next, e.Boot).Links()}
	if err := amended.amendPolicy(fresh.record.Unrecorded); err != nil {
		return nil, err
	}
	c := change{command: audit.AcceptCommand, what: "accepted " + differences(len(findings)), next: amended, back: e.Baseline}
	if e.ThisBoot() != e.Baseline {
		c.boot = e.ThisBoot()
	}
	e, err = c.commit(ctx, e)
	if err != nil {
		return e, err
	}
	return e, surveyor.Sources.Accepted(ctx, into)
}

// Keep adds an entry to the policy's file, leaving the rest of it as it is, and
// returns the enrolment with that.
func Keep(e *enrolment.Enrolment, keep rules.Keep) (*enrolment.Enrolment, error) {
	return editPolicy(e, func(text []byte) ([]byte, error) { return rules.AppendKeep(text, keep) })
}

func editPolicy(e *enrolment.Enrolment, edit func([]byte) ([]byte, error)) (*enrolment.Enrolment, error) {
	if err := e.MayChange(); err != nil {
		return nil, err
	}
	info, err := os.Stat(e.PolicyFile)
	if err != nil {
		return nil, err
	}
	text, err := enrolment.PolicyText(e.PolicyFile)
	if err != nil {
		return nil, err
	}
	text, err = edit(text)
	if err != nil {
		return nil, err
	}
	if err := atomicfile.Write(e.PolicyFile, info.Mode().Perm(), text); err != nil {
		return nil, err
	}
	setup, err := e.ReadPolicy()
	if err != nil {
		return nil, err
	}
	setup.FilesOnly = e.FilesOnly
	return setup.With(e.Baseline, e.Boot), nil
}
