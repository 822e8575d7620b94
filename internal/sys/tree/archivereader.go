package tree

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// archiveReader goes through an archive, and stops for good at the first damage.
type archiveReader struct {
	ctx    context.Context
	source *bufio.Reader
	in     *gob.Decoder // nil before each of the archives that follow one another
	at     *header      // nil at the end
	broken error
}

func openArchive(ctx context.Context, r io.Reader) *archiveReader {
	a := &archiveReader{ctx: ctx, source: bufio.NewReader(r)}
	a.next()
	return a
}

// ListArchive visits the path of each entry.
func ListArchive(ctx context.Context, r io.Reader, visit func(abs string)) error {
	a := openArchive(ctx, r)
	for ; a.at != nil; a.skip() {
		visit(a.at.Path)
	}
	return a.broken
}

func damaged(why error) error { return fmt.Errorf("the archive is damaged: %s", why.Error()) }

func (a *archiveReader) next() {
	a.at = nil
	a.broken = cmp.Or(a.broken, a.ctx.Err())
	for more := true; more && a.broken == nil; {
		more, a.broken = a.readHeader()
	}
}

// readHeader reports whether it has come to the end of one archive, and another follows.
func (a *archiveReader) readHeader() (more bool, err error) {
	if a.in == nil {
		magic := make([]byte, len(archiveMagic))
		if _, err := io.ReadFull(a.source, magic); err != nil {
			return false, damaged(err)
		}
		if string(magic) != archiveMagic {
			return false, errors.New("it is no archive that this scrub can read")
		}
		a.in = gob.NewDecoder(a.source)
	}
	h := &header{}
	if err := a.in.Decode(h); err != nil {
		return false, damaged(err)
	}
	if h.Path == "" {
		a.in = nil
		_, err := a.source.Peek(1)
		if errors.Is(err, io.EOF) {
			return false, nil
		}
		return true, err
	}
	plain := path.IsAbs(h.Path) && path.Clean(h.Path) == h.Path && h.Path != "/"
	if !plain || h.Size < 0 || h.Alone && !h.node().IsDir() {
		return false, damaged(errors.New("an entry is none that scrub would write"))
	}
	a.at = h
	return false, nil
}

// content reads the present entry's blocks to their end, and moves on.
func (a *archiveReader) content(put func(block) error) (err error) {
	for a.at.Mode&unix.S_IFMT == unix.S_IFREG && a.broken == nil {
		var b block
		if err := a.in.Decode(&b); err != nil {
			a.broken = damaged(err)
			break
		}
		if len(b.Data) == 0 {
			break
		}
		if b.Offset < 0 || b.Offset > a.at.Size-int64(len(b.Data)) {
			a.broken = damaged(errors.New("a block lies outside its file"))
		} else if err == nil {
			err = put(b)
		}
	}
	err = cmp.Or(a.broken, err)
	a.next()
	return err
}

func (a *archiveReader) skip() {
	_ = a.content(func(block) error { return nil }) // broken has it
}

// skipTree passes over the present entry and all below it.
func (a *archiveReader) skipTree() {
	top := a.at.Path
	a.skip()
	for a.below(top) {
		a.skip()
	}
}

func (a *archiveReader) below(folder string) bool {
	return a.at != nil && strings.HasPrefix(a.at.Path, folder+"/")
}
