package tree

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// An archive holds entries exactly: content with its holes, owner, mode, time, attributes,
// flags and hard links. It is a line with the format's version, and then gob: for each entry
// a header, folders before what is in them, and for a file its blocks and an empty one. An
// empty header ends it. Archives that follow one another are read as one.
const archiveMagic = "scrub archive 1\n"

type header struct {
	Path           string
	Alone          bool // a folder that stands only for its own attributes
	Mode, UID, GID uint32
	Size           int64
	Mtime          Time
	Rare           Rare
	// Disk and Ino are set if the entry has several names, each of which has the content.
	Disk, Ino uint64
}

type block struct {
	Offset int64
	Data   []byte
}

func (h *header) node() *Node {
	return &Node{Name: path.Base(h.Path), Mode: h.Mode, UID: h.UID, GID: h.GID, Size: h.Size, MtimeSec: h.Mtime.Sec, MtimeNsec: h.Mtime.Nsec, Rare: &h.Rare}
}

// Packer writes an archive.
type Packer struct {
	out    *gob.Encoder
	broken error // of the output, after which nothing can be added
}

// NewPacker starts an archive.
func NewPacker(w io.Writer) *Packer {
	_, err := io.WriteString(w, archiveMagic)
	return &Packer{out: gob.NewEncoder(w), broken: err}
}

// Err returns the failure to write that has made the archive useless, if any.
func (p *Packer) Err() error { return p.broken }

// Close ends the archive, and returns Err.
func (p *Packer) Close() error { return p.put(&header{}) }

// Packing says what to add to an archive.
type Packing struct {
	From, As string // absolute: where it lies, and the name that it gets
	Alone    bool   // a folder without its entries
	// Omit, if set, leaves out an entry and all below it, by the name that it would get.
	Omit func(abs string) bool
}

// Pack adds an entry and all below it, following no link and entering no mount. After an
// error the archive is sound, and has all that could be read.
func (p *Packer) Pack(ctx context.Context, what Packing) error {
	d, name, err := above(what.From)
	if err != nil {
		return Failure{what.As, err}
	}
	defer d.close()
	return p.entry(ctx, d, name, what.As, what)
}

func (p *Packer) put(value any) error {
	if p.broken == nil {
		p.broken = p.out.Encode(value)
	}
	return p.broken
}

func (p *Packer) entry(ctx context.Context, d *dir, name, as string, what Packing) error {
	s, err := d.look(name)
	whiteout := s.Mode&unix.S_IFMT == unix.S_IFCHR && s.Device == 0
	switch {
	case errors.Is(err, ErrMounted), err == nil && whiteout, what.Omit != nil && what.Omit(as):
		return nil
	case err != nil:
	case s.IsDir():
		return p.folder(ctx, d, name, as, what)
	case s.IsRegular():
		err = p.file(ctx, d, name, as)
	default:
		n := &Node{}
		if err = n.readSpecial(d, name, s); err == nil {
			err = p.put(newHeader(as, s, n))
		}
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return Failure{as, err}
	}
	return nil
}

func newHeader(as string, s Stat, n *Node) *header {
	h := &header{Path: as, Mode: s.Mode, UID: s.UID, GID: s.GID, Mtime: s.Mtime, Rare: *n.rare()}
	h.Rare.Xattrs = slices.DeleteFunc(slices.Clone(h.Rare.Xattrs), isOverlays)
	if s.IsRegular() {
		h.Size = s.Size
	}
	if !s.IsDir() && s.Links > 1 {
		h.Disk, h.Ino = s.Disk, s.Ino
	}
	return h
}

func (p *Packer) folder(ctx context.Context, parent *dir, name, as string, what Packing) error {
	if parent.depth >= maxDepth {
		return Failure{as, ErrTooDeep}
	}
	n := &Node{}
	d, relock, err := openToRead(parent, name)
	if err != nil {
		return Failure{as, err}
	}
	defer d.close()
	defer relock()
	err = n.readOpen(d.fd)
	h := newHeader(as, d.stat, n)
	h.Alone = what.Alone
	if err := cmp.Or(err, p.put(h)); err != nil {
		return Failure{as, err}
	}
	if what.Alone {
		return nil
	}
	names, err := d.names()
	for _, name := range names {
		if stop := cmp.Or(p.broken, ctx.Err()); stop != nil {
			return stop
		}
		failure := p.entry(ctx, d, name, as+"/"+name, what)
		if !errors.Is(failure, unix.ENOENT) { // it has gone by itself
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// openToRead opens a folder whatever its mode, and leaves its flags as they are.
func openToRead(parent *dir, name string) (d *dir, relock func(), err error) {
	if os.Geteuid() == 0 {
		d, err = parent.openDir(name, unix.O_RDONLY)
		return d, func() {}, err
	}
	return parent.force(name)
}

// readAnyway opens a file whatever its mode, and calls read with it.
func (d *dir) readAnyway(name string, read func(fd int, s Stat) error) error {
	handle, s, err := d.openRegular(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	if os.Geteuid() != 0 && s.Mode&0o400 == 0 && unix.Chmod(procPath(handle, ""), s.Mode&0o7777|0o400) == nil {
		defer unix.Chmod(procPath(handle, ""), s.Mode&0o7777) //nolint:errcheck // it has just worked
	}
	fd, err := reopen(handle, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return read(fd, s)
}

func (p *Packer) file(ctx context.Context, d *dir, name, as string) error {
	return d.readAnyway(name, func(fd int, s Stat) error {
		n := &Node{}
		if err := n.readOpen(fd); err != nil {
			return err
		}
		if err := p.put(newHeader(as, s, n)); err != nil {
			return err
		}
		err := eachBlock(ctx, fd, s.Size, func(data []byte, offset int64) error { return p.put(block{offset, data}) })
		return cmp.Or(err, p.put(block{}))
	})
}
