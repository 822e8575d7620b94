package boxtest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// maxOutput bounds what one script, or one box, may print.
const maxOutput = 64 << 20

var errFlood = fmt.Errorf("more than %d MiB of output", maxOutput>>20)

// capture runs a command and returns both of its streams. They go to a file and
// not to a pipe, which would wait for the background and which scrub spares.
func capture(cmd *exec.Cmd) (string, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return "", err
	}
	output := os.NewFile(uintptr(fd), "output")
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return "", err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // ProcessState has the answer
	}()
	for running := true; running; {
		select {
		case <-ended:
			running = false
		case <-time.After(50 * time.Millisecond):
		}
		if info, err := output.Stat(); err != nil || info.Size() > maxOutput {
			_ = cmd.Process.Kill() // it may have ended
			return "", errors.Join(errFlood, err, stopGrowth(output))
		}
	}
	text, err := io.ReadAll(io.NewSectionReader(output, 0, maxOutput))
	return string(text), errors.Join(err, stopGrowth(output))
}

// stopGrowth lets what is left in the background write up to the bound.
func stopGrowth(output *os.File) error {
	if err := output.Truncate(maxOutput); err != nil {
		return err
	}
	_, err := unix.FcntlInt(output.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	return err
}

// boundedOutput collects what a box prints, outside the box's own bounds.
type boundedOutput struct{ text []byte }

func (b *boundedOutput) Write(more []byte) (int, error) {
	if len(b.text)+len(more) > maxOutput {
		return 0, errFlood
	}
	b.text = append(b.text, more...)
	return len(more), nil
}

func (b *boundedOutput) String() string { return string(b.text) }
