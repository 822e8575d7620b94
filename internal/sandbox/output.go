package sandbox

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/spawn"
)

// outputMeter totals what a task hands back: the files in its output folder,
// and its standard output and error unless they go to a terminal.
type outputMeter struct {
	limit   int64
	folder  *os.File    // nil if there is none
	streams [2]*os.File // the task's standard output and error
	printed atomic.Int64
	copying sync.WaitGroup
	sources []*os.File
}

func newOutputMeter(t *confineTerms, overflow func()) (m *outputMeter, err error) {
	m = &outputMeter{limit: int64(t.Limits.Output), streams: [2]*os.File{os.Stdout, os.Stderr}}
	if t.Unconfined && !t.Joined {
		return m, nil
	}
	if t.Unconfined { // what it leaves running must not keep the caller's streams open
		m.limit = math.MaxInt64
	} else if t.OutputDir != "" {
		m.folder, err = os.Open(t.OutputDir)
		if err != nil {
			return nil, err
		}
	}
	out, errOut := os.Stdout.Stat()
	diagnostics, errDiagnostics := os.Stderr.Stat()
	for i, destination := range m.streams {
		if onTerminal(i + 1) {
			continue
		}
		if i == 1 && errOut == nil && errDiagnostics == nil && os.SameFile(out, diagnostics) {
			m.streams[1] = m.streams[0] // one pipe keeps their order
			continue
		}
		source, writer, err := os.Pipe()
		if err == nil && t.Become != nil {
			err = writer.Chown(int(t.Become.Uid), int(t.Become.Gid)) // or /dev/stdout could not be opened
		}
		if err != nil {
			return nil, err
		}
		m.streams[i], m.sources = writer, append(m.sources, source)
		m.copying.Go(func() { m.relay(destination, source, overflow) })
	}
	return m, nil
}

// handedOver leaves the task as the only writer of the pipes.
func (m *outputMeter) handedOver() {
	for _, stream := range m.streams {
		if stream != os.Stdout && stream != os.Stderr {
			stream.Close()
		}
	}
}

// relay passes on no byte beyond the limit.
func (m *outputMeter) relay(destination io.Writer, source *os.File, overflow func()) {
	buffer := make([]byte, 64<<10)
	pass := func(n int) (more bool) {
		excess := min(max(m.printed.Add(int64(n))-m.limit, 0), int64(n))
		_, err := destination.Write(buffer[:int64(n)-excess])
		if excess > 0 {
			overflow()
		}
		return err == nil && excess == 0
	}
	n, err := source.Read(buffer)
	for err == nil && pass(n) {
		n, err = source.Read(buffer)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		source.Close() // so that the task learns when its reader has gone
		return
	}
	_ = source.SetReadDeadline(time.Time{}) // it is an open pipe
	for left := spawn.Unread(source); left > 0; left -= n {
		n, err = source.Read(buffer[:min(left, len(buffer))])
		if err != nil || !pass(n) {
			break
		}
	}
	go io.Copy(io.Discard, source) //nolint:errcheck // a server that prints must neither block nor die
}

// finish returns once all is delivered that has been printed until a moment from now. It drops the rest.
func (m *outputMeter) finish() {
	for _, source := range m.sources {
		_ = source.SetReadDeadline(time.Now().Add(250 * time.Millisecond)) // it may have been closed
	}
	m.copying.Wait()
}

func (m *outputMeter) exceeded() (ceiling string, err error) {
	total := m.printed.Load()
	if m.folder != nil {
		err = m.addFolder(&total, int(m.folder.Fd()), ".", 0)
	}
	if total > m.limit {
		return CeilingOutput, nil
	}
	return "", err
}

// addFolder adds the apparent sizes below one folder, which is what collecting
// them will cost. It follows no link, and stops once past the limit.
func (m *outputMeter) addFolder(total *int64, parent int, name string, depth int) error {
	const maxDepth = 512
	if depth > maxDepth {
		return errors.New("its output folders nest more than 512 deep")
	}
	fd, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessChanged(err)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for i := 0; i < len(names) && err == nil && *total <= m.limit; i++ {
		var stat unix.Stat_t
		switch err = unix.Fstatat(fd, names[i], &stat, unix.AT_SYMLINK_NOFOLLOW); {
		case err != nil:
			err = unlessChanged(err)
		case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			err = m.addFolder(total, fd, names[i], depth+1)
		default:
			*total += min(stat.Size, m.limit+1)
		}
	}
	return unlessChanged(err)
}

// unlessChanged drops the errors that come of the task changing a tree meanwhile.
func unlessChanged(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}
