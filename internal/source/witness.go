package source

import (
	"context"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

// WitnessName is the first argument of a process that does nothing but Witness.
const WitnessName = "scrub-witness"

const witnessTime = 10 * time.Second // to end in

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
	if s.subject.Others.Traces.Witness, err = proc.Identify(os.Getpid()); err != nil {
		return err
	}
	err = s.subject.Others.Witness(ctx, func() {
		s.saveTraces()
		looked()
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // that is how it is told to end
	}
	return err
}

// hasWitness reports whether the traces name a live process of root's that is one.
func hasWitness(e *enrolment.Enrolment, traces *surface.Traces) bool {
	if !NeedsWitness(e) || !traces.Witness.Alive() {
		return false
	}
	owner, _, err := proc.ReadOwner(traces.Witness.PID)
	command, _ := proc.ReadFile(proc.Path(traces.Witness.PID, "cmdline"))
	return err == nil && owner.Real == 0 && strings.HasPrefix(string(command), WitnessName+"\x00")
}

// dismissWitness ends the process that keeps the traces, and reports whether there was one.
func dismissWitness(e *enrolment.Enrolment, traces *surface.Traces) bool {
	if !hasWitness(e, traces) {
		return false
	}
	_ = traces.Witness.Signal(unix.SIGTERM) // it may just have ended
	for deadline := time.Now().Add(witnessTime); traces.Witness.Alive(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = traces.Witness.Signal(unix.SIGKILL) // likewise
			break
		}
	}
	return true
}
