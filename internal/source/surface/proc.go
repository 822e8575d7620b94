package surface

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

// process is what /proc says of one.
type process struct {
	proc.Stat
	proc.Owner
}

// inspect reads a process. The id of a thread counts as a vanished process.
func inspect(pid int) (*process, error) {
	p, err := glance(pid)
	if err != nil {
		return nil, err
	}
	p.Stat, err = proc.ReadStat(pid)
	return p, err
}

// glance is inspect for the owner and the parent alone.
func glance(pid int) (*process, error) {
	owner, parent, err := proc.ReadOwner(pid)
	if err != nil {
		return nil, err
	}
	return &process{proc.Stat{Process: proc.Process{PID: pid}, Parent: parent}, owner}, nil
}

// denied reports whether the kernel lacks a call or a seccomp filter refuses it.
func denied(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP)
}

// number reads a decimal that the kernel wrote. Any other text is 0.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// names lists a folder, unsorted.
func names(path string) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}
