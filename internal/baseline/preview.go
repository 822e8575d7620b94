package baseline

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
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
	excludes := len(r.Policy.Exclude)+len(r.Policy.Warm)+len(exclude) > 0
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

// foldWarm puts one finding in the place of those for the entries of each warm folder, of which
// a cache has hundreds.
func (r *recording) foldWarm(findings []audit.Finding) (folded []audit.Finding) {
	now, _ := r.scope() // a warm folder's name does not depend on the mounts
	warm, at := now.WarmFolders(), map[string]int{}
	for _, f := range findings {
		folder := filepath.Dir(f.Name)
		if f.Surface != audit.File || !slices.Contains(warm, folder) {
			folded = append(folded, f)
			continue
		}
		if _, begun := at[folder]; !begun {
			at[folder] = len(folded)
			folded = append(folded, verdict.Explain(audit.Finding{Surface: audit.File, Name: folder + "/*", Change: audit.Added}, inWarmFolder))
		}
		all := &folded[at[folder]]
		all.Files, all.Bytes = all.Files+max(f.Files, 1), all.Bytes+f.Bytes
	}
	return folded
}

var inWarmFolder = &rules.Rule{
	ID: "in-warm-folder", Kind: rules.Package, Severity: rules.Low,
	Risk: "It lies in a warm folder, which holds nothing between tasks.",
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
