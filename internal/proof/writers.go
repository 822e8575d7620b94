package proof

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/verdict"
)

// writerRounds bounds how often a wipe races a daemon for its log.
const writerRounds = 4

// outrunWriters wipes and looks again for as long as all that is left is files which
// spared processes write to. A restored file keeps its writer, whose next line may
// land between the wipe and the look.
func (p *verification) outrunWriters(ctx context.Context, survey *reset.Survey) (*reset.Survey, error) {
	for round := 1; slices.ContainsFunc(survey.Findings, source.Stuck); round++ {
		writers := p.Sources.Writers(survey.Findings)
		unexplained := func(f audit.Finding) bool { return source.Stuck(f) && writers[f.Name] == 0 }
		if round > writerRounds || slices.ContainsFunc(survey.Findings, unexplained) {
			for _, path := range slices.Sorted(maps.Keys(writers)) {
				verdict.Warn(p.report, fmt.Sprintf("process %d keeps writing to %s; if that is its log, name it under [[keep]] in the policy", writers[path], path))
			}
			break
		}
		_, err := p.wipeAgain(ctx, nil) // the wipe before has logged these files
		if err == nil {
			survey, err = p.Look(ctx, source.How{})
		}
		if err != nil {
			return nil, err
		}
	}
	return survey, nil
}
