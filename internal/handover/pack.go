package handover

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

// maxLog is the largest file that is shipped; a sparse one could claim any size.
const maxLog = 8 << 30

// packing says how a listing becomes an archive.
type packing struct {
	name     func(path string) string
	allow    func(*os.File, *syscall.Stat_t) bool
	maxBytes int64 // of one file
	withheld int64 // the bits that no mode keeps
	masked   *needle.Set
}

// private packs the tree at root under the name top. A task can move a file
// that it cannot read into its own folder, so only those are taken that the
// task user owns, that anyone may read, or that TasksOwn vouches for.
func (s Store) private(root string, maxBytes int64) packing {
	return packing{
		name: func(path string) string { return top + path[len(root):] },
		allow: func(f *os.File, st *syscall.Stat_t) bool {
			return s.User.Owns(st.Uid) || st.Mode&0o004 != 0 || s.TasksOwn != nil && s.TasksOwn(f)
		},
		maxBytes: maxBytes,
	}
}

// forOwner makes the copies readable by their owner alone.
func (p packing) forOwner() packing {
	p.withheld = 0o077
	return p
}

// Archive writes the files as a gzipped tar, named by their paths without the
// first slash. It leaves out a private file of another user than u that has a
// second name, since the task may have linked it there. The given secrets
// are masked in names and content.
func (l *Listing) Archive(ctx context.Context, w io.Writer, u *account.User, given *needle.Set) error {
	return l.compress(ctx, w, packing{
		name: func(path string) string {
			name, _ := given.Mask([]byte(path[1:]))
			return string(name)
		},
		allow: func(_ *os.File, st *syscall.Stat_t) bool {
			return u.Owns(st.Uid) || st.Mode&0o004 != 0 || st.Nlink == 1
		},
		maxBytes: maxLog,
		masked:   given,
	})
}

func (l *Listing) compress(ctx context.Context, w io.Writer, p packing) error {
	zipped, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	return errors.Join(l.pack(ctx, zipped, p), zipped.Close())
}

// pack writes a tar that depends only on the files' names, modes, times and
// content. What cannot be read is added to Skipped.
func (l *Listing) pack(ctx context.Context, w io.Writer, p packing) error {
	archive := tar.NewWriter(w)
	for _, i := range l.items {
		header := &tar.Header{Name: p.name(i.path), Mode: int64(i.stat.Mode) & 0o777 &^ p.withheld, ModTime: time.Unix(0, 0)}
		var err error
		switch {
		case i.is(unix.S_IFDIR):
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
			err = archive.WriteHeader(header)
		case i.is(unix.S_IFREG):
			err = l.packFile(ctx, archive, header, i, p)
		case staysInside(1+strings.Count(header.Name, "/"), i.link):
			header.Typeflag, header.Linkname = tar.TypeSymlink, i.link
			err = archive.WriteHeader(header)
		default:
			l.skip(i.path, errors.New("a link that leads outside"))
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (l *Listing) packFile(ctx context.Context, archive *tar.Writer, header *tar.Header, i item, p packing) error {
	path := i.path
	f, err := tree.OpenFile(path)
	if err != nil {
		l.skip(path, err)
		return nil
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case !p.allow(f, info.Sys().(*syscall.Stat_t)):
		l.skip(path, errors.New("another user's private file"))
		return nil
	case info.Size() > p.maxBytes:
		l.skip(path, ErrTooLarge)
		return nil
	}
	header.Typeflag, header.Size, header.ModTime = tar.TypeReg, info.Size(), info.ModTime().Truncate(time.Second)
	if i.tail > 0 {
		header.Size = min(header.Size, i.tail)
	}
	content := io.NewSectionReader(f, info.Size()-header.Size, header.Size)
	held := p.masked.InFile(ctx, content, content.Size())
	if len(held) > 0 {
		return l.packMasked(ctx, archive, header, path, content, p.masked)
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	// A log that a spared process rotates meanwhile is padded to the size promised.
	_, err = io.CopyN(archive, interruptible{ctx, io.MultiReader(content, zeros{})}, header.Size)
	return err
}

// packMasked reads a file twice, since its header comes first and masking changes its size.
func (l *Listing) packMasked(ctx context.Context, archive *tar.Writer, header *tar.Header, path string, content *io.SectionReader, given *needle.Set) error {
	trial := &capped{to: io.Discard, most: math.MaxInt64}
	names, err := copyMasked(ctx, trial, content, given)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		l.skip(path, errors.New("an archive that holds one of the task's secrets"))
		return nil
	}
	header.Size = trial.written
	err = archive.WriteHeader(header)
	if err != nil {
		return err
	}
	member := &capped{to: archive, most: header.Size} // the file may have changed since
	_, err = copyMasked(ctx, member, content, given)
	if err != nil {
		return err
	}
	_, err = io.CopyN(archive, zeros{}, header.Size-member.written)
	return err
}

// copyMasked returns the variables whose values it has masked.
func copyMasked(ctx context.Context, w io.Writer, content *io.SectionReader, given *needle.Set) ([]string, error) {
	masker := given.Masking(w)
	_, err := io.Copy(masker, interruptible{ctx, io.NewSectionReader(content, 0, content.Size())})
	if err != nil {
		return nil, err
	}
	err = masker.Flush()
	return masker.Names(), err
}

// capped passes on the first bytes, and drops the rest.
type capped struct {
	to            io.Writer
	most, written int64
}

func (c *capped) Write(p []byte) (int, error) {
	n, err := c.to.Write(p[:min(int64(len(p)), c.most-c.written)])
	c.written += int64(n)
	if err != nil {
		return n, err
	}
	return len(p), nil
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
