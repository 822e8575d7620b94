package state

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/tree"
)

// A pack is closed at this size, so that an update rewrites only part of a
// large store.
const packTarget = 256 << 20

// Save stores m in place of old, which may be nil, for good: nothing of old, or of the
// baseline before that, is left to revert to. The copies are durable before the manifest
// that names them, and the old ones go only after that, so a crash leaves one whole record
// or the other. If a file no longer has its recorded content, the error is a tree.Failure
// that wraps tree.ErrChanged.
func (d *Dir) Save(ctx context.Context, r Record, m, old *Manifest, tally *tree.Tally) error {
	return d.replace(r, m, func() error {
		m.Previous = nil
		return d.saveCopies(ctx, r, m, tally, old)
	})
}

// replace makes m the record, once prepare has stored all that it names. Whether or not that
// succeeds, it removes what the record does not name.
func (d *Dir) replace(r Record, m *Manifest, prepare func() error) (err error) {
	if m.Outline {
		return ErrOutline
	}
	if err := os.MkdirAll(d.Path(string(r)), 0o700); err != nil {
		return err
	}
	defer func() {
		if current, loadErr := d.named(r, m, err); loadErr == nil {
			err = errors.Join(err, d.prune(r, current))
		}
	}()
	if err := prepare(); err != nil {
		return err
	}
	if err := atomicfile.Fill(d.Path(r.manifest()), FileMode, func(w io.Writer) error { return encodeManifest(w, m) }); err != nil {
		return err
	}
	_ = d.SaveStamps(r, m) // without them the next audit hashes, and is as right
	return nil
}

// saveCopies gives m packs that hold its contents and no others. It draws on those of the
// earlier manifests, any of which may be nil.
func (d *Dir) saveCopies(ctx context.Context, r Record, m *Manifest, tally *tree.Tally, earlier ...*Manifest) error {
	previous := &Store{dir: d}
	for _, old := range earlier {
		for i := 0; old != nil && i < len(old.Packs); i++ {
			if pack := (storedPack{old.Packs[i], r}); !slices.Contains(previous.packs, pack) {
				previous.packs = append(previous.packs, pack)
			}
		}
	}
	w := &packWriter{folder: d.Path(string(r)), wanted: wantedBy(m), previous: previous, unwritten: m.Unwritten, tally: tally}
	defer func() {
		if w.file != nil {
			w.file.Discard()
		}
	}()
	w.reuse()
	for i := range m.Roots {
		if root := &m.Roots[i]; root.Zone != tree.Guard {
			if err := tree.Export(ctx, root, w.wanted.claim, w.put); err != nil {
				return err
			}
		}
	}
	if err := w.finish(); err != nil {
		return err
	}
	m.Packs = w.packs
	return nil
}

// named returns the manifest that is on disk after a save, nil if there is none.
func (d *Dir) named(r Record, saved *Manifest, saveErr error) (*Manifest, error) {
	if saveErr == nil {
		return saved, nil
	}
	if !d.Has(r) {
		return nil, nil
	}
	return d.Load(r)
}

