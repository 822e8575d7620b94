package secrets

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	smallFile    = 1 << 20  // not worth looking for holes in
	maxGenerated = 16 << 20 // of a file that has no size, as in /proc
)

// surveyed is a file as long as it was when surveyed, and where its data lies.
type surveyed struct {
	whole   *io.SectionReader
	extents [][2]int64 // offset and length
	data    int64
}

func survey(f *os.File) (*surveyed, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	size := info.Size()
	var source io.ReaderAt = f
	if size == 0 {
		_ = f.SetReadDeadline(time.Now().Add(time.Second)) // only a file that can block has deadlines
		data, err := io.ReadAll(io.NewSectionReader(f, 0, maxGenerated))
		if err != nil {
			return nil, err
		}
		if len(data) == maxGenerated {
			return nil, opaque("it has no size, yet more than %d MiB of data", maxGenerated>>20)
		}
		source, size = bytes.NewReader(data), int64(len(data))
	}
	s := &surveyed{whole: io.NewSectionReader(source, 0, size)}
	for at := int64(0); at < size; {
		start, end := at, size
		if info.Size() > smallFile {
			start, end = nextExtent(f, at, size)
		}
		s.extents, s.data, at = append(s.extents, [2]int64{start, end - start}), s.data+end-start, end
		if s.data > maxData {
			return nil, opaque("it holds more than %d GiB of data", maxData>>30)
		}
	}
	return s, nil
}

// nextExtent finds the next data. A filesystem that cannot tell has no holes.
func nextExtent(f *os.File, at, size int64) (start, end int64) {
	start, err := f.Seek(at, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
		return size, size
	}
	if err == nil {
		end, err = f.Seek(start, unix.SEEK_HOLE)
	}
	if err != nil || start < at || end <= start {
		return at, size
	}
	return start, min(end, size)
}

// dense reads the data, with a few zeros in place of each hole.
func (s *surveyed) dense() io.Reader {
	var parts []io.Reader
	for _, extent := range s.extents {
		if extent[0] > 0 {
			parts = append(parts, bytes.NewReader(make([]byte, 8)))
		}
		parts = append(parts, io.NewSectionReader(s.whole, extent[0], extent[1]))
	}
	return io.MultiReader(parts...)
}

// Digest identifies a regular file's content, without reading its holes.
func Digest(ctx context.Context, f *os.File) (sum [sha256.Size]byte, err error) {
	file, err := survey(f)
	if err != nil {
		return sum, err
	}
	buffer := windows.Get().(*[windowSize]byte)
	defer windows.Put(buffer)
	h := sha256.New()
	fmt.Fprintln(h, file.extents)
	for data := file.dense(); ctx.Err() == nil; {
		n, err := data.Read(buffer[:])
		h.Write(buffer[:n])
		if err == io.EOF {
			break
		}
		if err != nil {
			return sum, err
		}
	}
	return [sha256.Size]byte(h.Sum(nil)), ctx.Err()
}
