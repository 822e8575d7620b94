package lifecycle

import (
	"os"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Phase is what `scrub serve` is doing.
type Phase string

// The phases. In the last three it takes no job, and will not until something changes.
const (
	Scrubbing Phase = "scrubbing"
	Idle      Phase = "idle" // the runner waits for a job
	Busy      Phase = "busy"
	Paused    Phase = "paused"  // for maintenance
	Blocked   Phase = "blocked" // the gate is shut
	Failing   Phase = "failing" // the runner ends as soon as it starts
	Stopped   Phase = "stopped"
)

// Phases returns them all.
func Phases() []Phase { return []Phase{Scrubbing, Idle, Busy, Paused, Blocked, Failing, Stopped} }

// Serving is what a `scrub serve` says of itself. It quotes no task.
type Serving struct {
	Process proc.Process `json:"process"`
	Boot    string       `json:"boot"`
	Phase   Phase        `json:"phase"`
	Why     string       `json:"why,omitempty"`
	Since   time.Time    `json:"since"`
}

// ServingAt returns nil unless a `scrub serve` is alive.
func ServingAt(site enrolment.Site) *Serving {
	s := state.ReadNote[Serving](site.Store, state.Serving)
	if s.Process.PID == 0 || s.Boot != proc.Boot() || s.Phase == Stopped || !s.Process.Alive() {
		return nil
	}
	return s
}

// NoteServing records this process's phase.
func NoteServing(site enrolment.Site, phase Phase, why string) error {
	return state.WriteNote(site.Store, state.Serving, &Serving{identify(os.Getpid()), proc.Boot(), phase, why, time.Now().UTC()})
}
