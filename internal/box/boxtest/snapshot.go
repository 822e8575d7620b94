package boxtest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Snapshot describes every file, live process, SysV object and mount of a box.
// It shares no code with scrub, so it can judge scrub.
type Snapshot map[string]string

var unseen = regexp.MustCompile(`^/(proc|usr|testdata|dev/pts|etc/scrub|var/lib/scrub|home/runner/\.local/state)$`)

// Snapshot describes the whole machine, but for scrub's own folders, once scrub's helpers have ended.
func (m *Machine) Snapshot() Snapshot {
	m.AwaitHelpers()
	s := m.Files("/")
	for _, file := range []string{"/proc/sysvipc/shm", "/proc/sysvipc/msg", "/proc/sysvipc/sem", "/proc/mounts"} {
		text, _ := os.ReadFile(file) // a kernel without IPC has none
		for line := range strings.Lines(string(text)) {
			s[file+" "+strings.Fields(line)[1]] = "exists"
		}
	}
	pids, _ := os.ReadDir("/proc")
	for _, pid := range pids {
		text, err := os.ReadFile("/proc/" + pid.Name() + "/stat")
		if i := strings.LastIndexByte(string(text), ')'); err == nil && i > 0 && pid.Name()[0] <= '9' && text[i+2] != 'Z' {
			s["process "+string(text[:i+1])] = "runs"
		}
	}
	return s
}

// Files describes the tree at a path, under names relative to it.
func (m *Machine) Files(top string) Snapshot {
	s := Snapshot{}
	s.describe(top, "")
	return s
}

// describe goes through /proc/self/fd, so that no path grows too long.
func (s Snapshot) describe(path, name string) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		s[name] = err.Error()
		return
	}
	facts := fmt.Sprintf("%o %d:%d", st.Mode, st.Uid, st.Gid)
	defer func() { s[name] = facts }()
	kind := st.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFDIR {
		target, _ := os.Readlink(path) // only a link has one
		facts += " " + target
		return
	}
	f, err := os.Open(path)
	if err != nil {
		facts += " unreadable"
		return
	}
	defer f.Close()
	flags, _ := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	facts += fmt.Sprintf(" flags %x %q", flags&0xff, attributes(path))
	if kind == unix.S_IFREG {
		hash := sha256.New()
		_, err := io.CopyN(hash, f, min(st.Size, 64<<20))
		facts += fmt.Sprintf(" size %d time %v links %d %x %v", st.Size, st.Mtim, st.Nlink, hash.Sum(nil)[:8], err == nil)
		return
	}
	entries, _ := f.Readdirnames(0)
	for _, entry := range entries {
		if !unseen.MatchString(name + "/" + entry) {
			s.describe(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), entry), name+"/"+entry)
		}
	}
}

func attributes(path string) (all []string) {
	list, value := make([]byte, 4096), make([]byte, 4096)
	n, _ := unix.Llistxattr(path, list)
	for key := range strings.SplitSeq(string(list[:max(n, 0)]), "\x00") {
		if n, err := unix.Lgetxattr(path, key, value); err == nil {
			all = append(all, key+"="+string(value[:n]))
		}
	}
	slices.Sort(all)
	return all
}

// Same fails the test unless two snapshots differ only in names that match one
// of the patterns.
func (m *Machine) Same(what string, before, after Snapshot, allowed ...string) {
	m.T.Helper()
	if differences := before.Differences(after, allowed...); len(differences) > 0 {
		m.T.Fatalf("%s: %d differences:\n%s", what, len(differences), strings.Join(differences[:min(len(differences), 10)], "\n"))
	}
}

// Differences describes each name that differs and matches none of the patterns.
func (s Snapshot) Differences(after Snapshot, allowed ...string) (lines []string) {
	both := maps.Clone(s)
	maps.Copy(both, after)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if s[name] != after[name] && !slices.ContainsFunc(allowed, func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(name) }) {
			lines = append(lines, fmt.Sprintf("%.200q: was [%s], is [%s]", name, s[name], after[name]))
		}
	}
	return lines
}
