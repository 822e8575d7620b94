package tree

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// Target is where an entry of an archive is put, with all below it.
type Target struct {
	Path string // absolute; no name in it may be a link, and its folder must exist
	// Replace, if set, is called once the entry is whole under another name, to clear its own.
	// Without it, whatever is there makes it fail.
	Replace func() error
}

// Extract puts entries of an archive on the machine. For each that lies in none that it has
// taken, choose returns a target, or nil. done hears how each target has fared.
func Extract(ctx context.Context, r io.Reader, choose func(abs string, alone bool) *Target, done func(abs string, err error)) error {
	in := bufio.NewReader(r)
	if magic, err := in.ReadString('\n'); magic != archiveMagic {
		return errors.Join(errors.New("it is no archive that this scrub can read"), err)
	}
	x := &extractor{ctx: ctx, in: gob.NewDecoder(in), names: map[uint32]string{}}
	for x.next(); x.at != nil; {
		h := x.at
		switch to := choose(h.Path, h.Alone); {
		case to == nil:
			x.skip()
		case h.Alone:
			x.skip()
			done(h.Path, mendAlone(to.Path, h))
		default:
			done(h.Path, x.place(*to))
		}
	}
	return x.broken
}

type extractor struct {
	ctx    context.Context
	in     *gob.Decoder
	at     *header // nil at the end
	broken error
	names  map[uint32]string // of each group of hard links, the first that was made
	locked []lockedEntry     // of the present target; flags come last, since they forbid links and renames
}

type lockedEntry struct {
	rel   string
	flags uint32
}

func (x *extractor) next() {
	x.at = &header{}
	err := cmp.Or(x.broken, x.ctx.Err())
	if err == nil {
		err = x.in.Decode(x.at)
	}
	if err != nil {
		x.at = nil
	}
	if !errors.Is(err, io.EOF) {
		x.broken = err
	}
}

// content reads the present entry's blocks to their end, and moves on.
func (x *extractor) content(put func(block) error) (err error) {
	for x.at.Mode&unix.S_IFMT == unix.S_IFREG {
		var b block
		if err := x.in.Decode(&b); err != nil {
			x.broken = fmt.Errorf("the archive is damaged: %s", err.Error())
			break
		}
		if len(b.Data) == 0 {
			break
		}
		if err == nil {
			err = put(b)
		}
	}
	err = cmp.Or(x.broken, err)
	x.next()
	return err
}

func (x *extractor) skip() {
	_ = x.content(func(block) error { return nil }) // broken has it
}

func (x *extractor) below(folder string) bool {
	return x.at != nil && strings.HasPrefix(x.at.Path, folder+"/")
}

func mendAlone(abs string, h *header) error {
	parent, name, err := above(abs)
	if err != nil {
		return err
	}
	defer parent.close()
	d, _, err := parent.force(name)
	if err != nil {
		return err
	}
	defer d.close()
	return finishFolder(d, h.node())
}

// place builds the entry beside its target, so that the target is whole or absent.
func (x *extractor) place(to Target) error {
	top := x.at.Path
	d, name, err := above(to.Path)
	if err != nil {
		for x.skip(); x.below(top); {
			x.skip()
		}
		return err
	}
	defer d.close()
	temp := tempName()
	x.locked = nil
	err = cmp.Or(x.build(d, temp, ""), x.broken)
	if err == nil && to.Replace != nil {
		err = to.Replace()
	}
	if err == nil {
		err = step.Do(func() error { return unix.Renameat2(d.fd, temp, d.fd, name, unix.RENAME_NOREPLACE) })
	}
	for group, first := range x.names {
		if rel, made := strings.CutPrefix(first, d.join(temp)); made && err == nil {
			x.names[group] = to.Path + rel
		} else if made {
			delete(x.names, group)
		}
	}
	if err != nil {
		return errors.Join(err, Remove(context.WithoutCancel(x.ctx), func(string) error { return nil }, d.join(temp))) // it is this call's own draft
	}
	for _, entry := range x.locked {
		err = errors.Join(err, lock(to.Path+entry.rel, entry.flags))
	}
	return err
}

// build makes the present entry and all below it. It reads them all, whatever fails.
func (x *extractor) build(d *dir, name, rel string) error {
	h := x.at
	want := h.node()
	if h.Rare.Flags != 0 {
		x.locked = append(x.locked, lockedEntry{rel, h.Rare.Flags})
	}
	if want.IsDir() {
		return x.buildFolder(d, name, rel)
	}
	if first, made := x.names[h.Rare.Group]; made && linkTo(first, d, name) == nil {
		x.skip()
		return nil
	}
	fd, err := create(d, name, want)
	if err != nil {
		x.skip()
		return Failure{h.Path, err}
	}
	defer unix.Close(fd)
	err = x.content(func(b block) error { return writeAt(fd, b.Data, b.Offset) })
	if err == nil && want.IsRegular() {
		err = unix.Ftruncate(fd, h.Size)
	}
	inherited, _ := xattrsOf(d.fd, name) // one that stays is its folder's default
	if err := cmp.Or(err, setAttributes(fd, inherited, want)); err != nil {
		return Failure{h.Path, err}
	}
	if h.Rare.Group != 0 {
		x.names[h.Rare.Group] = d.join(name)
	}
	return nil
}

func (x *extractor) buildFolder(parent *dir, name, rel string) error {
	h := x.at
	x.skip()
	var d *dir
	err := step.Do(func() error { return unix.Mkdirat(parent.fd, name, 0o700) })
	if err == nil {
		d, err = parent.openDir(name, unix.O_RDONLY)
	}
	if err == nil {
		defer d.close()
	}
	for x.below(h.Path) {
		child := x.at.Path[len(h.Path)+1:]
		if err == nil && (!filepath.IsLocal(child) || strings.Contains(child, "/")) {
			err = errors.New("the archive is damaged: its entries are out of order")
		}
		if err != nil {
			x.skip()
		} else {
			err = x.build(d, child, rel+"/"+child)
		}
	}
	if err != nil {
		return err
	}
	inherited, _ := xattrsOf(d.fd, "") // likewise
	return errors.Join(setAttributes(d.fd, inherited, h.node()), setHandleTime(d.fd, h.Mtime))
}

func linkTo(first string, d *dir, name string) error {
	from, firstName, err := above(first)
	if err != nil {
		return err
	}
	defer from.close()
	return unix.Linkat(from.fd, firstName, d.fd, name, 0)
}

func lock(abs string, flags uint32) error {
	d, name, err := above(abs)
	if err != nil {
		return err
	}
	defer d.close()
	fd, _, err := d.openEntry(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return setFlags(fd, userFlags, flags)
}

func setHandleTime(fd int, to Time) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(fd, ""), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: to.Sec, Nsec: int64(to.Nsec)}}, 0)
}
