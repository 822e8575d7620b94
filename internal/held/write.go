package held

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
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

// quickCopy bounds what is copied after a task that has not failed, since that delays the next.
const quickCopy = 64 << 20

var (
	errNoRoom     = errors.New("there is no room to hold it")
	errUnwritable = errors.New("scrub's state folder cannot be written")
)

// batchWriter writes the batches of one maker in one wipe.
type batchWriter struct {
	*Holder
	wipe     Wipe
	whose    Whose
	times    map[string]tree.Time
	secret   map[string]bool // the paths that are never held
	unsifted map[string]bool // those that are moved before they are searched for more such
	failed   map[string]error
}

// holdAll takes the smallest first, so that one large thing cannot crowd out the many. It moves
// nothing that has one of the staying paths in it.
func (w *batchWriter) holdAll(ctx context.Context, all []*Doomed, staying map[string]error) (failed map[string]error) {
	around := map[string]bool{}
	for _, d := range w.wipe.Doomed {
		around[d.Inside] = around[d.Inside] || staying[d.Path] != nil
	}
	for _, d := range all {
		d.Movable = d.Movable && !around[d.Path]
	}
	slices.SortStableFunc(all, func(a, b *Doomed) int { return cmp.Compare(a.Room, b.Room) })
	w.secret = map[string]bool{}
	unmoved := w.write(ctx, all)
	for _, d := range unmoved {
		d.Movable = false
	}
	w.write(ctx, unmoved)
	if w.missed(w.whose) {
		w.credentials = slices.AppendSeq(w.credentials, maps.Keys(w.secret))
	}
	return w.failed
}

