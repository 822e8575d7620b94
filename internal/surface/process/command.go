package process

import (
	"context"
	"os"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Command returns the program that p runs and its arguments, unmasked. A process
// can make the reading of its arguments hang, so it gives up after a while. The
// answer is p's only if p is still Alive afterwards.
func Command(p proc.Process) (program string, args []string, err error) {
	now, err := Inspect(p.PID)
	if err != nil {
		return "", nil, err
	}
	err = spawn.AsOwner(now.Real, now.Group, func() (err error) {
		program, err = os.Readlink(proc.Path(p.PID, "exe"))
		return err
	})
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), describeTime)
	defer cancel()
	read := make(chan []string, 1)
	go func() { read <- Arguments(p.PID) }()
	select {
	case args = <-read:
		return program, args, nil
	case <-ctx.Done():
		return "", nil, ctx.Err()
	}
}
