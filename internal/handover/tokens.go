package handover

import (
	"bytes"
	"context"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/tree"
)

// A shorter value would be met by chance.
const shortestToken = 8

// findTokens names the files below root that hold a token's very bytes, as if
// root were shown. What it cannot read, the scan before it could not either.
func (s Store) findTokens(ctx context.Context, root, shown string) (found []string) {
	if len(s.Tokens) == 0 {
		return nil
	}
	l, _ := list(ctx, root, -1, nil) // the caller checks ctx
	for _, i := range l.items {
		if !i.is(unix.S_IFREG) {
			continue
		}
		f, err := tree.OpenFile(i.path)
		if err != nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(s.Tokens)) {
			token := []byte(s.Tokens[name])
			if len(token) >= shortestToken && contains(interruptible{ctx, io.NewSectionReader(f, 0, i.stat.Size)}, token) {
				found = append(found, filepath.Join(shown, "."+i.path[len(root):])+" (the value of "+name+")")
			}
		}
		f.Close()
	}
	return found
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