// prune removes the files that the record's manifest does not name.
func (d *Dir) prune(r Record, m *Manifest) error {
	entries, err := os.ReadDir(d.Path(string(r)))
	for _, entry := range entries {
		if path := filepath.Join(d.path, string(r), entry.Name()); !slices.Contains(m.files(), entry.Name()) && d.IsLeftover(path) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// wanted is the set of contents to store. A sorted list of nodes takes a
// fraction of a map's memory.
type wanted struct {
	nodes []*tree.Node
	taken []bool
}

func wantedBy(m *Manifest) *wanted {
	w := &wanted{}
	m.eachNode(func(root *tree.Root, n *tree.Node) {
		if root.Zone != tree.Guard && n.HasContent() {
			w.nodes = append(w.nodes, n)
		}
	})
	slices.SortFunc(w.nodes, func(a, b *tree.Node) int { return bytes.Compare(a.Digest[:], b.Digest[:]) })
	w.nodes = slices.CompactFunc(w.nodes, func(a, b *tree.Node) bool { return a.Digest == b.Digest })
	w.taken = make([]bool, len(w.nodes))
	return w
}

func (w *wanted) find(digest tree.Digest) (int, bool) {
	return slices.BinarySearchFunc(w.nodes, digest, func(n *tree.Node, d tree.Digest) int { return bytes.Compare(n.Digest[:], d[:]) })
}

// claim reports whether n's content is yet to be stored, and marks it stored.
func (w *wanted) claim(n *tree.Node) bool {
	i, ok := w.find(n.Digest)
	if !ok || w.taken[i] {
		return false
	}
	w.taken[i] = true
	return true
}

type packWriter struct {
	folder    string
	wanted    *wanted
	previous  *Store
	unwritten map[tree.Digest][]byte
	tally     *tree.Tally
	packs     []Pack

	file  *atomicfile.File
	out   *bufio.Writer
	size  int64
	index []copyEntry
}

// reuse keeps the old packs that are sound and hold nothing unwanted. Content
// that has left the baseline must leave the store too.
func (w *packWriter) reuse() {
	for _, pack := range w.previous.packs {
		digests, whole := w.previous.check(pack)
		if !whole || slices.ContainsFunc(digests, func(d tree.Digest) bool { _, ok := w.wanted.find(d); return !ok }) {
			continue
		}
		for _, digest := range digests {
			w.wanted.claim(&tree.Node{Digest: digest})
		}
		w.packs = append(w.packs, pack.Pack)
	}
}

func (w *packWriter) Write(p []byte) (int, error) {
	w.size += int64(len(p))
	w.tally.Bytes.Add(int64(len(p)))
	return w.out.Write(p)
}

// put takes a content from the machine, or else from the old store.
func (w *packWriter) put(abs string, n *tree.Node, live func(io.Writer) error) error {
	w.tally.Files.Add(1)
	if content, ok := w.unwritten[n.Digest]; ok {
		return w.add(n.Digest, func(to io.Writer) error {
			_, err := to.Write(content)
			return err
		})
	}
	err := w.add(n.Digest, live)
	if err == nil || errors.Is(err, syscall.ENOSPC) || errors.Is(err, context.Canceled) {
		return err
	}
	if stored, openErr := w.previous.Open(n.Digest); openErr == nil {
		defer stored.Close()
		if w.add(n.Digest, func(to io.Writer) error { _, err := io.Copy(to, stored); return err }) == nil {
			return nil
		}
	}
	if errors.Is(err, errWrongContent) || errors.Is(err, fs.ErrNotExist) {
		err = tree.ErrChanged
	}
	return tree.Failure{Path: abs, Err: err}
}

func (w *packWriter) add(digest tree.Digest, write func(io.Writer) error) (err error) {
	if w.file == nil {
		w.file, err = atomicfile.Create(filepath.Join(w.folder, packSuffix), FileMode)
		if err != nil {
			return err
		}
		w.out, w.size, w.index = bufio.NewWriterSize(w.file, 1<<20), 0, nil
		fmt.Fprint(w, packMagic)
	}
	start, hash := w.size, sha256.New()
	if err = write(io.MultiWriter(w, hash)); err == nil && tree.Digest(hash.Sum(nil)) != digest {
		err = errWrongContent
	}
	if err != nil {
		return errors.Join(err, w.rewind(start))
	}
	w.index = append(w.index, copyEntry{digest, start, w.size - start})
	if w.size >= packTarget || len(w.index) >= 1<<17 {
		return w.finish()
	}
	return nil
}

func (w *packWriter) rewind(to int64) error {
	if err := w.out.Flush(); err != nil {
		return err
	}
	w.size = to
	_, err := w.file.Seek(to, io.SeekStart)
	return errors.Join(err, w.file.Truncate(to))
}

func (w *packWriter) finish() error {
	if w.file == nil {
		return nil
	}
	slices.SortFunc(w.index, func(a, b copyEntry) int { return bytes.Compare(a.digest[:], b.digest[:]) })
	var index []byte
	for _, entry := range w.index {
		index = append(index, entry.digest[:]...)
		index = binary.BigEndian.AppendUint64(index, uint64(entry.offset))
		index = binary.BigEndian.AppendUint64(index, uint64(entry.length))
	}
	_, err := w.Write(index)
	if err = errors.Join(err, w.out.Flush()); err != nil {
		return err
	}
	name := sha256.Sum256(index)
	pack := Pack{Name: hex.EncodeToString(name[:]), Copies: int64(len(w.index)), Size: w.size}
	if err := w.file.Commit(pack.file()); err != nil {
		return err
	}
	w.file.Discard()
	w.file, w.packs = nil, append(w.packs, pack)
	return nil
}
