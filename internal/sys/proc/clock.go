package proc

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the Start that a process would have if it began now, or 0 if the kernel does not say.
func Now() uint64 {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
		return 0
	}
	return uint64(time.Duration(now.Nano()) / Tick)
}
