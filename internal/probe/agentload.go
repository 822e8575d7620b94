package probe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/idler"
)

// load uses an amount of a resource, waits to be seen, and holds on for a while.
func (a *agent) load(verb string, amount int64, hold, path string) error {
	duration, err := time.ParseDuration(hold)
	if err != nil {
		return err
	}
	a.show(0)
	switch verb {
	case "sleep":
		time.Sleep(time.Duration(amount))
	case "burn":
		err = burn(time.Duration(amount))
	case "fill":
		err = fill(amount)
	case "fork": // some ceilings count threads
		var release func()
		release, err = idler.Start(a.beacon, amount-1)
		defer release()
	case "print":
		err = pour(os.Stdout, amount)
	case "spill":
		var file *os.File
		file, err = os.Create(path)
		if err == nil {
			err = errors.Join(pour(file, amount), file.Close())
		}
	default:
		err = fmt.Errorf("unknown load %q", verb)
	}
	if err == nil {
		a.awaitProbe()
		time.Sleep(duration)
	}
	return err
}

func burn(amount time.Duration) error {
	const rounding = 20 * time.Millisecond // /proc rounds user and system time down
	for used := (unix.Timespec{}); time.Duration(used.Nano()) < amount+rounding; {
		if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used); err != nil {
			return err
		}
	}
	return nil
}

func fill(amount int64) error {
	memory, err := unix.Mmap(-1, 0, int(amount), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return err
}

func pour(w io.Writer, amount int64) error {
	block := bytes.Repeat([]byte("x"), 16<<10)
	for ; amount > 0; amount -= int64(len(block)) {
		if _, err := w.Write(block[:min(amount, int64(len(block)))]); err != nil {
			return err
		}
	}
	return nil
}
