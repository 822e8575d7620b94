package filework

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	mostCopied = 1 << 30 // the copies in one snapshot, together
	// settling is how long it takes until the stamp of a file that was just written can be trusted.
	settling = 40 * time.Millisecond
)

// snapshot is how the workspaces differed from the origin as a command began. Its file has the
// copies, this as a gob, and in 8 bytes where that begins. It does not outlive the command.
type snapshot struct {
	Files map[string]noted
	Gaps  gaps
	file  *os.File
}

// noted is one path of a snapshot. The zero value is no entry.
type noted struct {
	Mode         uint32
	Size, Offset int64
	Stamp        tree.Stamp
	Trusted      bool   // with that stamp it is still the same
	Uncopied     string // why
}

func (r *runner) snapshotPath() string {
	return filepath.Join(state.RunPath(r.e.StateDir(), r.Receipt.Run, state.EvidenceFolder), r.Since)
}

func (r *runner) snapshot(ctx context.Context) error {
	s, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if err := s.store(ctx); err != nil {
		err = errors.Join(err, r.e.Store.Remove(context.WithoutCancel(ctx), r.snapshotPath()))
		return fault.New("make room in "+r.e.StateDir()+", or leave --diff out", "cannot record the workspace for the diff: %w", err)
	}
	return nil
}

func (s *survey) store(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(s.snapshotPath()), 0o700); err != nil {
		return err
	}
	f, err := state.OpenRecord(s.snapshotPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	c := &copier{runner: s.runner, out: bufio.NewWriterSize(f, 1<<16)}
	taken := snapshot{Files: c.copyAll(ctx, slices.Sorted(maps.Keys(s.changed))), Gaps: s.gaps}
	err = gob.NewEncoder(c.out).Encode(taken)
	err = cmp.Or(err, binary.Write(c.out, binary.BigEndian, c.written))
	err = cmp.Or(err, c.out.Flush(), ctx.Err())
	return errors.Join(err, f.Close())
}

// copier writes a snapshot's copies. Its writer keeps the first error.
type copier struct {
	*runner
	out     *bufio.Writer
	written int64
}

func (c *copier) copyAll(ctx context.Context, paths []string) map[string]noted {
	files, unsettled := map[string]noted{}, []string{}
	for _, path := range paths {
		if ctx.Err() != nil {
			return nil
		}
		files[path] = c.copy(path)
		if n := files[path]; n.Uncopied != "" && !n.Trusted {
			unsettled = append(unsettled, path)
		}
	}
	if len(unsettled) > 0 { // only its stamp can show that such a file has stayed the same
		time.Sleep(settling)
	}
	for _, path := range unsettled {
		files[path] = c.copy(path)
	}
	return files
}

func (c *copier) copy(path string) (n noted) {
	room := mostCopied - c.written
	if !pattern.Within(c.Workspace, path) { // it is only to be compared
		room -= mostCopied - mostPatch
	}
	err := tree.Visit(path, func(e *tree.Entry) error {
		if !e.IsRegular() && !e.IsLink() {
			return nil
		}
		n = noted{Mode: e.Mode, Offset: c.written}
		if f, err := e.Open(); err == nil { // otherwise the stamp is not trusted
			n.Stamp, n.Trusted = e.Stamp(f)
			f.Close()
		}
		switch {
		case c.isPrivate(e):
			return errPrivate
		case e.Size > min(room, mostPatch):
			return handover.ErrTooLarge
		}
		content, err := contentOf(e)
		_, _ = c.out.Write(content)
		n.Size = int64(len(content))
		c.written += n.Size
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return noted{}
	case err != nil:
		n.Uncopied = err.Error()
	}
	return n
}

// openSnapshot returns an empty one for a diff from the origin.
func (r *runner) openSnapshot() (*snapshot, error) {
	s := &snapshot{}
	if r.Since == "" {
		return s, nil
	}
	f, err := state.OpenRecord(r.snapshotPath(), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if err := s.decode(f); err != nil {
		f.Close()
		return nil, fault.New("run the command again", "what was noted for the diff is damaged: %w", err)
	}
	s.file = f
	return s, nil
}

func (s *snapshot) decode(f *os.File) error {
	var start int64
	end, err := f.Seek(-int64(binary.Size(start)), io.SeekEnd)
	if err != nil {
		return err
	}
	if err := binary.Read(f, binary.BigEndian, &start); err != nil {
		return err
	}
	return gob.NewDecoder(io.NewSectionReader(f, start, end-start)).Decode(s)
}

func (s *snapshot) close() {
	if s.file != nil {
		s.file.Close()
	}
}

// stillHolds reports whether a path's stamp shows it to be as it was noted.
func (s *snapshot) stillHolds(path string) (same bool) {
	n := s.Files[path]
	if !n.Trusted {
		return false
	}
	err := tree.Visit(path, func(e *tree.Entry) error {
		stamp, _ := e.Stamp(nil)
		same = stamp == n.Stamp && e.Mode == n.Mode
		return nil
	})
	return err == nil && same
}

func (s *snapshot) version(n noted) (version, error) {
	if n.Uncopied != "" {
		return version{}, errors.New(n.Uncopied)
	}
	return version{n.Mode, n.Size, func() ([]byte, error) {
		return io.ReadAll(io.NewSectionReader(s.file, n.Offset, max(n.Size, 0)))
	}}, nil
}
