package baseline

import (
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/sys/tree"
)

const mostMatchesShown = 5

// matches says what each glob with which the policy saves files matches now.
func (r *recording) matches(ctx context.Context) (all []audit.Match, err error) {
	now, err := r.scope()
	var globs []string
	for _, keep := range r.Policy.Keep {
		if keep.Path != "" {
			globs = append(globs, keep.Path)
		}
	}
	for _, ship := range r.Policy.Ship {
		globs = append(globs, ship.Paths...)
	}
	for _, glob := range globs {
		paths := enrolment.Matching(ctx, r.record.Roots, now.Globs(glob))
		all = append(all, audit.Match{Glob: glob, Paths: paths[:min(len(paths), mostMatchesShown)], Count: len(paths)})
	}
	return all, err
}

// atRisk returns what the first scrub would remove if the record became the
// baseline: what is excluded from it, and what no lockfile vouches for.
func (r *recording) atRisk(ctx context.Context, exclude []string) ([]audit.Finding, error) {
	excludes := len(r.Policy.Exclude)+len(exclude) > 0
	if !excludes && len(r.Policy.Cache) == 0 {
		return nil, nil
	}
	sources, err := source.All(r.With(r.record, nil), source.Tasks{})
	if err != nil {
		return nil, err
	}
	unrecorded := []source.Source{sources.RepinnedCaches()}
	if excludes {
		unrecorded = append(unrecorded, sources.Files)
	}
	var findings []audit.Finding
	for _, s := range unrecorded {
		seen, err := s.Look(ctx, source.How{})
		if err != nil {
			return nil, err
		}
		findings = append(findings, slices.DeleteFunc(seen.Findings, func(f audit.Finding) bool { return f.Within != "" })...)
	}
	return findings, nil
}

// warnings says what the record would let pass from task to task, or may have got wrong.
func (r *recording) warnings() []string {
	now, err := r.scope()
	if err != nil { // recording the files has reported it
		return nil
	}
	warnings := r.rootWarnings()
	for _, place := range enrolment.ServiceDataAtRisk(now, r.record.Reach.ServiceData) {
		warnings = append(warnings, "no scrub will start, because it would put back a service's data in "+place+"; "+enrolment.ServiceDataCure)
	}
	return warnings
}

// rootWarnings says which roots do not exist, and which places they leave out.
func (r *recording) rootWarnings() (warnings []string) {
	awaited := daemon.AwaitedFolders(r.User)
	for _, root := range r.record.Roots {
		switch {
		case root.Node != nil || slices.Contains(awaited, root.Path):
		case root.Zone == tree.Restore:
			warnings = append(warnings, root.Path+" does not exist, so whatever appears there will be removed whole")
		default:
			warnings = append(warnings, root.Path+" does not exist; is it spelt right?")
		}
	}
	waived := r.With(r.record, nil).WaivedMounts()
	for _, place := range r.uncovered {
		if !waived(place.Path) {
			warnings = append(warnings, "no scrub can end clean, because of "+place.Path+": "+r.Uncovered(place))
		}
	}
	return warnings
}
