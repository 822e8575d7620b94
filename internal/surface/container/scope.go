// Package container is the surface of what a container daemon holds, and of which container
// made a file in a shared root.
package container

import (
	"time"

	"github.com/scrub/scrub/internal/surface"
)

// Scope is a surface's, with what is known of the policy's daemon.
type Scope struct {
	*surface.Scope
	Recorded   time.Time          // when its items were: the baseline, or the opening of a task
	Neighbours func() []Neighbour // the daemon's other users
	Copies     Copies
	Traces     *Traces
}
