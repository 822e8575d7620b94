package handover

import (
	"bytes"
	"context"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/tree"
)

// findTokens names the files below root that hold a token's very bytes, or have
// them in a name or a link, as if root were shown. What it cannot read, the scan
// before it could not either.
func (s Store) findTokens(ctx context.Context, root, shown string) (found []string) {
	s.eachToken(ctx, root, func(path, name string) {
		found = append(found, filepath.Join(shown, "."+path[len(root):])+" (the value of "+name+")")
	})
	return found
}

func (i item) holds(ctx context.Context, token string) bool {
	if strings.Contains(filepath.Base(i.path), token) || strings.Contains(i.link, token) {
		return true
	}
	f, err := tree.OpenFile(i.path) // only a regular file opens
	if err != nil {
		return false
	}
	defer f.Close()
	return contains(interruptible{ctx, io.NewSectionReader(f, 0, i.stat.Size)}, []byte(token))
}

func contains(r io.Reader, text []byte) bool {
	window, kept := make([]byte, 32<<10+len(text)), 0
	for {
		n, err := io.ReadFull(r, window[kept:])
		if found := bytes.Contains(window[:kept+n], text); found || err != nil {
			return found
		}
		kept = copy(window, window[len(window)-len(text):])
	}
}

// HoldersOfTokens returns the files at or below a path that hold one of the task's tokens.
func (s Store) HoldersOfTokens(ctx context.Context, root string) (paths []string) {
	s.eachToken(ctx, root, func(path, _ string) { paths = append(paths, path) })
	return paths
}

func (s Store) eachToken(ctx context.Context, root string, found func(path, variable string)) {
	if len(s.Tokens) == 0 {
		return
	}
	l, err := list(ctx, root, -1, nil)
	if err != nil { // the caller checks ctx
		return
	}
	for _, i := range l.items {
		for _, name := range slices.Sorted(maps.Keys(s.Tokens)) {
			if token := s.Tokens[name]; len(token) >= redact.ShortestGiven && i.holds(ctx, token) {
				found(i.path, name)
			}
		}
	}
}