// write makes one batch, and returns what it meant to move and could not.
func (w *batchWriter) write(ctx context.Context, all []*Doomed) (unmoved []*Doomed) {
	if len(all) == 0 {
		return nil
	}
	chosen, copyRoom := w.choose(all)
	w.findCredentials(ctx, chosen)
	chosen = slices.DeleteFunc(chosen, func(d *Doomed) bool { return w.secret[d.Path] || w.failed[d.Path] != nil })
	chosen = outermost(chosen)
	if len(chosen) == 0 {
		return nil
	}
	slices.SortFunc(chosen, func(a, b *Doomed) int { return strings.Compare(a.Path, b.Path) })
	b := Batch{At: time.Now(), Whose: w.whose}
	if w.whose == Task && !w.outcome.open() { // the runner's logs of the last job belong with its files
		b.Run = w.store.lastTask()
	}
	for _, d := range chosen {
		b.Bytes += d.Room
	}
	if err := w.store.e.Store.WithReserve(func() error { return w.begin(ctx, b, chosen, copyRoom) }); err != nil {
		if !state.IsFull(err) && !errors.Is(err, errNoRoom) {
			err = fmt.Errorf("%w: %w", errUnwritable, err)
		}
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
	w.store.recount(ctx, b)
	return unmoved
}

// outermost leaves out what is held with the folder around it, since an archive has each path once.
func outermost(chosen []*Doomed) []*Doomed {
	held := map[string]bool{}
	for _, d := range chosen {
		if d.Seen.IsDir() {
			held[d.Path] = true
		}
	}
	return slices.DeleteFunc(chosen, func(d *Doomed) bool { return held[d.Inside] })
}

// choose returns what there is room for, with each that can be moved numbered, and how much
// the copies of the others may take.
func (w *batchWriter) choose(all []*Doomed) (chosen []*Doomed, copyRoom int64) {
	e := w.store.e
	room := w.store.room(w.whose)
	copyRoom = e.Store.Free().Bytes / 2
	if w.whose != Another && w.outcome.open() && w.outcome != Failed {
		copyRoom = min(copyRoom, quickCopy)
	}
	own, _ := tree.Look(e.StateDir()) // without it, all is copied
	var copied int64
	for _, d := range all {
		moves := d.Movable && e.Trusted() && d.Seen.Mount == own.Mount
		if d.Room > room || !moves && copied+d.Room > copyRoom {
			w.failed[d.Path] = errNoRoom
			continue
		}
		room, d.Moved = room-d.Room, 0
		if moves {
			d.Moved = len(chosen) + 1
		} else {
			copied += d.Room
		}
		chosen = append(chosen, d)
	}
	return chosen, min(copyRoom, copied+room)
}

// begin stores the copies and then the index, so that whatever a crash leaves can be read.
func (w *batchWriter) begin(ctx context.Context, b Batch, chosen []*Doomed, copyRoom int64) error {
	folders := map[string]bool{w.store.path(b): true}
	for _, d := range chosen {
		if d.Moved != 0 {
			folders[w.store.path(b, movedName)] = true
			folders[filepath.Dir(w.destination(b, d))] = true
		}
	}
	for folder := range folders {
		if err := step.Do(func() error { return os.MkdirAll(folder, 0o700) }); err != nil {
			return err
		}
	}
	gone := map[string]bool{}
	if slices.ContainsFunc(chosen, func(d *Doomed) bool { return d.copied() }) {
		err := w.store.storeFile(b, copiesName, func(to io.Writer) error {
			packer := tree.NewPacker(&limited{to, copyRoom})
			for _, d := range chosen {
				if d.copied() && !w.pack(ctx, packer, d) {
					gone[d.Path] = true
				}
			}
			return cmp.Or(packer.Close(), ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	index := Index{Version: indexVersion, Times: w.times}
	for _, d := range chosen {
		if !gone[d.Path] {
			index.Items = append(index.Items, d.Item)
		}
	}
	return w.store.storeIndex(b, index)
}

// pack reports whether the archive has anything of the path that is worth listing.
func (w *batchWriter) pack(ctx context.Context, packer *tree.Packer, d *Doomed) bool {
	omit := func(path string) bool {
		return w.secret[path] || path != d.Path && w.wipe.Stays != nil && w.wipe.Stays(path)
	}
	err := packer.Pack(ctx, tree.Packing{From: d.source(), As: d.Path, Alone: d.Kind == Attributes, Omit: omit})
	delete(w.failed, d.Path)
	if err == nil || errors.Is(err, fs.ErrNotExist) { // it has gone by itself
		return err == nil
	}
	w.failed[d.Path] = err
	return d.Seen.IsDir() && w.whose != Another // the wipe takes it all the same, so a part is better than none
}

func (s Store) storeIndex(b Batch, index Index) error {
	return s.storeFile(b, indexName, func(to io.Writer) error { return gob.NewEncoder(to).Encode(index) })
}

// storeFile writes one of a batch's files. Only another's are worth the wait for the disk.
func (s Store) storeFile(b Batch, name string, fill func(io.Writer) error) error {
	write := fill
	if !s.e.Trusted() {
		name += seal.Suffix
		write = func(to io.Writer) error { return s.key().Fill(to, fill) }
	}
	f, err := atomicfile.Create(s.path(b, name), state.FileMode)
	if err != nil {
		return err
	}
	defer f.Discard()
	buffered := bufio.NewWriterSize(f, 1<<18)
	if err := cmp.Or(write(buffered), buffered.Flush()); err != nil {
		return err
	}
	if b.Whose == Another {
		return f.Commit(name)
	}
	return f.CommitNoSync(name)
}

func (w *batchWriter) destination(b Batch, d *Doomed) string {
	if w.unsifted[d.Path] {
		return w.store.unsiftedPath(b, d.Item)
	}
	return w.store.movedPath(b, d.Item)
}

// move first takes out the credentials that are known, so that none is held even for a moment.
func (w *batchWriter) move(ctx context.Context, b Batch, d *Doomed) error {
	for path := range w.secret {
		if !pattern.Within(d.Path, path) {
			continue
		}
		if err := remove(ctx, w.wipe.May, d.source()+path[len(d.Path):]); err != nil {
			return err
		}
	}
	return tree.Move(w.wipe.May, d.Seen, d.source(), w.destination(b, d))
}

// limited refuses a copy that has outgrown its room.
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
