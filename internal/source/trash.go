package source

import (
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/trash"
)

// trashFor is a tree.Scope's Trash. A tree in which a spared process has a handle is
// deleted at once, since the next task could follow that into the trash.
func (s *Set) trashFor() func(path string) string {
	if !s.e.Trusted() {
		return nil
	}
	held := sync.OnceValue(proc.HeldPaths)
	return func(tree string) string {
		if slices.ContainsFunc(held(), func(path string) bool { return pattern.Within(tree, path) }) {
			return ""
		}
		return trash.Open(s.e.Store)
	}
}
