package proc

import (
	"debug/buildinfo"
	"maps"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Go program raises its own soft limit on open files as it starts, and gives its
// children the one that it was started with. So a process that was recorded, and has since
// become a Go program by exec, has another limit although nobody has tampered with it.

const openFiles = "nofile limit"

// AllowingForGo returns the settings to hold a process to, given those that it had and has.
func (p Process) AllowingForGo(was, now Settings) Settings {
	if len(was[openFiles]) == 0 || len(now[openFiles]) == 0 {
		return was
	}
	if !raisedAsByGo(was[openFiles][0], now[openFiles][0]) || !p.runsGo() {
		return was
	}
	allowed := maps.Clone(was)
	allowed[openFiles] = now[openFiles]
	return allowed
}

// raisedAsByGo reports whether a soft limit has risen to one below the hard limit, or to
// that limit itself, as under older versions of Go.
func raisedAsByGo(was, now string) bool {
	wasSoft, wasHard := parseLimit(was)
	soft, hard := parseLimit(now)
	return hard == wasHard && hard > 0 && wasSoft < hard-1 && soft >= hard-1
}

func parseLimit(value string) (soft, hard uint64) {
	parse := func(text string) uint64 {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return unix.RLIM_INFINITY
		}
		return n
	}
	first, second, _ := strings.Cut(value, ":")
	return parse(first), parse(second)
}

// runsGo is false of a program that cannot be read.
func (p Process) runsGo() bool {
	if p.PID == os.Getpid() { // even if its file may only be executed
		return true
	}
	_, err := buildinfo.ReadFile(Path(p.PID, "exe"))
	return err == nil
}
