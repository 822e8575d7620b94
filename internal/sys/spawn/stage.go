package spawn

import (
	"sync/atomic"

	"github.com/scrub/scrub/internal/fault"
)

// restartable says that this program looks for scrub's stages as it starts. Any
// other would run its own main in their place.
var restartable atomic.Bool

// AllowStages is for a program that has just looked whether it is one.
func AllowStages() { restartable.Store(true) }

// CheckStages refuses to start this program again, unless AllowStages has been called.
func CheckStages() error {
	if !restartable.Load() {
		return fault.New("call scrub.Stage first of all in main", "this program cannot be started again as one of scrub's helpers")
	}
	return nil
}
