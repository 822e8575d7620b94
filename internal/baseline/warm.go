package baseline

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/rules"
)

// Warming is what a policy lacks for the usual tools' caches to be warm.
type Warming struct {
	Entries []rules.Warm
	Cold    []string // each says which cache can have no entry, and why
}

// ProposeWarm goes by the login's variables, and then by those that the runner adds for each job.
func ProposeWarm(ctx context.Context, s enrolment.Setup, jobEnviron []string) (w Warming, err error) {
	now, err := policyScope(s)
	if err != nil {
		return w, err
	}
	environ := slices.Concat(loginEnv(ctx, s.User), jobEnviron)
	for _, c := range discover.UsualCaches(s.User.Home, environ) {
		if !filepath.IsAbs(c.Path) {
			w.Cold = append(w.Cold, fmt.Sprintf("%s's cache stays cold: a variable puts it at %q, which is no absolute path", c.Tool, c.Path))
			continue
		}
		paths := []string{c.Path}
		if root := now.Root(enrolment.Resolved(c.Path)); len(c.Parts) > 0 && root != nil && root.Path == enrolment.Resolved(c.Path) {
			paths = nil
			for _, part := range c.Parts {
				paths = append(paths, filepath.Join(c.Path, part))
			}
		}
		for _, path := range paths {
			w.add(s, now, c.Tool, enrolment.Resolved(path))
		}
	}
	return w, nil
}

func (w *Warming) add(s enrolment.Setup, now *scope.Scope, tool, folder string) {
	for _, c := range s.Policy.Cache { // a cache is warm whole, or not at all
		if whole := now.Real(c.Path); pattern.Within(whole, folder) {
			folder = whole
		}
	}
	covers := func(other rules.Warm) bool { return pattern.Within(now.Real(other.Path), folder) }
	if slices.ContainsFunc(slices.Concat(s.Policy.Warm, w.Entries), covers) || s.FilesOnly && now.Root(folder) == nil {
		return
	}
	entry := rules.Warm{Path: s.User.Abbreviate(folder)}
	cause, cure := s.NotWarm(now, entry.Path)
	if cause == "" {
		cause, cure = s.Policy.CheckWarm(entry)
	}
	if cause != "" {
		w.Cold = append(w.Cold, fmt.Sprintf("%s's cache in %s stays cold: %s; to warm it, %s", tool, entry.Path, cause, cure))
		return
	}
	w.Entries = append(w.Entries, entry)
}

// warm returns the setup with entries for the usual caches, which Enrol writes to the policy's file.
func (p *Proposal) warm(ctx context.Context, s enrolment.Setup, jobEnviron []string) (_ enrolment.Setup, notes []string, err error) {
	w, err := ProposeWarm(ctx, s, jobEnviron)
	switch {
	case err != nil:
		return s, nil, err
	case len(w.Entries)+len(s.Policy.Warm) == 0:
		return s, append(w.Cold, "none of the usual caches lies in the roots, so --warm adds nothing; name your own folders under [[warm]] in "+s.PolicyFile), nil
	case len(w.Entries) == 0:
		return s, w.Cold, nil
	case p.NewPolicy:
		s.Policy.Own().Warm, s.Policy.Hints.Caches = w.Entries, w.Cold
		s, err = asWritten(s)
		return s, w.Cold, err
	}
	p.editedPolicy, err = rules.AppendWarm(s.Texts[0].Text, w.Entries)
	if err != nil {
		return s, nil, err
	}
	s.Options.Texts = slices.Concat([]rules.File{{Name: s.PolicyFile, Text: p.editedPolicy}}, s.Texts[1:])
	s, err = s.ReadPolicy()
	s.Options.Texts = nil // from now on the file has it
	return s, w.Cold, err
}
