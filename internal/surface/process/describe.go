package process

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v3/common"
	psnet "github.com/shirou/gopsutil/v3/net"
	psprocess "github.com/shirou/gopsutil/v3/process"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const describeTime = time.Second

// describe returns each process's command, sockets and age. A process can make
// the reading of its arguments hang, so some may be left out when time is up.
func describe(ctx context.Context, residents []Resident) map[proc.Process]string {
	if len(residents) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, describeTime)
	defer cancel()
	texts := make(chan string, len(residents))
	go func(residents []Resident) {
		for _, r := range residents {
			if ctx.Err() == nil {
				texts <- r.description()
			}
		}
	}(slices.Clone(residents))
	details := map[proc.Process]string{}
	for _, r := range residents {
		select {
		case details[r.Process] = <-texts:
		case <-ctx.Done():
			return details
		}
	}
	return details
}

func (p *Info) description() string {
	program := p.Name
	_ = spawn.AsOwner(p.Real, p.Group, func() error { // its name will do
		path, err := os.Readlink(proc.Path(p.PID, "exe"))
		if err == nil {
			program = path
		}
		return err
	})
	parts := []string{strings.Join(append([]string{program}, surface.Abridged(redact.OptionNames(Arguments(p.PID)))...), " ")}
	listeners, peers := p.Sockets()
	if len(listeners) > 0 {
		parts = append(parts, "listens on "+strings.Join(surface.Abridged(listeners), ", "))
	}
	if len(peers) > 0 {
		parts = append(parts, "connected to "+strings.Join(surface.Abridged(peers), ", "))
	}
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) == nil {
		age := time.Duration(now.Nano()) - time.Duration(p.Start)*proc.Tick
		parts = append(parts, fmt.Sprint("started ", max(age, 0).Round(time.Second), " ago"))
	}
	return strings.Join(parts, "; ")
}

// realProc keeps gopsutil from following HOST_PROC, which a task may have set.
func realProc() context.Context {
	return context.WithValue(context.Background(), common.EnvKey, common.EnvMap{common.HostProcEnvKey: "/proc"})
}

// Arguments returns those after the program's name, or none if they cannot be read.
func Arguments(pid int) []string {
	args, _ := (&psprocess.Process{Pid: int32(pid)}).CmdlineSliceWithContext(realProc())
	return args[min(1, len(args)):]
}

// Sockets returns the internet addresses that p listens on and is connected to.
func (p *Info) Sockets() (listeners, peers []string) {
	open := p.Descriptors()
	var connections []psnet.ConnectionStat
	_ = spawn.AsOwner(p.Real, p.Group, func() error { // a process that has just ended has none
		if _, err := os.Readlink(proc.Path(p.PID, "exe")); err != nil { // gopsutil would hide a refusal
			return err
		}
		for _, table := range socketTables(p.PID, open) {
			found, err := psnet.ConnectionsPidWithoutUidsWithContext(realProc(), table, int32(p.PID))
			if err != nil {
				return err
			}
			connections = append(connections, found...)
		}
		return nil
	})
	for _, c := range connections {
		protocol := "tcp "
		if c.Type == unix.SOCK_DGRAM {
			protocol = "udp "
		}
		if c.Raddr.Port != 0 {
			peers = append(peers, protocol+net.JoinHostPort(c.Raddr.IP, surface.Decimal(c.Raddr.Port)))
		} else {
			listeners = append(listeners, protocol+net.JoinHostPort(c.Laddr.IP, surface.Decimal(c.Laddr.Port)))
		}
	}
	slices.Sort(listeners)
	slices.Sort(peers)
	return slices.Compact(listeners), slices.Compact(peers)
}

// socketTables names the kernel's tables that hold a process's internet sockets.
// Reading one for TCP walks every bucket on the machine, and most processes need none.
func socketTables(pid int, open map[int]string) []string {
	tableOf := map[string]string{"TCP": "tcp4", "TCPv6": "tcp6", "MPTCP": "tcp4", "MPTCPv6": "tcp6", "UDP": "udp4", "UDPv6": "udp6"}
	needed := map[string]bool{}
	for fd, target := range open {
		if !strings.HasPrefix(target, "socket:") {
			continue
		}
		protocol := make([]byte, 32)
		size, err := unix.Getxattr(proc.Path(pid, fmt.Sprint("fd/", fd)), "system.sockprotoname", protocol)
		if err != nil {
			return []string{"inet"} // all of them
		}
		if table, ok := tableOf[unix.ByteSliceToString(protocol[:size])]; ok {
			needed[table] = true
		}
	}
	return slices.Sorted(maps.Keys(needed))
}

// interactive reports whether p is a shell that reads commands from a terminal.
func (p *Info) interactive() bool {
	if !p.Terminal || p.Dead || !p.isShell() {
		return false
	}
	args := Arguments(p.PID)
	return slices.Contains(args, "-i") || !slices.ContainsFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}
