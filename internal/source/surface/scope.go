package surface

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/rules"
)

// inBaseline is why a recorded thing whose content cannot be compared may stay.
const inBaseline = "in the baseline"

// All returns the scope's surfaces, in the order in which to undo them.
func All(s *Scope) []Surface {
	shared := &roster{Scope: s}
	all := []Surface{processes{s, shared}}
	if s.Policy != nil && s.Policy.Containers.Socket != "" {
		all = append(all, containers{s})
	}
	all = append(all, mounted{s}, services{s, shared}, ipc{s}, keyrings{s}, network{s, shared})
	if s.Environ != nil {
		all = append(all, variables{s})
	}
	return all
}

// recording reports whether the listing is to become the baseline.
func (s *Scope) recording() bool { return s.Baseline == nil }

// recorded returns the ids that the baseline holds for a surface.
func (s *Scope) recorded(surface string) map[string]bool {
	ids := make(map[string]bool, len(s.Baseline[surface]))
	for _, item := range s.Baseline[surface] {
		ids[item.ID] = true
	}
	return ids
}

// recordedAs returns the recorded items whose ids start with the prefix. Listing
// them again keeps a part that could not be read from looking deleted.
func (s *Scope) recordedAs(surface, prefix string) []Item {
	return slices.DeleteFunc(slices.Clone(s.Baseline[surface]), func(item Item) bool { return !strings.HasPrefix(item.ID, prefix) })
}

func (s *Scope) keeps() []rules.Keep {
	if s.Policy == nil {
		return nil
	}
	return s.Policy.Keep
}

// kept returns the reason of the first keep entry that matches, or "".
func (s *Scope) kept(matches func(rules.Keep) bool) string {
	i := slices.IndexFunc(s.keeps(), matches)
	if i < 0 {
		return ""
	}
	return strings.TrimSuffix("kept by the policy: "+s.Policy.Keep[i].Why, ": ")
}

// rootOf returns the innermost root that holds the path, or "".
func (s *Scope) rootOf(path string) (innermost string) {
	for _, root := range s.Roots {
		if pattern.Within(root, path) && len(root) > len(innermost) {
			innermost = root
		}
	}
	return innermost
}

// rootAmong reports whether the path's root is one of the policy's entries.
func (s *Scope) rootAmong(path string, entries []string) bool {
	root := s.rootOf(path)
	return root != "" && slices.ContainsFunc(entries, func(entry string) bool { return s.resolve(entry) == root })
}

// resolve returns the root that an entry of the policy stands for.
func (s *Scope) resolve(entry string) string {
	path := filepath.Clean(s.User.Expand(entry))
	if slices.Contains(s.Roots, path) {
		return path
	}
	resolved, _ := filepath.EvalSymlinks(path) // "" is no root
	return resolved
}
