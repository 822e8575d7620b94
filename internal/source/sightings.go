package source

import (
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
)

// A runner or a kept daemon may start after the baseline was recorded. Its settings
// are held to what they were when a gate or a scrub first saw it.

// readSightings returns none for a file that is missing or damaged. Their
// processes are then named as unrecorded.
func readSightings(e *enrolment.Enrolment) []surface.Item {
	items := *state.ReadNote[[]surface.Item](e.Store, state.Sightings)
	return slices.DeleteFunc(items, func(item surface.Item) bool { return !process.IsSettings(item) })
}

// withSightings adds to recorded processes the sightings that they lack.
func withSightings(recorded, sightings []surface.Item) []surface.Item {
	for _, sighting := range sightings {
		if !slices.ContainsFunc(recorded, func(item surface.Item) bool { return item.ID == sighting.ID }) {
			recorded = append(recorded, sighting)
		}
	}
	return recorded
}

// Sight records the settings of the lasting processes that have no record yet.
// Call it only between tasks. If it fails, they are named as unrecorded.
func (s *Set) Sight(ctx context.Context) {
	if s.e.FilesOnly || s.e.MayChange() != nil {
		return
	}
	others, name := s.subject.Others, string(audit.Process)
	sightings, err := process.Sightings(ctx, others)
	same := func(a, b surface.Item) bool { return a.ID == b.ID }
	if err != nil || slices.EqualFunc(sightings, readSightings(s.e), same) {
		return
	}
	if state.WriteNote(s.e.Store, state.Sightings, &sightings) == nil {
		others.Baseline[name] = withSightings(others.Baseline[name], sightings)
	}
}
