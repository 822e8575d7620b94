package tree

import (
	"cmp"
	"context"
	"io"
	"path"
	"sync"

	"golang.org/x/sys/unix"
)

// Glimpse is one entry, with the start of what it holds.
type Glimpse struct {
	Stat             // of which an archive has the mode, owner, size and Mtime
	Target  string   // of a link
	Start   []byte   // of a file
	Entries []Listed // all of a folder's own, in no order
}

// Listed is an entry of a folder.
type Listed struct {
	Name   string
	Folder bool
	Size   int64 // of a file
}

func listed(name string, s Stat) Listed {
	if s.IsRegular() {
		return Listed{Name: name, Size: s.Size}
	}
	return Listed{Name: name, Folder: s.IsDir()}
}

// Peek looks at what Pack would take from a path, and reads at most limit bytes of a file.
// It returns nil if nothing is there.
func Peek(ctx context.Context, abs string, limit int64) (*Glimpse, error) {
	var lock sync.Mutex
	var g *Glimpse
	var failure error
	err := Walk(ctx, abs, func(e *Entry) bool {
		lock.Lock()
		defer lock.Unlock()
		switch whiteout := e.Mode&unix.S_IFMT == unix.S_IFCHR && e.Device == 0; {
		case whiteout:
		case g == nil:
			g, failure = e.glimpse(limit)
			return true
		default:
			g.Entries = append(g.Entries, listed(e.Name, e.Stat))
		}
		return false
	}, func(_ string, err error) {
		lock.Lock()
		defer lock.Unlock()
		failure = cmp.Or(failure, err)
	})
	if absent(err) {
		return nil, nil
	}
	return g, cmp.Or(err, failure)
}

func (e *Entry) glimpse(limit int64) (g *Glimpse, err error) {
	g = &Glimpse{Stat: e.Stat}
	if e.IsLink() {
		g.Target, err = e.Readlink()
	}
	if !e.IsRegular() {
		return g, err
	}
	file, err := e.Open()
	if err != nil {
		return g, err
	}
	defer file.Close()
	g.Start, err = io.ReadAll(io.LimitReader(file, limit))
	return g, err
}

// PeekArchive is Peek for a path in an archive, which it reads no further than it must.
func PeekArchive(ctx context.Context, r io.Reader, abs string, limit int64) (*Glimpse, error) {
	a := openArchive(ctx, r)
	for a.at != nil && a.at.Path != abs {
		a.skip()
	}
	if a.at == nil {
		return nil, a.broken
	}
	g := &Glimpse{Stat: a.at.stat(), Target: a.at.Rare.Target}
	if g.IsRegular() {
		g.Start = make([]byte, min(g.Size, limit))
		return g, a.start(g.Start)
	}
	for a.skip(); a.below(abs); a.skip() {
		if path.Dir(a.at.Path) == abs {
			g.Entries = append(g.Entries, listed(path.Base(a.at.Path), a.at.stat()))
		}
	}
	return g, a.broken
}

func (h *header) stat() Stat {
	return Stat{Mode: h.Mode, UID: h.UID, GID: h.GID, Size: h.Size, Mtime: h.Mtime}
}

// start fills a zeroed buffer from the present file's first blocks, and leaves the rest unread.
func (a *archiveReader) start(buffer []byte) error {
	for {
		var b block
		if err := a.in.Decode(&b); err != nil {
			return damaged(err)
		}
		if len(b.Data) == 0 || b.Offset < 0 || b.Offset >= int64(len(buffer)) {
			return nil
		}
		copy(buffer[b.Offset:], b.Data)
	}
}
