package sandbox

import (
	"context"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// memoryFiles finds the memory that a command holds without mapping it: in memfds, in segments,
// and in the files that it has made on a tmpfs.
type memoryFiles struct {
	folders []string // on a tmpfs, in which it can write
	uid     uint32
	since   int64
	earlier int64 // the bytes in its task's segments as it started
}

// findMemoryFiles comes once the command has its mounts, and before it starts.
func (t *confineTerms) findMemoryFiles() {
	t.stored = &memoryFiles{uid: uint32(os.Getuid()), since: tree.Now().UnixNano(), earlier: segments(nil)}
	if t.Become != nil {
		t.stored.uid = t.Become.Uid
	}
	var layers unix.Statfs_t
	inMemory := t.View != "" && unix.Statfs(t.OutputDir, &layers) == nil && layers.Type == unix.TMPFS_MAGIC
	visible, _ := mounts.Visible() // the rest is still counted
	for _, m := range visible {
		if mounts.Writable(m) && (m.FSType == "tmpfs" || m.FSType == "overlay" && inMemory && m.Mountpoint != "/") {
			t.stored.folders = append(t.stored.folders, m.Mountpoint)
		}
	}
}

// held is one listing.
type held struct {
	bytes  int64
	inodes map[uint64]bool
	seen   map[proc.File]bool
}

func (h *held) add(s *unix.Stat_t) {
	if file := (proc.File{Disk: s.Dev, Ino: s.Ino}); !h.seen[file] {
		h.seen[file], h.inodes[s.Ino], h.bytes = true, true, h.bytes+s.Blocks*512
	}
}

func (m *memoryFiles) list(family []proc.Stat) *held {
	h := &held{inodes: map[uint64]bool{}, seen: map[proc.File]bool{}}
	h.bytes = max(0, segments(h.inodes)-m.earlier)
	for _, p := range family {
		open, _ := proc.Descriptors(p.PID) // it may have ended
		for fd, target := range open {
			var s unix.Stat_t
			var on unix.Statfs_t
			link := proc.DescriptorPath(p.PID, fd)
			if strings.HasSuffix(target, " (deleted)") && unix.Statfs(link, &on) == nil && on.Type == unix.TMPFS_MAGIC && unix.Stat(link, &s) == nil {
				h.add(&s)
			}
		}
	}
	for _, folder := range m.folders {
		m.addFolder(h, folder)
	}
	return h
}

func (m *memoryFiles) addFolder(h *held, folder string) {
	var mu sync.Mutex
	_ = tree.Walk(context.Background(), folder, func(e *tree.Entry) bool { // what is missed now is met again
		if e.IsRegular() && e.Ctime >= m.since && (e.UID == m.uid || m.uid == 0) {
			mu.Lock()
			defer mu.Unlock()
			h.add(&unix.Stat_t{Dev: e.Disk, Ino: e.Ino, Blocks: e.Blocks})
		}
		return true
	}, func(string, error) {})
}

// segments returns the bytes in System V shared memory, and notes their ids, which mappings show as inodes.
func segments(ids map[uint64]bool) (bytes int64) {
	const id, resident, swapped = 1, 14, 15
	table, _ := os.ReadFile("/proc/sysvipc/shm") // a kernel may lack them
	_, rows, _ := strings.Cut(string(table), "\n")
	for row := range strings.Lines(rows) {
		if fields := strings.Fields(row); len(fields) > swapped {
			bytes += procNumber(fields[resident]) + procNumber(fields[swapped])
			if ids != nil {
				ids[uint64(procNumber(fields[id]))] = true
			}
		}
	}
	return bytes
}

// mapped returns how much of it the processes' own totals count as well.
func (h *held) mapped(family []proc.Stat) (bytes int64) {
	for i := 0; i < len(family) && h.bytes > 0; i++ {
		table, _ := os.ReadFile(proc.Path(family[i].PID, "smaps")) // it may have ended
		counted := false
		for line := range strings.Lines(string(table)) {
			switch fields := strings.Fields(line); {
			case len(fields) > 5 && !strings.HasSuffix(fields[0], ":"):
				counted = strings.HasSuffix(fields[1], "s") && h.inodes[uint64(procNumber(fields[4]))] && fields[5] != "/dev/zero"
			case len(fields) == 5 && !strings.HasSuffix(fields[0], ":"):
				counted = false
			case counted && len(fields) > 1 && fields[0] == "Pss:":
				bytes += procNumber(fields[1]) << 10
			}
		}
	}
	return bytes
}
