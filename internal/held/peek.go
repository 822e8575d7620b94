package held

import (
	"context"
	"io"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Peek looks at an item of a batch, or at a path inside one, and reads at most limit bytes of
// a file. It returns nil if nothing is there, and writes no unsealed copy.
func (s Store) Peek(ctx context.Context, b Batch, item Item, path string, limit int64) (g *tree.Glimpse, err error) {
	switch {
	case item.Kind == Absence:
		return nil, nil
	case item.Moved != 0:
		if err := s.sifting(b, []Item{item}).do(ctx); err != nil {
			return nil, err
		}
		return tree.Peek(ctx, s.movedPath(b, item)+path[len(item.Path):], limit)
	}
	err = s.key().Read(s.path(b, copiesName), func(archive io.Reader) (err error) {
		g, err = tree.PeekArchive(ctx, archive, path, limit)
		return err
	})
	return g, err
}
