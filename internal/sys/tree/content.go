package tree

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

const (
	blockSize  = 64 << 10
	sparseFrom = 1 << 20
)

// ErrDamaged means that a stored copy does not have its digest.
var ErrDamaged = errors.New("the stored copy is damaged")

// Store holds content streams by digest.
type Store interface {
	Open(Digest) (io.ReadCloser, error)
}

var zeros [blockSize]byte

// writeStream writes the content stream of a file of the given size. Under
// 1 MiB that is the content itself. From there on it is each 64 KiB block that
// is not all zeros, after its offset as 8 big-endian bytes: holes then cost
// nothing, and a copy that has filled them in has the same stream.
func writeStream(ctx context.Context, w io.Writer, fd int, size int64) error {
	return eachBlock(ctx, fd, size, func(block []byte, offset int64) error {
		if size >= sparseFrom {
			if _, err := w.Write(binary.BigEndian.AppendUint64(nil, uint64(offset))); err != nil {
				return err
			}
		}
		_, err := w.Write(block)
		return err
	})
}

// streamOf is writeStream for a content in memory.
func streamOf(content []byte) (stream []byte) {
	if len(content) < sparseFrom {
		return content
	}
	for offset := 0; offset < len(content); offset += blockSize {
		if block := content[offset:min(offset+blockSize, len(content))]; !bytes.Equal(block, zeros[:len(block)]) {
			stream = append(binary.BigEndian.AppendUint64(stream, uint64(offset)), block...)
		}
	}
	return stream
}

// eachBlock visits the blocks of that stream.
func eachBlock(ctx context.Context, fd int, size int64, visit func(block []byte, offset int64) error) error {
	buf := buffers.Get().(*[blockSize]byte)
	defer buffers.Put(buf)
	sparse := size >= sparseFrom
	for offset, seek := int64(0), sparse; offset < size; offset += blockSize {
		if seek {
			data, err := unix.Seek(fd, offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) || err == nil && data >= size {
				return nil
			} else if err == nil {
				offset = data - data%blockSize
			}
		}
		block := buf[:min(blockSize, size-offset)]
		if err := errors.Join(ctx.Err(), readFull(fd, block, offset)); err != nil {
			return err
		}
		seek = sparse && bytes.Equal(block, zeros[:len(block)])
		if seek {
			continue
		}
		if err := visit(block, offset); err != nil {
			return err
		}
	}
	return nil
}

func readFull(fd int, block []byte, offset int64) error {
	for len(block) > 0 {
		n, err := unix.Pread(fd, block, offset)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case n == 0:
			return ErrChanged
		}
		block, offset = block[n:], offset+int64(n)
	}
	return nil
}

type counter struct {
	io.Writer
	n int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.n += int64(len(p))
	return c.Writer.Write(p)
}

// digestOf also returns the stream's length.
func digestOf(ctx context.Context, fd int, size int64) (digest Digest, length int64, err error) {
	hash := sha256.New()
	count := counter{Writer: hash}
	err = writeStream(ctx, &count, fd, size)
	hash.Sum(digest[:0])
	return digest, count.n, err
}

// Unpack hands put each stored block of n's content, and then checks the
// digest: until it returns nil, what put received is not to be trusted.
func Unpack(store Store, n *Node, put func(block []byte, offset int64) error) error {
	if n.Size == 0 {
		return nil
	}
	stored, err := store.Open(n.Digest)
	if err != nil {
		return err
	}
	defer stored.Close()
	hash := sha256.New()
	stream := io.TeeReader(stored, hash)
	buf := buffers.Get().(*[blockSize]byte)
	defer buffers.Put(buf)
	for offset := int64(0); offset < n.Size; offset += blockSize {
		if n.Size >= sparseFrom {
			if _, err := io.ReadFull(stream, buf[:8]); errors.Is(err, io.EOF) {
				break
			}
			next := int64(binary.BigEndian.Uint64(buf[:]))
			if next < offset || next >= n.Size {
				return ErrDamaged
			}
			offset = next
		}
		block := buf[:min(blockSize, n.Size-offset)]
		if _, err := io.ReadFull(stream, block); err != nil {
			return ErrDamaged
		}
		if err := put(block, offset); err != nil {
			return err
		}
	}
	if Digest(hash.Sum(nil)) != n.Digest {
		return ErrDamaged
	}
	return nil
}

// Content returns up to limit bytes of a recorded file, if its copy is sound.
// For a nil node, or one without a copy, the error is fs.ErrNotExist.
func (n *Node) Content(store Store, limit int64) ([]byte, error) {
	if n == nil || !n.IsRegular() || n.Opaque {
		return nil, fs.ErrNotExist
	}
	content := make([]byte, min(n.Size, limit))
	if err := Unpack(store, n, func(block []byte, offset int64) error {
		copy(content[min(offset, int64(len(content))):], block)
		return nil
	}); err != nil {
		return nil, err
	}
	return content, nil
}

func discard([]byte, int64) error { return nil }

func writeAt(fd int, block []byte, offset int64) error {
	for len(block) > 0 {
		written, err := unix.Pwrite(fd, block, offset)
		if err != nil {
			return err
		}
		block, offset = block[written:], offset+int64(written)
	}
	return nil
}

func fill(fd int, store Store, n *Node) error {
	err := Unpack(store, n, func(block []byte, offset int64) error { return writeAt(fd, block, offset) })
	if err != nil || n.Size < sparseFrom {
		return err
	}
	return unix.Ftruncate(fd, n.Size)
}

// Export calls put for each file of the root that wanted picks, one at a time,
// with a function that writes the file's present content stream.
func Export(ctx context.Context, root *Root, wanted func(*Node) bool, put func(abs string, n *Node, write func(io.Writer) error) error) (err error) {
	if root.Node == nil {
		return nil
	}
	var holder *dir
	defer func() {
		if holder != nil {
			holder.close()
		}
	}()
	root.Node.EachPath(root.Path, func(abs string, n *Node) bool {
		if err != nil || !n.HasContent() || !wanted(n) {
			return err == nil
		}
		err = put(abs, n, func(w io.Writer) (err error) {
			if holder == nil || holder.join(n.Name) != abs {
				if holder != nil {
					holder.close()
				}
				holder, _, err = reach(root.Path, abs)
				if err != nil {
					return err
				}
			}
			fd, _, err := holder.openRegular(n.Name, unix.O_RDONLY)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			return writeStream(ctx, w, fd, n.Size)
		})
		return false
	})
	return err
}
