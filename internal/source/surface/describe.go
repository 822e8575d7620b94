package surface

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
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const (
	describeTime = time.Second
	mostListed   = 8 // arguments or sockets in one description
)

// describe returns each process's command, sockets and age. A process can make
// the reading of its arguments hang, so some may be left out when time is up.
func describe(ctx context.Context, residents []resident) map[proc.Process]string {
	if len(residents) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, describeTime)
	defer cancel()
	texts := make(chan string, len(residents))
	go func(residents []resident) {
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

func (p *process) description() string {
	program := p.Name
	_ = spawn.AsOwner(p.Real, p.Group, func() error { // its name will do
		path, err := os.Readlink(proc.Path(p.PID, "exe"))
		if err == nil {
			program = path
		}
		return err
	})
	parts := []string{strings.Join(append([]string{program}, abridged(redact.OptionNames(arguments(p.PID)))...), " ")}
	listeners, peers := p.sockets()
	if len(listeners) > 0 {
		parts = append(parts, "listens on "+strings.Join(abridged(listeners), ", "))
	}
	if len(peers) > 0 {
		parts = append(parts, "connected to "+strings.Join(abridged(peers), ", "))
	}
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) == nil {
		age := time.Duration(now.Nano()) - time.Duration(p.Start)*proc.Tick
		parts = append(parts, fmt.Sprint("started ", max(age, 0).Round(time.Second), " ago"))
	}
	return strings.Join(parts, "; ")
}

func abridged(list []string) []string {
	if len(list) <= mostListed {
		return list
	}
	return append(list[:mostListed:mostListed], fmt.Sprintf("and %d more", len(list)-mostListed))
}

// realProc keeps gopsutil from following HOST_PROC, which a task may have set.
func realProc() context.Context {
	return context.WithValue(context.Background(), common.EnvKey, common.EnvMap{common.HostProcEnvKey: "/proc"})
}

// arguments returns those after the program's name, or none if they cannot be read.
func arguments(pid int) []string {
	args, _ := (&psprocess.Process{Pid: int32(pid)}).CmdlineSliceWithContext(realProc())
	return args[min(1, len(args)):]
}

// sockets returns the internet addresses that p listens on and is connected to.
func (p *process) sockets() (listeners, peers []string) {
	open := descriptors(p)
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
			peers = append(peers, protocol+net.JoinHostPort(c.Raddr.IP, itoa(c.Raddr.Port)))
		} else {
			listeners = append(listeners, protocol+net.JoinHostPort(c.Laddr.IP, itoa(c.Laddr.Port)))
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
func (p *process) interactive() bool {
	if !p.Terminal || p.Dead || !p.isShell() {
		return false
	}
	args := arguments(p.PID)
	return slices.Contains(args, "-i") || !slices.ContainsFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}
