package proof

import (
	"context"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/reset"
)

// lookBeyond adds each place that tasks can write and that no root covers: as a
// gap, unless the policy keeps its mount. A task in a view can write to none.
func lookBeyond(ctx context.Context, v reset.Surveyor, survey *reset.Survey, full bool) error {
	if v.FilesOnly || v.Sources.Between() && (v.Options.Job.Viewed || v.Policy.Task.Fresh && !v.Options.Job.Gate) {
		return nil
	}
	beyond, err := v.Rediscover(ctx, full)
	if err != nil {
		return err
	}
	gaps := beyond.Gaps
	for _, root := range beyond.Roots {
		gaps = append(gaps, audit.Gap{Name: root.Path, Why: v.Uncovered(root)})
	}
	var newMounts []string
	for _, f := range survey.Findings {
		if f.Surface == audit.Mount {
			newMounts = append(newMounts, f.Name)
		}
	}
	onKeptMount := v.KeptMounts()
	for _, gap := range gaps {
		named := slices.ContainsFunc(survey.Gaps, func(g audit.Gap) bool { return g.Name == gap.Name })
		isResidue := slices.ContainsFunc(newMounts, func(point string) bool { return pattern.Within(point, gap.Name) })
		switch {
		case named, isResidue:
		case onKeptMount(gap.Name):
			survey.Survivors = append(survey.Survivors, audit.Survivor{Name: gap.Name, Why: "tasks can write here, on a mount that the policy keeps"})
		default:
			survey.Gaps = append(survey.Gaps, v.Sources.Gap(gap.Name, gap.Why))
		}
	}
	for _, branch := range beyond.Hurried {
		survey.Survivors = append(survey.Survivors, audit.Survivor{Name: branch, Why: "a file here that was made writable after " +
			beyond.Searched.Format(time.DateTime) + " is found only by the next full search: daily, at each boot, or with --full"})
	}
	return nil
}
