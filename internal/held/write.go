package held

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// batchWriter writes the batches of one maker in one wipe.
type batchWriter struct {
	*Holder
	wipe   Wipe
	whose  Whose
	times  map[string]tree.Time
	secret map[string]bool // the paths that are never held
	failed map[string]error
}

// write makes one batch, and returns what it meant to move and could not.
func (w *batchWriter) write(ctx context.Context, all []Doomed) (unmoved []Doomed) {
	chosen, bytes := w.choose(all)
	if len(chosen) == 0 {
		return nil
	}
	b := Batch{At: time.Now(), Whose: w.whose, Bytes: bytes}
	if w.whose == Task && !w.outcome.open() { // the runner's logs of the last job belong with its files
		b.Run = w.store.lastTask()
	}
	if err := w.begin(ctx, b, chosen); err != nil {
		for _, d := range chosen {
			w.failed[d.Path] = err
		}
		_ = w.store.e.Store.Remove(ctx, w.store.path(b)) // it holds nothing that is not still in its place
		return nil
	}
	for _, d := range chosen {
		if d.Moved != 0 && w.move(ctx, b, d) != nil {
			unmoved = append(unmoved, d)
		}
	}
	return unmoved
}

// choose returns what there is room for, with each that can be moved numbered.
func (w *batchWriter) choose(all []Doomed) (chosen []Doomed, bytes int64) {
	if len(all) == 0 {
		return nil, 0
	}
	e := w.store.e
	room, copyRoom := w.store.room(w.whose), e.Store.Free().Bytes/2
	if w.whose != Another && w.outcome.open() && w.outcome != Failed {
		copyRoom = min(copyRoom, quickCopy)
	}
	own, _ := tree.Look(e.StateDir()) // without it, all is copied
	for _, d := range all {
		moves := d.Movable && e.Trusted() && d.Seen.Mount == own.Mount
		if bytes+d.cost() > room || !moves && d.cost() > copyRoom {
			w.failed[d.Path] = errNoRoom
			continue
		}
		bytes, d.Moved = bytes+d.cost(), 0
		if moves {
			d.Moved = len(chosen) + 1
		} else {
			copyRoom -= d.cost()
		}
		chosen = append(chosen, d)
	}
	slices.SortFunc(chosen, func(a, b Doomed) int { return strings.Compare(a.Path, b.Path) })
	return chosen, bytes
}

// begin stores the copies and then the index, so that whatever a crash leaves can be read.
func (w *batchWriter) begin(ctx context.Context, b Batch, chosen []Doomed) error {
	folder := w.store.path(b)
	if slices.ContainsFunc(chosen, func(d Doomed) bool { return d.Moved != 0 }) {
		folder = w.store.path(b, movedName)
	}
	if err := step.Do(func() error { return os.MkdirAll(folder, 0o700) }); err != nil {
		return err
	}
	copied := func(d Doomed) bool { return d.Moved == 0 && d.Kind != Absence }
	if slices.ContainsFunc(chosen, copied) {
		err := w.storeFile(b, copiesName, func(to io.Writer) error {
			packer := tree.NewPacker(&limited{to, 2*b.Bytes + 1<<20})
			for _, d := range chosen {
				if copied(d) && packer.Err() == nil {
					w.pack(ctx, packer, d)
				}
			}
			return cmp.Or(packer.Err(), ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	index := Index{Version: indexVersion, Times: w.times}
	for _, d := range chosen {
		if w.failed[d.Path] == nil {
			index.Items = append(index.Items, d.Item)
		}
	}
	if len(index.Items) == 0 {
		return w.failed[chosen[0].Path]
	}
	return w.storeFile(b, indexName, func(to io.Writer) error { return gob.NewEncoder(to).Encode(index) })
}

func (w *batchWriter) pack(ctx context.Context, packer *tree.Packer, d Doomed) {
	omit := func(path string) bool {
		return w.secret[path] || path != d.Path && w.wipe.Stays != nil && w.wipe.Stays(path)
	}
	err := packer.Pack(ctx, tree.Packing{From: d.source(), As: d.Path, Alone: d.Kind == Attributes, Omit: omit})
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // it has gone by itself, or went with another's
		w.failed[d.Path] = err
	}
}

// storeFile writes one of a batch's files. Only another's are worth the wait for the disk.
func (w *batchWriter) storeFile(b Batch, name string, fill func(io.Writer) error) error {
	write := fill
	if !w.store.e.Trusted() {
		name += seal.Suffix
		write = func(to io.Writer) error { return w.store.key().Fill(to, fill) }
	}
	f, err := atomicfile.Create(w.store.path(b, name), state.FileMode)
	if err != nil {
		return err
	}
	defer f.Discard()
	buffered := bufio.NewWriterSize(f, 1<<18)
	if err := cmp.Or(write(buffered), buffered.Flush()); err != nil {
		return err
	}
	if w.whose == Another {
		return f.Commit(name)
	}
	return f.CommitNoSync(name)
}

// move takes the credentials out first, so that none is held even for a moment.
func (w *batchWriter) move(ctx context.Context, b Batch, d Doomed) error {
	for path := range w.secret {
		if pattern.Within(d.Path, path) {
			if err := tree.Remove(ctx, w.wipe.May, d.source()+path[len(d.Path):]); err != nil {
				return err
			}
		}
	}
	return tree.Move(w.wipe.May, d.Seen, d.source(), w.store.movedPath(b, d.Item))
}

// limited refuses a copy that has far outgrown what was counted.
type limited struct {
	io.Writer
	room int64
}

func (l *limited) Write(p []byte) (int, error) {
	l.room -= int64(len(p))
	if l.room < 0 {
		return 0, errNoRoom
	}
	return l.Writer.Write(p)
}
