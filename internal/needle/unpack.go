package needle

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	mostUnpacked  = 1 << 30   // of one archive
	widestWindow  = 128 << 20 // that zstd itself unpacks unasked
	longestHeader = 1 << 10   // of an entry of ccache's
	zstdMagic     = "\x28\xb5\x2f\xfd"
	ccacheMagic   = "\xcc\xac"
)

// unpack reads what a file has packed, if anything.
func (r *reader) unpack(f io.ReaderAt, size int64) {
	packed := bufio.NewReaderSize(io.NewSectionReader(f, 0, size), longestHeader)
	if skipToZstd(packed) {
		r.read(io.LimitReader(r.unzstd(packed), mostUnpacked))
		return
	}
	unzipped, err := gzip.NewReader(packed)
	if err == nil {
		r.read(io.LimitReader(unzipped, mostUnpacked))
		return
	}
	archive, err := zip.NewReader(f, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return
	}
	room := &io.LimitedReader{N: mostUnpacked}
	for _, member := range archive.File {
		content, err := member.Open()
		if err != nil {
			continue
		}
		packed.Reset(content)
		room.R = packed
		if skipToZstd(packed) {
			room.R = r.unzstd(packed)
		}
		r.read(room)
	}
}

// skipToZstd reports whether a stream is packed with zstd, and passes over ccache's header before that.
func skipToZstd(in *bufio.Reader) bool {
	head, _ := in.Peek(longestHeader) // it may be shorter
	at := bytes.Index(head, []byte(zstdMagic))
	if at < 0 || at > 0 && !bytes.HasPrefix(head, []byte(ccacheMagic)) {
		return false
	}
	_, err := in.Discard(at)
	return err == nil
}

// unzstd keeps one decoder for all of a cache's small files. It starts no goroutine, so needs no closing.
func (r *reader) unzstd(packed io.Reader) io.Reader {
	if r.decoder == nil {
		r.decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(widestWindow)) // the options are valid
	}
	_ = r.decoder.Reset(packed) // reading gives the error
	return r.decoder
}
