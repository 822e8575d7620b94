package spawn

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// CatchSignals keeps the signals meant for a task from killing this process,
// until release is called. A signal that is ignored stays so for the task.
func CatchSignals() (signals <-chan os.Signal, release func()) {
	caught := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught, func() { signal.Stop(caught) }
}

// flushSignals returns once each caught signal that was sent before the call
// is in its channel. On the way a signal waits in the kernel, then in some
// thread's handler, then in the runtime's queue.
func flushSignals() {
	marker := make(chan os.Signal, 1)
	signal.Notify(marker, unix.SIGWINCH)
	defer signal.Stop(marker) // waits for the runtime's queue to empty
	// The kernel hands out lower numbers first, and all that are caught are lower.
	if unix.Kill(os.Getpid(), unix.SIGWINCH) == nil {
		<-marker
	}
	// A thread answers this only after its handler has returned.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_GETPID, 0, 0, 0) // refused only with cgo, which scrub is built without
}
