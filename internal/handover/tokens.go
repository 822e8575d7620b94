package handover

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/needle"
)

// describeHits names each entry below root as if root were shown.
func describeHits(hits []needle.Hit, root, shown string) (found []string) {
	for _, hit := range hits {
		found = append(found, filepath.Join(shown, "."+hit.Path[len(root):])+" (the value of "+hit.Name+")")
	}
	return found
}

// HoldersOfTokens returns the files at or below a path that hold one of the task's tokens.
func (s Store) HoldersOfTokens(ctx context.Context, root string) (paths []string) {
	for _, hit := range s.Needles.Search(ctx, root, nil) {
		paths = append(paths, hit.Path)
	}
	return slices.Compact(paths)
}
