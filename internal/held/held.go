// Package held keeps what a scrub takes off the machine and may not destroy, until it is too
// old or its room is needed. Package undo brings it back.
//
// Each batch is a folder whose name says all that its bounds go by:
//
//	held/TIME-WHOSE-BYTES[-RUN]/index      which paths it has; written before any is moved
//	                            moved/N    those that one rename could take
//	                            unsifted/N the same, until they are searched for credentials
//	                            copies     an archive of the others
//
// Where tasks could read the state folder, nothing is moved, and the two files are sealed.
package held

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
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
	unsiftedName = "unsifted"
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
	Room         int64 // what it counts for; see tree.Stat.Room
	Moved        int   // its name under moved, or 0 if it is among the copies
	// Successor is set for a borrowed file, which no baseline has. It marks what was put in its place.
	Successor string
}

func (i Item) copied() bool { return i.Moved == 0 && i.Kind != Absence }

// Coverage is the paths of some items.
type Coverage map[string]Kind

// Covering returns that of a list.
func Covering(items []Item) Coverage {
	c := Coverage{}
	for _, item := range items {
		c[item.Path] = item.Kind
	}
	return c
}

// Covers reports whether an item stands for what lies at a path, or for that folder's attributes alone.
func (c Coverage) Covers(path string, alone bool) bool {
	if alone && c[path] == Attributes {
		return true
	}
	for ; path != "/"; path = filepath.Dir(path) {
		if c[path] == Whole || c[path] == Absence {
			return true
		}
	}
	return false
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

func (s Store) movedPath(b Batch, item Item) string {
	return s.path(b, movedName, strconv.Itoa(item.Moved))
}

// lastTask returns the newest run that holds a task's files, or "".
func (s Store) lastTask() (run string) {
	for _, b := range s.Batches() {
		if b.Whose == Task {
			run = cmp.Or(b.Run, run)
		}
	}
	return run
}

// Pending reports whether a batch waits for its run.
func (s Store) Pending() bool {
	return slices.ContainsFunc(s.Batches(), func(b Batch) bool { return b.Run == "" })
}

// recountPending makes good the batches of earlier wipes that wait for their run, and returns what they hold.
func (s Store) recountPending(ctx context.Context) Coverage {
	var items []Item
	for _, b := range s.Batches() {
		if b.Run == "" {
			items = append(items, s.recount(ctx, b)...)
		}
	}
	return Covering(items)
}

// recount names a batch by the room that it really takes, or drops it if it has no items. It returns those.
func (s Store) recount(ctx context.Context, b Batch) []Item {
	index, err := s.Index(b)
	if err != nil {
		return nil
	}
	if len(index.Items) == 0 {
		_ = s.e.Store.Remove(ctx, s.path(b)) // it gives way in time
		return nil
	}
	counted := b
	counted.Bytes = 0
	for _, name := range []string{indexName, copiesName, indexName + seal.Suffix, copiesName + seal.Suffix} {
		counted.Bytes += state.Used(s.path(b, name)).Bytes
	}
	for _, item := range index.Items {
		if item.Moved != 0 {
			counted.Bytes += item.Room
		}
	}
	if counted.Bytes != b.Bytes {
		_ = step.Do(func() error { return os.Rename(s.path(b), s.path(counted)) }) // the estimate will do
	}
	return index.Items
}

// Adopt gives a run the batches that have none, its own and those of a scrub that was killed.
func (s Store) Adopt(run string) (adopted []Batch, err error) {
	for _, b := range s.Batches() {
		if b.Run != "" {
			continue
		}
		from := s.path(b)
		b.Run = run
		err = errors.Join(err, step.Do(func() error { return os.Rename(from, s.path(b)) }))
		adopted = append(adopted, b)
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
