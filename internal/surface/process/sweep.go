package process

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	sweepTime = 30 * time.Second
	// DeathTime is how long a killed process may take to go.
	DeathTime = 10 * time.Second
	// Processes can wake one another, so stopping them is tried only so often.
	stopPasses = 8
)

// Swept is a residue process, and why it still runs if it does.
type Swept struct {
	surface.Change
	Err error
}

// Sweep ends every residue process. It stops them all before it kills any, so
// that none can react to another's death, and repeats until a whole pass finds
// none. Whatever it stops it kills, even if ctx ends. An error means that some
// may be left beyond those returned.
func Sweep(ctx context.Context, s *surface.Scope) ([]Swept, error) {
	var swept []Swept
	handled := map[proc.Process]bool{}
	deadline := time.Now().Add(sweepTime)
	for signal := unix.SIGSTOP; ; signal = unix.SIGKILL { // what outran one round is killed at sight
		caught, err := catch(ctx, s, signal, handled)
		var manager, others []Resident
		for _, r := range caught {
			if IsManager(s, r.Info) {
				manager = append(manager, r)
			} else {
				others = append(others, r)
			}
		}
		swept = append(swept, finish(ctx, others)...)
		swept = append(swept, dismissManager(ctx, s, manager)...)
		if err != nil || len(caught) == 0 {
			return swept, err
		}
		if time.Now().After(deadline) {
			return swept, fault.New("stop the service that starts them, or keep them in the policy",
				"new processes of %s still appear after %s", s.User.Name, sweepTime)
		}
	}
}

// catch signals every residue process that is not handled yet, and returns them.
func catch(ctx context.Context, s *surface.Scope, signal unix.Signal, handled map[proc.Process]bool) (caught []Resident, err error) {
	for range stopPasses {
		before := len(caught)
		_, err = takeCensus(ctx, s, func(r Resident) {
			if !handled[r.Process] {
				if IsManager(s, r.Info) {
					_ = r.Signal(unix.SIGSTOP) // it is dismissed, not killed
				} else {
					_ = r.Signal(signal) // finish meets the same error, and reports it
				}
				handled[r.Process], caught = true, append(caught, r)
			}
		})
		if err != nil || len(caught) == before {
			break
		}
	}
	return caught, err
}

// finish kills the processes and waits until they are dead.
func finish(ctx context.Context, caught []Resident) []Swept {
	details := describe(ctx, caught)
	// Youngest first: a parent's death would wake its stopped children with SIGHUP.
	slices.SortFunc(caught, func(a, b Resident) int { return cmp.Or(cmp.Compare(b.Start, a.Start), b.PID-a.PID) })
	swept := make([]Swept, len(caught))
	for i, r := range caught {
		swept[i].Now = new(r.item(details))
		if err := r.Signal(unix.SIGKILL); err != nil {
			_ = r.Signal(unix.SIGCONT) // in case the stop was allowed
			swept[i].Err = unkillable(err)
		}
	}
	deadline := time.Now().Add(DeathTime)
	for i, r := range caught {
		if swept[i].Err == nil {
			swept[i].Err = await(ctx, r.Process, deadline)
		}
	}
	slices.Reverse(swept)
	return swept
}

// await waits for a killed process to let go of its files and sockets.
func await(ctx context.Context, p proc.Process, deadline time.Time) error {
	for pause := 100 * time.Microsecond; p.Alive(); pause = min(2*pause, 20*time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fault.New("look for a hung filesystem or device, or reboot", "it was killed, but is stuck in the kernel")
		}
		time.Sleep(pause)
	}
	// An orphan that fell to scrub would stay a zombie for as long as scrub runs.
	if now, err := Inspect(p.PID); err == nil && now.Process == p && now.Parent == os.Getpid() {
		_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil)
	}
	return nil
}

func unkillable(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fault.New("run scrub as root, with CAP_KILL", "kill: %w", err)
	}
	return err
}
