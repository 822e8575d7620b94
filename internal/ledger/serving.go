package ledger

import (
	"os"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Activity is what `scrub serve` is doing.
type Activity string

// The activities. In the last three it takes no job, and will not until something changes.
const (
	Scrubbing Activity = "scrubbing"
	Idle      Activity = "idle" // the runner waits for a job
	Busy      Activity = "busy"
	Paused    Activity = "paused"  // for maintenance
	Blocked   Activity = "blocked" // the gate is shut
	Failing   Activity = "failing" // the runner ends as soon as it starts, or cannot reach its server
	Stopped   Activity = "stopped"
)

// Activities returns them all.
func Activities() []Activity {
	return []Activity{Scrubbing, Idle, Busy, Paused, Blocked, Failing, Stopped}
}

// Serving is what a `scrub serve` says of itself. It quotes no task.
type Serving struct {
	Process proc.Process `json:"process"`
	Boot    string       `json:"boot"`
	Phase   Activity     `json:"phase"`
	Why     string       `json:"why,omitempty"`
	Since   time.Time    `json:"since"`
	Wish    Wish         `json:"wish,omitzero"`
}

// Wish is what it asks for the jobs that an executor opens.
type Wish struct {
	Fresh bool `json:"fresh,omitempty"`
	Watch bool `json:"watch,omitempty"`
}

// Waits reports whether a runner that it has started may be waiting for a job. It is false for nil.
func (s *Serving) Waits() bool { return s != nil && (s.Phase == Idle || s.Phase == Failing) }

// ServingAt returns nil unless a `scrub serve` is alive.
func ServingAt(site enrolment.Site) *Serving {
	s := state.ReadNote[Serving](site.Store, state.Serving)
	if s.Process.PID == 0 || s.Boot != proc.Boot() || s.Phase == Stopped || !s.Process.Alive() {
		return nil
	}
	return s
}

// NoteServing records this process's activity.
func NoteServing(site enrolment.Site, phase Activity, why string, wish Wish) error {
	return state.WriteNote(site.Store, state.Serving, &Serving{Identify(os.Getpid()), proc.Boot(), phase, why, time.Now().UTC(), wish})
}
