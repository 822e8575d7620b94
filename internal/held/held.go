// Package held keeps what a scrub takes off the machine and may not destroy, until it is too
// old or its room is needed. Package undo brings it back.
//
// Each batch is a folder whose name says all that its bounds go by:
//
//	held/TIME-WHOSE-BYTES[-RUN]/index      which paths it has; written before any is moved
//	                            moved/N    those that one rename could take
//	                            copies     an archive of the others
//
// Where tasks could read the state folder, nothing is moved, and the two files are sealed.
package held

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Whose says who has made a change. Each gives way before the next.
type Whose int

// The makers.
const (
	Task    Whose = iota // the task that has just ended, and may have failed
	Unknown              // perhaps a task, perhaps not
	Another              // no task
)

var whoseNames = []string{"task", "unknown", "another"}

func (w Whose) String() string { return whoseNames[w] }

const (
	indexName    = "index"
	copiesName   = "copies"
	movedName    = "moved"
	indexVersion = 1
)

// Batch is what one wipe has held of one maker's.
type Batch struct {
	At    time.Time
	Whose Whose
	Bytes int64
	Run   string // "" until the scrub is filed
}

func (b Batch) name() string {
	return strings.TrimSuffix(fmt.Sprintf("%d-%s-%d-%s", b.At.UnixNano(), b.Whose, b.Bytes, b.Run), "-")
}

func parseName(name string) (b Batch, ok bool) {
	parts := append(strings.Split(name, "-"), "", "", "")
	nanoseconds, _ := strconv.ParseInt(parts[0], 10, 64) // the comparison below meets any slip
	b.Bytes, _ = strconv.ParseInt(parts[2], 10, 64)
	b.At, b.Whose, b.Run = time.Unix(0, nanoseconds), Whose(max(0, slices.Index(whoseNames, parts[1]))), parts[3]
	return b, b.name() == name && (b.Run == "" || state.ValidRun(b.Run))
}

// Kind says what about a path is held.
type Kind string

// The kinds.
const (
	Whole      Kind = "whole"      // the entry, with all below it
	Attributes Kind = "attributes" // a folder's own
	Absence    Kind = "absence"    // that it had been deleted
)

// Item is one path of a batch.
type Item struct {
	Path         string
	Kind         Kind
	Files, Bytes int64
	Moved        int // its name under moved, or 0 if it is among the copies
}

// Index lists a batch. It is stored as gob, which can hold every name.
type Index struct {
	Version int
	Items   []Item
	Times   map[string]tree.Time // of the folders that the items lay in
}

// Store is an enrolment's held batches.
type Store struct{ e *enrolment.Enrolment }

// Of returns an enrolment's store.
func Of(e *enrolment.Enrolment) Store { return Store{e} }

func (s Store) path(b Batch, names ...string) string {
	return filepath.Join(s.e.Store.Path(state.HeldFolder), b.name(), filepath.Join(names...))
}

func (s Store) key() seal.Key { return s.e.Baseline.Key }

// Batches lists them, oldest first.
func (s Store) Batches() (all []Batch) {
	entries, _ := os.ReadDir(s.e.Store.Path(state.HeldFolder) + "/") // made on first use; the slash keeps a pipe from being opened
	for _, entry := range entries {
		if b, ok := parseName(entry.Name()); ok && entry.IsDir() {
			all = append(all, b)
		}
	}
	slices.SortFunc(all, func(a, b Batch) int { return a.At.Compare(b.At) })
	return all
}

// Index reads a batch's, without the items that a crash has kept from being moved.
func (s Store) Index(b Batch) (index Index, err error) {
	err = s.key().Read(s.path(b, indexName), func(r io.Reader) error { return gob.NewDecoder(r).Decode(&index) })
	switch {
	case errors.Is(err, fs.ErrNotExist): // a crash came before anything was taken
		return Index{}, nil
	case err != nil:
		return Index{}, fmt.Errorf("what run %s holds cannot be read: %w", b.Run, err)
	case index.Version != indexVersion:
		return Index{}, fault.New("use the newer scrub that wrote it", "what run %s holds has version %d", b.Run, index.Version)
	}
	index.Items = slices.DeleteFunc(index.Items, func(item Item) bool {
		if item.Moved == 0 {
			return false
		}
		_, err := os.Lstat(s.movedPath(b, item))
		return err != nil
	})
	return index, nil
}

func (s Store) movedPath(b Batch, item Item) string {
	return s.path(b, movedName, strconv.Itoa(item.Moved))
}

// Read gives read the archives that hold some of a batch's items, and perhaps others.
func (s Store) Read(ctx context.Context, b Batch, items []Item, read func(io.Reader) error) (err error) {
	if slices.ContainsFunc(items, func(item Item) bool { return item.Moved == 0 && item.Kind != Absence }) {
		err = s.key().Read(s.path(b, copiesName), read)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		packer := tree.NewPacker(w)
		var failure error
		for _, item := range items {
			if item.Moved != 0 && failure == nil {
				failure = packer.Pack(ctx, tree.Packing{From: s.movedPath(b, item), As: item.Path})
			}
		}
		w.CloseWithError(failure)
	}()
	return errors.Join(err, read(r))
}

// Pending reports whether a batch waits for its run.
func (s Store) Pending() bool {
	return slices.ContainsFunc(s.Batches(), func(b Batch) bool { return b.Run == "" })
}

// Adopt gives a run the batches that have none, its own and those of a scrub that was killed.
func (s Store) Adopt(run string) (adopted []Batch, err error) {
	for _, b := range s.Batches() {
		if b.Run == "" {
			from := s.path(b)
			b.Run = run
			err = errors.Join(err, step.Do(func() error { return os.Rename(from, s.path(b)) }))
			adopted = append(adopted, b)
		}
	}
	return adopted, err
}

// Strays returns what lies among the batches of a state folder that tasks can write, and is none of scrub's.
func (s Store) Strays() (paths []string) {
	folder := s.e.Store.Path(state.HeldFolder)
	entries, _ := os.ReadDir(folder + "/") // the caller has looked at the folder itself
	for _, entry := range entries {
		b, ok := parseName(entry.Name())
		if !ok || !entry.IsDir() {
			paths = append(paths, filepath.Join(folder, entry.Name()))
			continue
		}
		files, _ := os.ReadDir(s.path(b) + "/") // what cannot be listed is of no use to a task
		for _, file := range files {
			sealed := file.Name() == indexName+seal.Suffix || file.Name() == copiesName+seal.Suffix
			if !sealed || !file.Type().IsRegular() {
				paths = append(paths, s.path(b, file.Name()))
			}
		}
	}
	return paths
}
