package serve

import (
	"os"
	"strconv"
	"syscall"

	"github.com/scrub/scrub/internal/sys/proc"
)

// terminate asks the runner to end. A wrapper script that does not catch the signal would die of it, and
// take the runner along unwarned, so it goes to the uppermost processes that do.
func (w *attendant) terminate() {
	tree, _ := proc.Tree(os.Getpid()) // then the first process gets it
	catchers := catchersBelow(os.Getpid(), tree)
	if len(catchers) == 0 {
		w.process.Signal(syscall.SIGTERM)
	}
	for _, p := range catchers {
		_ = p.Signal(syscall.SIGTERM) // it may have ended
	}
}

func catchersBelow(parent int, tree []proc.Stat) (found []proc.Process) {
	for _, p := range tree {
		switch {
		case p.Parent != parent || p.Dead:
		case catches(p.PID, syscall.SIGTERM) && !isScrub(p.PID):
			found = append(found, p.Process)
		default:
			found = append(found, catchersBelow(p.PID, tree)...)
		}
	}
	return found
}

func catches(pid int, signal syscall.Signal) bool {
	status, _ := proc.ReadFile(proc.Path(pid, "status")) // one that has gone catches nothing
	mask, _ := strconv.ParseUint(proc.Field(status, "SigCgt"), 16, 64)
	return mask&(1<<(signal-1)) != 0
}

// isScrub is true for the init of a view, and for scrub's work in the background.
func isScrub(pid int) bool {
	theirs, err := os.Stat(proc.Path(pid, "exe"))
	ours, _ := os.Stat("/proc/self/exe") // then no file is the same
	return err != nil || os.SameFile(theirs, ours)
}
