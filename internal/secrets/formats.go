package secrets

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// headSize is enough of a stream to tell its format.
const headSize = 512

// source is packed data. Only a file itself has random access.
type source struct {
	*bufio.Reader
	whole *io.SectionReader
}

// format is a kind of archive or compression.
type format struct {
	name      string
	unpack    func(*job, place, source) error // nil if scrub cannot
	weakMagic bool                            // other data starts the same way
}

// sniff goes by content alone, since a name proves nothing.
func sniff(head []byte) *format {
	starts := func(magics ...string) bool {
		for _, magic := range magics {
			if bytes.HasPrefix(head, []byte(magic)) {
				return true
			}
		}
		return false
	}
	at := func(offset int, magic string) bool {
		return len(head) > offset && bytes.HasPrefix(head[offset:], []byte(magic))
	}
	switch {
	case starts(gzipMagic):
		return &format{name: "gzip", unpack: gunzip}
	case starts("PK\x03\x04"):
		return &format{name: "zip", unpack: unzip}
	case starts("BZh") && at(4, "1AY&SY"):
		return compressor("bzip2", func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil })
	case starts(xzMagic):
		return &format{name: "xz", unpack: unxz}
	case starts("\x04\x22\x4d\x18"):
		return compressor("lz4", func(r io.Reader) (io.Reader, error) { return lz4.NewReader(r), nil })
	case starts("\x28\xb5\x2f\xfd"), at(1, "\x2a\x4d\x18") && head[0]>>4 == 5:
		return &format{name: "zstd", unpack: unzstd}
	case at(257, "ustar\x00"), at(257, "ustar  \x00"):
		return &format{name: "tar", unpack: untar}
	case starts("x\x01", "x^", "x\x9c", "x\xda"): // as git's loose objects are
		return &format{name: "zlib", unpack: unzlib, weakMagic: true}
	case starts("PACK\x00\x00\x00\x02", "PACK\x00\x00\x00\x03"):
		return &format{name: "git pack", unpack: unpackGit}
	case starts(arMagic):
		return &format{name: "ar", unpack: unar}
	case starts("7z\xbc\xaf\x27\x1c"):
		return &format{name: "7z"}
	case starts("Rar!\x1a\x07"):
		return &format{name: "rar"}
	case starts("\xed\xab\xee\xdb"):
		return &format{name: "rpm"}
	case starts("hsqs") && at(28, "\x04\x00"):
		return &format{name: "squashfs"}
	case starts("MSCF\x00\x00\x00\x00"):
		return &format{name: "cab"}
	case starts("LZIP\x01", "\x1f\x9d\x90", "\x5d\x00\x00\x80\x00", "\x89LZO\x00", "\xff\x06\x00\x00sNaPpY"):
		return &format{name: "lzip, compress, lzma, lzop or snappy"}
	}
	return nil
}

func compressor(name string, open func(io.Reader) (io.Reader, error)) *format {
	return &format{name: name, unpack: func(j *job, p place, in source) error {
		r, err := open(in.Reader)
		if err != nil {
			return err
		}
		return j.member(p, "", r)
	}}
}

const gzipMagic = "\x1f\x8b\x08"

// gunzip reads joined streams as one, as gzip does, and stops at any padding.
func gunzip(j *job, p place, in source) error {
	r, err := gzip.NewReader(in.Reader)
	if err != nil {
		return err
	}
	if err := j.member(p, "", r); !errors.Is(err, gzip.ErrHeader) {
		return err
	}
	return nil
}

func unzstd(j *job, p place, in source) error {
	r, err := zstd.NewReader(in.Reader, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(true))
	if err != nil {
		return err
	}
	defer r.Close()
	return j.member(p, "", r)
}

func untar(j *job, p place, in source) error {
	for r := tar.NewReader(in.Reader); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil || errors.Is(err, tar.ErrInsecurePath) {
			err = j.member(p, cmp.Or(header.Name, "."), r)
		}
		if err != nil {
			return err
		}
	}
}

func unzip(j *job, p place, in source) error {
	if in.whole == nil {
		data, err := io.ReadAll(io.LimitReader(in.Reader, maxInnerZip+1))
		if err != nil {
			return err
		}
		if len(data) > maxInnerZip {
			return opaque("a zip of more than %d MiB is within another archive", maxInnerZip>>20)
		}
		in.whole = io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	}
	index := &boundedIndex{in.whole, maxInnerZip}
	r, err := zip.NewReader(index, in.whole.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return err
	}
	index.left = 2 * maxData // members may overlap, and unpack to nothing
	var first error
	for _, file := range r.File {
		content, err := file.Open()
		if file.Flags&1 != 0 {
			err = opaque("a zip in it is encrypted")
		}
		if err == nil {
			err = j.member(p, cmp.Or(file.Name, "."), content)
			content.Close()
		}
		first = cmp.Or(first, err)
		if j.stopped != nil {
			break
		}
	}
	return first
}

// boundedIndex bounds what archive/zip reads, since it keeps a whole index in memory.
type boundedIndex struct {
	io.ReaderAt
	left int64
}

func (b *boundedIndex) ReadAt(buffer []byte, offset int64) (int, error) {
	b.left -= int64(len(buffer))
	if b.left < 0 {
		return 0, opaque("a zip's index is larger than %d MiB, or its members overlap", maxInnerZip>>20)
	}
	return b.ReaderAt.ReadAt(buffer, offset)
}

const arMagic = "!<arch>\n"

// unar reads static libraries and Debian packages.
func unar(j *job, p place, in source) error {
	_, err := in.Discard(len(arMagic))
	for header := make([]byte, 60); err == nil; {
		if _, err := io.ReadFull(in, header); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		var size uint64
		size, err = strconv.ParseUint(strings.TrimSpace(string(header[48:58])), 10, 40)
		if err == nil {
			err = j.member(p, cmp.Or(strings.TrimRight(string(header[:16]), " /"), "."), io.LimitReader(in, int64(size)))
			_, _ = in.Discard(int(size % 2)) // the last member may lack its padding
		}
	}
	return err
}
