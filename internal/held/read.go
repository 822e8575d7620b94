package held

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Index reads a batch's, without the items that a crash has kept from being moved.
func (s Store) Index(b Batch) (index Index, err error) {
	err = s.key().Read(s.path(b, indexName), func(r io.Reader) error { return gob.NewDecoder(r).Decode(&index) })
	switch {
	case errors.Is(err, fs.ErrNotExist): // a crash came before anything was taken
		return Index{}, nil
	case err != nil:
		return Index{}, fault.New("name another run", "what run %s holds cannot be read: %w", b.Run, err)
	case index.Version != indexVersion:
		return Index{}, fault.New("use the newer scrub that wrote it", "what run %s holds has version %d", b.Run, index.Version)
	}
	index.Items = slices.DeleteFunc(index.Items, func(item Item) bool {
		return item.Moved != 0 && !exists(s.unsiftedPath(b, item)) && !exists(s.movedPath(b, item))
	})
	return index, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Read gives read archives that hold some of a batch's items, and perhaps others. They may lack
// what omit, if it is set, names.
func (s Store) Read(ctx context.Context, b Batch, items []Item, omit func(path string) bool, read func(io.Reader) error) error {
	if err := s.sifting(b, items).do(ctx); err != nil {
		return err
	}
	var damage error
	if slices.ContainsFunc(items, Item.copied) {
		damage = s.key().Read(s.path(b, copiesName), read)
	}
	r, w := io.Pipe()
	unread := make(chan error)
	go func() {
		packer := tree.NewPacker(w)
		var failure error
		for _, item := range items {
			if from := s.movedPath(b, item); item.Moved != 0 && exists(from) { // the sifting may have taken it
				failure = cmp.Or(failure, packer.Pack(ctx, tree.Packing{From: from, As: item.Path, Omit: omit}))
			}
		}
		w.CloseWithError(packer.Close())
		unread <- failure
	}()
	err := read(r)
	r.Close()
	return cmp.Or(damage, err, <-unread)
}

// Seal turns what was held plainly into sealed batches, once tasks could read it. It fails only
// for another's that has an index which can be read, and leaves the rest to be removed.
func (s Store) Seal(ctx context.Context) error {
	for _, b := range s.Batches() {
		if s.e.Trusted() || !exists(s.path(b, indexName)) {
			continue
		}
		index, err := s.Index(b)
		if err != nil {
			continue
		}
		if err := s.seal(ctx, b, index); err != nil && b.Whose == Another {
			return fault.New("make room there, or move that folder away", "tasks could now read %s, and it cannot be sealed: %w", s.path(b), err)
		}
	}
	return nil
}

// seal takes the plain index away first, since until then the work can be repeated.
func (s Store) seal(ctx context.Context, b Batch, index Index) error {
	err := s.storeFile(b, copiesName, func(to io.Writer) error {
		return s.Read(ctx, b, index.Items, nil, func(archive io.Reader) error {
			_, err := io.Copy(to, archive)
			return err
		})
	})
	if err != nil {
		return err
	}
	for i := range index.Items {
		index.Items[i].Moved = 0
	}
	if err := s.storeIndex(b, index); err != nil {
		return err
	}
	for _, name := range []string{indexName, copiesName, movedName, unsiftedName} {
		if err := s.e.Store.Remove(ctx, s.path(b, name)); err != nil {
			return err
		}
	}
	return nil
}
