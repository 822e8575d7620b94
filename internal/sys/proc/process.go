package proc

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Process identifies a process within one boot. Pids are reused; a pid with its
// start time, in ticks, is not. The zero value is nobody.
type Process struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

// Identify returns the identity of the process that has the pid now.
func Identify(pid int) (Process, error) {
	stat, err := ReadStat(pid)
	if err != nil {
		return Process{}, fmt.Errorf("process %d: %w", pid, err)
	}
	return stat.Process, nil
}

// Alive reports whether the process still runs. A zombie does not.
func (p Process) Alive() bool {
	now, err := ReadStat(p.PID)
	return err == nil && now.Start == p.Start && !now.Dead
}

// Signal sends a signal to this very process, never to a later one with its
// pid. A process that has gone is no error.
func (p Process) Signal(signal unix.Signal) error {
	fd, err := unix.PidfdOpen(p.PID, 0)
	if err == nil {
		defer unix.Close(fd)
	}
	switch now, unknown := Identify(p.PID); {
	case Vanished(unknown), unknown == nil && now != p:
		return nil
	case unknown != nil:
		return unknown
	}
	if err == nil {
		err = unix.PidfdSendSignal(fd, signal, nil, 0)
	}
	if err != nil && !Vanished(err) {
		// Without pidfds, the pid would have to be reused between two calls.
		err = unix.Kill(p.PID, signal)
	}
	if Vanished(err) {
		return nil
	}
	return err
}

// Ancestors returns this process's parent, its parent, and so on.
func Ancestors() (line []Process) {
	for _, stat := range Lineage(os.Getppid()) {
		line = append(line, stat.Process)
	}
	return line
}

// Boot names this boot of the machine. The restart of a container is a boot.
func Boot() string { return boot() }

var boot = sync.OnceValue(func() string {
	// A part that cannot be read is the same each time, and the others still differ.
	id, _ := ReadFile("/proc/sys/kernel/random/boot_id")
	first, _ := Identify(1)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(bytes.TrimSpace(id), pidNamespace(), " ", first.Start)))[:16]
})

// pidNamespace names this process's. Older gVisor makes up a new name for each link
// to it, and has no boot id either, so there the sandbox's start stands for both.
func pidNamespace() string {
	name, _ := os.Readlink("/proc/self/ns/pid")
	if again, err := os.Readlink(fmt.Sprintf("/proc/self/task/%d/ns/pid", os.Getpid())); err != nil || again == name {
		return name
	}
	counters, _ := ReadFile("/proc/stat")
	_, rest, _ := bytes.Cut(counters, []byte("\nbtime "))
	started, _, _ := bytes.Cut(rest, []byte("\n"))
	return "started " + string(started)
}

// InContainer reports whether this process runs outside the host's PID namespace.
func InContainer() bool {
	link, err := os.Readlink("/proc/self/ns/pid")
	return err == nil && link != "pid:[4026531836]"
}

// UnderSystemd reports whether systemd is this machine's first process.
func UnderSystemd() bool {
	if _, err := os.Lstat("/run/systemd/system"); err != nil {
		return false
	}
	first, err := ReadStat(1)
	return err != nil || first.Name == "systemd" // hidepid hides it
}
