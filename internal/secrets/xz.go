package secrets

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"io"
	"slices"

	"github.com/ulikunitz/xz/lzma"
)

const xzMagic = "\xfd7zXZ\x00"

var errXZ = errors.New("not valid xz")

// xzReader reads the blocks of joined xz streams. The library's own reader takes
// as much memory as any block's header asks for, up to 4 GiB, so the headers are
// read here and the library gets only what they frame.
type xzReader struct {
	ctx   context.Context
	in    countingReader
	check hash.Hash // nil between streams
	block io.Reader // nil between blocks
}

func unxz(j *job, p place, in source) error {
	return j.member(p, "", &xzReader{ctx: j.ctx, in: countingReader{Reader: in.Reader}})
}

func (x *xzReader) Read(buffer []byte) (n int, err error) {
	for n == 0 && err == nil && len(buffer) > 0 {
		switch {
		case x.ctx.Err() != nil: // empty blocks take time, and yield nothing
			err = x.ctx.Err()
		case x.check == nil:
			if _, err := x.in.Peek(1); err != nil {
				return 0, err
			}
			err = x.startStream()
		case x.block == nil:
			err = x.startBlock()
		default:
			n, err = x.block.Read(buffer)
			if errors.Is(err, io.EOF) {
				err = x.endBlock()
			}
		}
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (x *xzReader) startStream() error {
	start, err := x.take(4)
	if isPadding := bytes.Equal(start, make([]byte, 4)); err != nil || isPadding {
		return err
	}
	rest, err := x.take(8)
	if err != nil || string(start)+string(rest[:2]) != xzMagic || !endsInCRC(rest[2:]) {
		return errors.Join(errXZ, err)
	}
	switch rest[3] {
	case 0:
		x.check = noCheck{}
	case 1:
		x.check = crc32.NewIEEE()
	case 4:
		x.check = crc64.New(crc64.MakeTable(crc64.ECMA))
	case 10:
		x.check = sha256.New()
	default:
		return errXZ
	}
	return nil
}

func (x *xzReader) startBlock() error {
	size, err := x.in.Peek(1)
	if err != nil {
		return err
	}
	if size[0] == 0 {
		return x.endStream()
	}
	header, err := x.take(4 * (int(size[0]) + 1))
	if err != nil || !endsInCRC(header) {
		return errors.Join(errXZ, err)
	}
	window, err := xzWindow(header)
	if err != nil {
		return err
	}
	block, err := lzma.Reader2Config{DictCap: window}.NewReader2(&x.in)
	x.check.Reset()
	x.block = io.TeeReader(block, x.check)
	return err
}

// xzWindow returns the size of the dictionary that a block's header asks for.
func xzWindow(header []byte) (int, error) {
	const moreFilters, packedSize, unpackedSize, lzma2 = 0x03, 0x40, 0x80, 0x21
	flags, fields := header[1], bytes.NewBuffer(header[2:])
	if flags&moreFilters != 0 {
		return 0, opaque("scrub cannot open xz with a BCJ or delta filter")
	}
	for _, size := range []byte{packedSize, unpackedSize} {
		if flags&size != 0 {
			_, _ = binary.ReadUvarint(fields) // if it is cut short, no filter follows
		}
	}
	filter := fields.Next(3)
	if len(filter) < 3 || filter[0] != lzma2 || filter[1] != 1 {
		return 0, errXZ
	}
	window, err := lzma.DecodeDictCap(filter[2])
	if window > maxWindow {
		return 0, opaque("its xz data needs a window of more than %d MiB", maxWindow>>20)
	}
	return int(window), err
}

func (x *xzReader) endBlock() error {
	x.block = nil
	sum := x.check.Sum(nil)
	if len(sum) < sha256.Size {
		slices.Reverse(sum) // CRCs are stored with the low byte first
	}
	end, err := x.take(x.padding() + len(sum))
	if err != nil || !bytes.HasSuffix(end, sum) {
		return errors.Join(errXZ, err)
	}
	return nil
}

// endStream passes over the index and the footer, which hold no content.
func (x *xzReader) endStream() error {
	const crcAndFooter = 4 + 12
	x.check = nil
	_, err := x.in.ReadByte()
	var blocks uint64
	if err == nil {
		blocks, err = binary.ReadUvarint(&x.in)
	}
	for ; blocks > 0 && err == nil; blocks-- {
		if _, err = binary.ReadUvarint(&x.in); err == nil {
			_, err = binary.ReadUvarint(&x.in)
		}
	}
	if err != nil {
		return err
	}
	if end, err := x.take(x.padding() + crcAndFooter); err != nil || !bytes.HasSuffix(end, []byte("YZ")) {
		return errors.Join(errXZ, err)
	}
	return nil
}

// padding is how far it is to the next multiple of four, where each part starts.
func (x *xzReader) padding() int { return int(-x.in.count & 3) }

func (x *xzReader) take(size int) ([]byte, error) {
	data := make([]byte, size)
	_, err := io.ReadFull(&x.in, data)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return data, err
}

func endsInCRC(data []byte) bool {
	body := data[:len(data)-crc32.Size]
	return crc32.ChecksumIEEE(body) == binary.LittleEndian.Uint32(data[len(body):])
}

type countingReader struct {
	*bufio.Reader
	count int64
}

func (c *countingReader) Read(buffer []byte) (int, error) {
	n, err := c.Reader.Read(buffer)
	c.count += int64(n)
	return n, err
}

func (c *countingReader) ReadByte() (byte, error) {
	c.count++
	return c.Reader.ReadByte()
}

// noCheck is the checksum of a stream that has none.
type noCheck struct{ hash.Hash }

func (noCheck) Write(data []byte) (int, error) { return len(data), nil }
func (noCheck) Sum(prefix []byte) []byte       { return prefix }
func (noCheck) Reset()                         {}
