// Package stage is the table of the helpers that scrub starts its own program again as.
// A package defines its stages as it is initialised, so a program has those that it links.
package stage

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
)

// Program is the path by which a process starts its own program, even once that is replaced.
const Program = "/proc/self/exe"

// exitNoOrder is the code of a stage that scrub did not start.
const exitNoOrder = 125

// slot is a name at one place among the arguments.
type slot struct {
	place int
	name  string
}

var table = map[slot]func() int{}

// restartable says that this program looks for stages as it starts. Any other would run
// its own main in their place.
var restartable atomic.Bool

// Register adds a stage that takes no order, and that another program starts: with its
// name as the argument at this place.
func Register(place int, name string, main func() int) { table[slot{place, name}] = main }

// Run does the work of a stage if this process was started as one. It then returns true,
// and the caller must exit with the code.
func Run() (code int, handled bool) {
	for at, main := range table {
		if at.place < len(os.Args) && os.Args[at.place] == at.name {
			return main(), true
		}
	}
	return 0, false
}

// Allow is for a program that has just called Run with all of its packages initialised.
func Allow() { restartable.Store(true) }

// Check refuses to start this program again, unless Allow has been called.
func Check() error {
	if !restartable.Load() {
		return fault.New("call scrub.Stage first of all in main", "this program cannot be started again as one of scrub's helpers")
	}
	return nil
}

// Stage is a helper that takes an order of type T. The order travels as gob, which can hold
// every name, in a file of memory, which no other user can read.
type Stage[T any] struct{ name string }

// Define adds a stage to the table.
func Define[T any](name string, main func(order T) int) Stage[T] {
	Register(0, name, func() int {
		var order T
		if readOrder(&order) != nil {
			return exitNoOrder
		}
		return main(order)
	})
	return Stage[T]{name}
}

func readOrder(order any) error {
	fd, err := strconv.Atoi(os.Args[len(os.Args)-1])
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "order")
	defer file.Close()
	return gob.NewDecoder(file).Decode(order)
}

// Order returns the arguments that start the stage, and a file that it must have as the
// descriptor fd. The caller closes that.
func (s Stage[T]) Order(order T, fd int) (args []string, file *os.File, err error) {
	made, err := unix.MemfdCreate(s.name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, fmt.Errorf("start %s: %w", s.name, err)
	}
	file = os.NewFile(uintptr(made), s.name)
	err = gob.NewEncoder(file).Encode(order)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("start %s: %w", s.name, err)
	}
	return []string{s.name, strconv.Itoa(fd)}, file, nil
}

// Prepare makes a command start the stage, in "/". The order follows the command's other
// files, and the caller closes it once the command has started.
func (s Stage[T]) Prepare(cmd *exec.Cmd, order T) (io.Closer, error) {
	args, file, err := s.Order(order, 3+len(cmd.ExtraFiles))
	if err != nil {
		return nil, err
	}
	cmd.Path, cmd.Args, cmd.Dir = Program, args, "/"
	cmd.ExtraFiles = append(slices.Clip(cmd.ExtraFiles), file)
	return file, nil
}
