package scope

import (
	"slices"

	"github.com/scrub/scrub/internal/pattern"
)

// WarmFolders returns the real paths of the policy's warm folders, without those that lie in others.
func (s *Scope) WarmFolders() (paths []string) {
	for _, w := range s.facts.Policy.Warm {
		paths = append(paths, s.Real(w.Path))
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return slices.ContainsFunc(paths, func(outer string) bool { return outer != path && pattern.Within(outer, path) })
	})
}
