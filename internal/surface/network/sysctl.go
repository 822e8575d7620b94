package network

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

const sysctlPrefix = "sysctl "

// sysctlTwins are settings of which writing one zeroes the other, and that refuse or misread a zero.
var sysctlTwins = [][2]string{
	{"vm/dirty_bytes", "vm/dirty_ratio"}, {"vm/dirty_background_bytes", "vm/dirty_background_ratio"}, {"vm/overcommit_kbytes", "vm/overcommit_ratio"},
}

// restlessSysctls change by themselves, act when they are read, or come and go with devices.
var restlessSysctls = []string{
	"dev/cdrom", "fs/binfmt_misc", "kernel/{random,sched_domain,tainted,cad_pid,ns_last_pid,*_next_id}",
	"kernel/{perf_event_max_sample_rate,hung_task_warnings,hung_task_detect_count,max_rcu_stall_to_panic}", "vm/{stat_refresh,drop_caches}",
	"net/ipv4/tcp_fastopen_key", "net/core/netdev_rss_key", "net/netfilter/nf_log",
}

// sysctls lists the settings that can be written. Once there is a baseline it
// reads only the recorded ones: a module that loads brings new ones unchanged.
func (s Surface) sysctls(context.Context) (items []surface.Item, err error) {
	var paths []string
	if s.Recording() {
		paths = writableSysctls()
	}
	recorded := s.recordedSysctls()
	paths = append(paths, slices.Sorted(maps.Keys(recorded))...)
	for _, path := range paths {
		if path == "kernel/hostname" && !s.SameBoot && !s.Opened["network"] && !s.Recording() {
			continue // each copy of an image has its own
		}
		value, err := proc.ReadFile("/proc/sys/" + path)
		if err != nil {
			continue
		}
		item := surface.Item{Name: sysctlPrefix + path, Value: s.Digest(string(value))}
		if was := recorded[path]; was == nil || was.Value != item.Value {
			item.Saved, item.Detail = s.Seal(string(value)), s.describeSysctl(path, was, string(value))
		}
		items = append(items, item)
	}
	return items, nil
}

func (s Surface) recordedSysctls() map[string]*surface.Item {
	recorded := map[string]*surface.Item{}
	for _, was := range s.RecordedAs("network", sysctlPrefix) {
		recorded[strings.TrimPrefix(was.Name, sysctlPrefix)] = &was
	}
	return recorded
}

// putsBack reports whether a sysctl's record is what a task found as it opened.
func (s Surface) putsBack(was *surface.Item) bool {
	return s.Opened["network"] && was != nil && was.Saved != nil
}

// describeSysctl gives the old and the new value, unless only root may read them.
func (s Surface) describeSysctl(path string, was *surface.Item, now string) string {
	if was == nil {
		return ""
	}
	shown := func(value string) string { return strconv.Quote(strings.Join(strings.Fields(value), " ")) }
	text := "is " + shown(now) + ", and the baseline is too old to hold its value"
	if old, err := s.Unseal(was); err == nil {
		text = "was " + shown(old) + ", is " + shown(now)
	}
	if info, err := os.Stat("/proc/sys/" + path); err != nil || info.Mode()&0o004 == 0 {
		text = "only root may read its value"
	}
	switch {
	case s.putsBack(was):
		return text
	case !s.SameBoot:
		return text + "; if this boot set it, run `scrub baseline boot --user " + s.User.Name + "`"
	}
	return text + "; to accept it, " + s.Acceptance()
}

// restoreSysctl writes one back, and then any that this has upset: ip_forward,
// for one, resets others.
func (s Surface) restoreSysctl(was *surface.Item) error {
	recorded, path := s.recordedSysctls(), strings.TrimPrefix(was.Name, sysctlPrefix)
	differs := func(path string) bool {
		value, err := proc.ReadFile("/proc/sys/" + path)
		return err == nil && s.Digest(string(value)) != recorded[path].Value
	}
	if !differs(path) {
		return nil
	}
	right := slices.DeleteFunc(slices.Sorted(maps.Keys(recorded)), differs)
	err := s.writeSysctl(recorded, path)
	for _, other := range right {
		if differs(other) {
			err = errors.Join(err, s.writeSysctl(recorded, other))
		}
	}
	return err
}

func (s Surface) writeSysctl(recorded map[string]*surface.Item, path string) error {
	for _, twins := range sysctlTwins {
		if i := slices.Index(twins[:], path); i >= 0 && recorded[path].Value == s.Digest("0\n") && recorded[twins[1-i]] != nil {
			path = twins[1-i]
			break
		}
	}
	value, err := s.Unseal(recorded[path])
	if err != nil {
		return err
	}
	return os.WriteFile("/proc/sys/"+path, []byte(value), 0)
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
