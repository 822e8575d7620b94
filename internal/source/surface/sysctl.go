package surface

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
)

// restlessSysctls change by themselves, act when they are read, or come and go with devices.
var restlessSysctls = []string{
	"dev/cdrom", "fs/binfmt_misc", "kernel/{random,sched_domain,tainted,cad_pid,ns_last_pid,*_next_id}",
	"kernel/{perf_event_max_sample_rate,hung_task_warnings,hung_task_detect_count,max_rcu_stall_to_panic}", "vm/{stat_refresh,drop_caches}",
	"net/ipv4/tcp_fastopen_key", "net/core/netdev_rss_key", "net/netfilter/nf_log",
}

// sysctls lists the settings that can be written. Once there is a baseline it
// reads only the recorded ones: a module that loads brings new ones unchanged.
func (s network) sysctls(context.Context) (items []Item, err error) {
	var paths []string
	if s.recording() {
		paths = writableSysctls()
	}
	for _, was := range s.recordedAs("network", "sysctl ") {
		paths = append(paths, strings.TrimPrefix(was.Name, "sysctl "))
	}
	for _, path := range paths {
		if path == "kernel/hostname" && !s.SameBoot && !s.recording() {
			continue // each copy of an image has its own
		}
		if value, err := proc.ReadFile("/proc/sys/" + path); err == nil {
			items = append(items, Item{Name: "sysctl " + path, Value: s.digest(string(value))})
		}
	}
	return items, nil
}

func writableSysctls() (paths []string) {
	var proc unix.Statfs_t
	if unix.Statfs("/proc/sys", &proc) != nil || proc.Flags&unix.ST_RDONLY != 0 && !attainable(unix.CAP_SYS_ADMIN) {
		return nil
	}
	_ = filepath.WalkDir("/proc/sys", func(full string, entry fs.DirEntry, err error) error { // the callback returns no failure
		path := strings.TrimPrefix(full, "/proc/sys/")
		perDevice := pattern.Text("net/*/{conf,neigh}/*", path) && !pattern.Text("*/{all,default}{,/*}", path)
		skip := err != nil || perDevice || slices.ContainsFunc(restlessSysctls, func(glob string) bool { return pattern.Text(glob, path) })
		if entry == nil || entry.IsDir() {
			if skip {
				return fs.SkipDir
			}
		} else if info, err := entry.Info(); !skip && err == nil && info.Mode()&0o600 == 0o600 {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
