package source

import (
	"context"
	"os"

	"github.com/scrub/scrub/internal/enrolment"
)

// NeedsWitness reports whether the task's containers can leave files in the shared
// roots that are not the task user's, and that scrub could remove.
func NeedsWitness(e *enrolment.Enrolment) bool {
	return e.Policy.Containers.Socket != "" && len(e.Policy.Shared) > 0 && os.Geteuid() == 0 && e.User.UID != 0
}

// Witness notes which shared folders the task's containers mount, until ctx ends.
// It calls looked after each look, and can miss nothing after the first.
func Witness(ctx context.Context, e *enrolment.Enrolment, looked func()) error {
	s, err := All(e, Tasks{})
	if err != nil {
		return err
	}
	err = s.subject.Daemon.Witness(ctx, func() {
		s.saveTraces()
		looked()
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // that is how it is told to end
	}
	return err
}
