package layer

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	block = 4096
	// shortestPause is how long a task can go on writing past its limit, beside the time that a count takes.
	shortestPause = 10 * time.Millisecond
	longestPause  = 250 * time.Millisecond
	// leeway lets a task that is over its limit still run a command that deletes.
	leeway = 256 << 10
)

// Meter follows how much of the disk a view takes. It counts that only when the disk as a whole has
// grown by what the view may still write, and otherwise in a fiftieth of its time.
type Meter struct {
	plan      *Plan
	folders   []*os.File
	processes func() []proc.Stat

	mu        sync.Mutex
	seen      Reading
	counted   int64 // at the last count
	grown     int64 // the disk, since then
	unfound   int64 // of its earlier growth: a neighbour's, or a copy that the overlay has yet to give a name
	disk      int64 // what was in use of it at the last look
	free      int64 // and what was not
	nextCount time.Time
}

// Reading is what a Meter has seen.
type Reading struct {
	Exceeded time.Time // when the view last grew past its limit
	Starved  time.Time // when the disk was last full, though not through the view
}

// Meter returns one for a view that is not mounted in this namespace. processes lists those that may
// hold deleted files in it.
func (p *Plan) Meter(processes func() []proc.Stat) (*Meter, error) {
	m := &Meter{plan: p, processes: processes}
	paths := []string{p.OutputFolder()}
	for i := range p.Layers {
		paths = append(paths, p.Upper(i))
	}
	if p.Warm != nil {
		paths = append(paths, p.Warm.Upper)
	}
	for _, path := range paths {
		folder, err := openExactly(path, unix.O_DIRECTORY)
		if err != nil {
			m.Close()
			return nil, err
		}
		m.folders = append(m.folders, folder)
	}
	m.disk, _ = m.look()
	m.count()
	return m, nil
}

// Close releases its folders.
func (m *Meter) Close() {
	for _, folder := range m.folders {
		folder.Close()
	}
}

// Watch calls exceeded each time that the view grows past its limit, until ctx ends.
func (m *Meter) Watch(ctx context.Context, exceeded func()) {
	var told time.Time
	for ctx.Err() == nil {
		seen := m.read(false)
		if seen.Exceeded.After(told) {
			told = seen.Exceeded
			exceeded()
		}
		select {
		case <-ctx.Done():
		case <-time.After(m.pause()):
		}
	}
}

// pause is about as long as a fast disk would take to fill the room that is left.
func (m *Meter) pause() time.Duration {
	const bytesPerNanosecond = 4
	m.mu.Lock()
	defer m.mu.Unlock()
	room := m.free
	if m.plan.Disk > 0 {
		room = min(room, m.plan.Disk-m.counted-m.grown)
	}
	return min(max(time.Duration(room/bytesPerNanosecond), shortestPause), longestPause)
}

// Read looks now, as a command ends.
func (m *Meter) Read() Reading { return m.read(true) }

func (m *Meter) read(final bool) Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	disk, full := m.look()
	m.grown, m.disk = m.grown+max(0, disk-m.disk), disk
	before, limit := m.counted, m.plan.Disk
	late := time.Now().After(m.nextCount)
	due := limit > 0 && (before+m.grown > limit || late)
	inDoubt := limit > 0 && m.unfound > 0 && before+m.grown+m.unfound > limit
	if m.grown > 0 && (due || full) || inDoubt && (late || final) {
		m.count()
	}
	switch {
	case limit > 0 && m.counted > limit && (m.counted > before+leeway || before <= limit):
		m.seen.Exceeded = time.Now()
	case full && m.counted <= cmp.Or(limit, m.plan.Free/2):
		m.seen.Starved = time.Now()
	}
	return m.seen
}

// Spent reports whether commands that were each stopped at the limit have added up to far more.
func (m *Meter) Spent() bool {
	const overshoots = 1 << 30
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.plan.Disk > 0 && m.counted > 2*m.plan.Disk+overshoots
}

// look counts an inode as a block, since those can run out too.
func (m *Meter) look() (used int64, full bool) {
	const fewBytes, fewInodes = 256 << 10, 8
	var s unix.Statfs_t
	if unix.Fstatfs(int(m.folders[0].Fd()), &s) != nil {
		return m.disk, false
	}
	m.free = int64(s.Bavail) * s.Bsize
	used = int64(s.Blocks-s.Bfree)*s.Bsize + int64(s.Files-s.Ffree)*block
	return used, s.Blocks > 0 && m.free < fewBytes || s.Files > 0 && s.Ffree < fewInodes
}

// count takes all of the disk's growth to be the view's if a part of that cannot be read.
func (m *Meter) count() {
	began, t := time.Now(), tally{linked: map[uint64]bool{}}
	for _, inode := range m.plan.Linked { // these are the machine's
		t.linked[inode] = true
	}
	for _, folder := range m.folders {
		t.folder(int(folder.Fd()), ".", 0)
	}
	t.deleted(m.processes())
	if t.blind {
		t.bytes = max(t.bytes, m.counted+m.grown)
	}
	m.unfound = max(0, m.unfound+m.grown-max(0, t.bytes-m.counted))
	if m.grown == 0 { // no copy is under way
		m.unfound = 0
	}
	m.counted, m.grown, m.nextCount = t.bytes, 0, time.Now().Add(max(time.Second, 50*time.Since(began)))
}

type tally struct {
	bytes  int64
	linked map[uint64]bool // the inodes that are not to be counted again
	blind  bool
}

func (t *tally) add(s *unix.Stat_t) {
	if t.linked[s.Ino] {
		return
	}
	if s.Nlink != 1 && s.Mode&unix.S_IFMT == unix.S_IFREG {
		t.linked[s.Ino] = true
	}
	t.bytes += max(s.Blocks*512, block)
}

func (t *tally) folder(parent int, name string, depth int) {
	const deepest = 256
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		t.blind = t.blind || !leadsNowhere(err)
		return
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	t.blind = t.blind || depth == deepest || err != nil && !errors.Is(err, unix.ENOENT)
	for i := 0; i < len(names) && depth < deepest; i++ {
		var s unix.Stat_t
		if unix.Fstatat(fd, names[i], &s, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		t.add(&s)
		if s.Mode&unix.S_IFMT == unix.S_IFDIR {
			t.folder(fd, names[i], depth+1)
		}
	}
}

// deleted adds the files that have no name, but are still open.
func (t *tally) deleted(processes []proc.Stat) {
	for _, p := range processes {
		handles, _ := proc.Handles(p.PID) // it may have ended
		for _, h := range handles {
			var s unix.Stat_t
			if h.Links == 0 && !strings.HasPrefix(h.Path, "/memfd:") && unix.Stat(h.Link(), &s) == nil {
				t.add(&s)
			}
		}
	}
}
