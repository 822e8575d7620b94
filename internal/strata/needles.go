package strata

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
)

const (
	mostUnpacked  = 1 << 30   // of one archive
	widestWindow  = 128 << 20 // that zstd itself unpacks unasked
	longestHeader = 1 << 10   // of an entry of ccache's
	zstdMagic     = "\x28\xb5\x2f\xfd"
	ccacheMagic   = "\xcc\xac"
)

// Needles let a task's secrets be recognised by a process that was never told them: the one
// that closes a task is not the one that ran its commands. They go with the task.
type Needles struct {
	Version int      `json:"version"`
	Salt    string   `json:"salt"`
	All     []needle `json:"all"`

	tags    *[1 << 16]bool
	longest int
	window  []byte
	decoder *zstd.Decoder
}

type needle struct {
	Tag    uint16 `json:"tag"` // of its first 8 bytes, so that few places need hashing
	Length int    `json:"length"`
	Sum    []byte `json:"sum"`
}

func tag(text []byte) uint16 {
	const golden = 0x9e3779b97f4a7c15
	return uint16(binary.LittleEndian.Uint64(text) * golden >> 48)
}

func (n *Needles) sum(text []byte) []byte {
	sum := sha256.Sum256(append([]byte(n.Salt), text...))
	return sum[:]
}

// add takes a value as it is, and as it shows at each offset within base64.
func (n *Needles) add(value string) {
	forms := []string{value}
	for skip := range min(3, len(value)) {
		whole := value[skip:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
	}
	for _, form := range forms {
		next := needle{Length: len(form), Sum: n.sum([]byte(form))}
		known := slices.ContainsFunc(n.All, func(other needle) bool { return bytes.Equal(other.Sum, next.Sum) })
		if min(len(value), len(form)) >= redact.ShortestGiven && !known {
			next.Tag = tag([]byte(form))
			n.All = append(n.All, next)
		}
	}
}

// StartNeedles makes the file of a task that has had no secret yet. Without it, a task can save nothing.
func StartNeedles(path string) error {
	return saved.WriteNote(path, &Needles{Version: state.RecordVersion, Salt: rand.Text()})
}

// ReadNeedles returns those in a task's file.
func ReadNeedles(path string) (*Needles, error) {
	n := &Needles{tags: new([1 << 16]bool)}
	if err := state.ReadRecord(path, n); err != nil {
		return nil, err
	}
	for _, needle := range n.All {
		n.tags[needle.Tag], n.longest = true, max(n.longest, needle.Length)
	}
	n.window = make([]byte, 64<<10+n.longest)
	return n, nil
}

// Shun keeps the values of a command's secrets from being saved. If they cannot be noted, nothing will be.
func Shun(path string, tokens map[string]string) {
	if len(tokens) == 0 {
		return
	}
	n, err := ReadNeedles(path)
	if err == nil {
		for _, value := range tokens {
			n.add(value)
		}
		err = saved.WriteNote(path, n)
	}
	if err != nil {
		_ = os.Remove(path) // a task that may not save has none
	}
}

// find returns where in a text the first secret lies, and its length, which is 0 for none.
func (n *Needles) find(text []byte) (at, length int) {
	for at := 0; len(n.All) > 0 && at+8 <= len(text); at++ {
		here := tag(text[at:])
		if !n.tags[here] {
			continue
		}
		for _, needle := range n.All {
			if end := at + needle.Length; needle.Tag == here && end <= len(text) && bytes.Equal(n.sum(text[at:end]), needle.Sum) {
				return at, needle.Length
			}
		}
	}
	return 0, 0
}

func (n *Needles) in(text []byte) bool {
	_, length := n.find(text)
	return length > 0
}

// mask makes a path fit for a receipt.
func (n *Needles) mask(path string) string {
	const longest = 300
	if at, length := n.find([]byte(path)); length > 0 {
		path = path[:at] + "..."
	}
	return redact.Name(path[:min(len(path), longest)])
}

func (n *Needles) inStream(r io.Reader) bool {
	for kept := 0; ; kept = copy(n.window, n.window[len(n.window)-n.longest:]) {
		read, err := io.ReadFull(r, n.window[kept:])
		if found := n.in(n.window[:kept+read]); found || err != nil {
			return found
		}
	}
}

// inFile also looks inside a gzip, zip or zstd file, and inside the entries of ccache and sccache.
func (n *Needles) inFile(f io.ReaderAt, size int64) bool {
	if len(n.All) == 0 {
		return false
	}
	room := &io.LimitedReader{N: mostUnpacked}
	if n.inStream(io.NewSectionReader(f, 0, size)) {
		return true
	}
	packed := bufio.NewReaderSize(io.NewSectionReader(f, 0, size), longestHeader)
	if skipToZstd(packed) {
		room.R = n.unzstd(packed)
		return n.inStream(room)
	}
	unzipped, err := gzip.NewReader(io.NewSectionReader(f, 0, size))
	if err == nil {
		return n.inStream(io.LimitReader(unzipped, mostUnpacked))
	}
	archive, err := zip.NewReader(f, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return false
	}
	return slices.ContainsFunc(archive.File, func(member *zip.File) bool {
		content, err := member.Open()
		if err != nil {
			return false
		}
		packed.Reset(content)
		room.R = packed
		if skipToZstd(packed) {
			room.R = n.unzstd(packed)
		}
		return n.inStream(room)
	})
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
func (n *Needles) unzstd(r io.Reader) io.Reader {
	if n.decoder == nil {
		n.decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(widestWindow)) // the options are valid
	}
	_ = n.decoder.Reset(r) // reading gives the error
	return n.decoder
}
