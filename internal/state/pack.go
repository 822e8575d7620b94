package state

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sort"
	"sync"

	"github.com/scrub/scrub/internal/sys/tree"
)

// A pack is a line with the format's version, content streams end to end, and
// an index in order of digest: digest, offset and length, big-endian. Its name
// is the SHA-256 of the index, so the manifest vouches for every byte.
const (
	packMagic  = "scrub pack 1\n"
	packSuffix = ".pack"
	indexEntry = sha256.Size + 8 + 8
)

// Pack describes one file of stored copies.
type Pack struct {
	Name   string `json:"name"`
	Copies int64  `json:"copies"`
	Size   int64  `json:"size"`
}

func (p Pack) file() string   { return p.Name + packSuffix }
func (p Pack) indexAt() int64 { return p.Size - p.Copies*indexEntry }

func (p Pack) wellFormed() bool {
	name, err := hex.DecodeString(p.Name)
	return err == nil && len(name) == sha256.Size && p.Copies >= 0 && p.Copies <= p.Size/indexEntry
}

type copyEntry struct {
	digest         tree.Digest
	offset, length int64
}

func parseEntry(raw []byte) copyEntry {
	return copyEntry{tree.Digest(raw), int64(binary.BigEndian.Uint64(raw[32:])), int64(binary.BigEndian.Uint64(raw[40:]))}
}

// Store reads stored copies. It vouches for nothing: tree.Unpack checks each.
type Store struct {
	dir   *Dir
	packs []storedPack
}

type storedPack struct {
	Pack
	record Record
}

// Store returns the copies of the given records, either of which may be nil.
func (d *Dir) Store(baseline, boot *Manifest) *Store {
	s := &Store{dir: d}
	for record, m := range map[Record]*Manifest{Baseline: baseline, Boot: boot} {
		for i := 0; m != nil && i < len(m.Packs); i++ {
			s.packs = append(s.packs, storedPack{m.Packs[i], record})
		}
	}
	return s
}

func (s *Store) open(p storedPack) (*os.File, int64, error) {
	return s.dir.open(string(p.record) + "/" + p.file())
}

// Open finds a copy by a search of each pack's index on disk, so that damage
// to one entry costs few others.
func (s *Store) Open(digest tree.Digest) (io.ReadCloser, error) {
	for _, pack := range s.packs {
		f, _, err := s.open(pack)
		if err != nil {
			continue
		}
		var raw [indexEntry]byte
		_, found := sort.Find(int(pack.Copies), func(i int) int {
			if _, err := f.ReadAt(raw[:], pack.indexAt()+int64(i)*indexEntry); err != nil {
				return -1
			}
			return bytes.Compare(digest[:], raw[:sha256.Size])
		})
		if entry := parseEntry(raw[:]); found && entry.offset >= 0 && entry.length >= 0 {
			return struct {
				io.Reader
				io.Closer
			}{io.NewSectionReader(f, entry.offset, entry.length), f}, nil
		}
		f.Close()
	}
	return nil, fmt.Errorf("%w or missing", tree.ErrDamaged)
}

// Damage is what a check of the packs found.
type Damage struct {
	Packs []string // paths of the files that are not as they were written
	Sound map[tree.Digest]bool
}

// Check reads every pack whole.
func (s *Store) Check() Damage {
	damage := Damage{Sound: map[tree.Digest]bool{}}
	for _, pack := range s.packs {
		sound, whole := s.check(pack)
		for _, digest := range sound {
			damage.Sound[digest] = true
		}
		if !whole {
			damage.Packs = append(damage.Packs, s.dir.Path(string(pack.record)+"/"+pack.file()))
		}
	}
	sort.Strings(damage.Packs)
	return damage
}

// check returns the digests of a pack's good copies, and whether all of the
// file is as it was written.
func (s *Store) check(pack storedPack) (sound []tree.Digest, whole bool) {
	f, size, err := s.open(pack)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	name, magic := sha256.New(), make([]byte, len(packMagic))
	index := bufio.NewReader(io.TeeReader(io.NewSectionReader(f, pack.indexAt(), pack.Copies*indexEntry), name))
	var entries []copyEntry
	for raw := make([]byte, indexEntry); ; entries = append(entries, parseEntry(raw)) {
		if _, err := io.ReadFull(index, raw); err != nil {
			break
		}
	}
	sound = soundCopies(f, entries)
	_, err = f.ReadAt(magic, 0)
	framed := err == nil && string(magic) == packMagic && size == pack.Size
	return sound, framed && int64(len(sound)) == pack.Copies && hex.EncodeToString(name.Sum(nil)) == pack.Name
}

// soundCopies hashes a pack's copies on every core, and returns the good ones.
func soundCopies(pack io.ReaderAt, entries []copyEntry) []tree.Digest {
	shares := make([][]tree.Digest, runtime.GOMAXPROCS(0))
	var all sync.WaitGroup
	for share := range shares {
		all.Go(func() {
			buf := make([]byte, 1<<16)
			for i := share; i < len(entries); i += len(shares) {
				entry, hash := entries[i], sha256.New()
				_, err := io.CopyBuffer(hash, io.NewSectionReader(pack, max(entry.offset, 0), max(entry.length, 0)), buf)
				if err == nil && tree.Digest(hash.Sum(nil)) == entry.digest {
					shares[share] = append(shares[share], entry.digest)
				}
			}
		})
	}
	all.Wait()
	return slices.Concat(shares...)
}

// Resized returns the packs that are missing or have another size, which is
// damage that shows without reading them.
func (s *Store) Resized() (paths []string) {
	for _, pack := range s.packs {
		path := s.dir.Path(string(pack.record) + "/" + pack.file())
		if info, err := os.Lstat(path); err != nil || info.Size() != pack.Size {
			paths = append(paths, path)
		}
	}
	return paths
}

var errWrongContent = errors.New("it is not the recorded content")
