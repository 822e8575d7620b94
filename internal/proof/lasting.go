package proof

import (
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/proc"
)

// neverClosed returns the channels that no wipe in place closes. Each carries a few
// bytes at best, or is not scrub's to empty.
func neverClosed() []audit.Survivor {
	all := []audit.Survivor{
		{Name: "access times", Why: "never put back, since reading a file moves its own; nor are change times and inode numbers"},
		{Name: "recently closed connections", Why: "their addresses show in /proc/net/tcp for about a minute, in TIME_WAIT"},
		{Name: "the kernel's counters and caches", Why: "process ids, traffic counts and the page cache show what a task did"},
		{Name: "what services remember", Why: "a task can talk to any daemon or host that it can reach, spared processes included"},
	}
	if restricted, _ := proc.ReadFile("/proc/sys/kernel/dmesg_restrict"); strings.TrimSpace(string(restricted)) == "0" {
		all = append(all, audit.Survivor{Name: "the kernel's log", Why: "it names the programs that crashed, and any user can read it; set kernel.dmesg_restrict=1"})
	}
	return all
}
