package surface

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/rules"
)

// InBaseline is why a recorded thing whose content cannot be compared may stay.
const InBaseline = "in the baseline"

// TheAdmins is why a thing stays that came to the system between tasks.
const TheAdmins = "the admin's: it came while no task was open in place"

// IsAdmins reports whether an item's state is the admin's doing, so that it is no residue
// however it differs from the record.
func (s *Scope) IsAdmins(surface string, item Item) bool {
	return s.Admins != nil && !item.Users && s.Admins(surface, item.ID)
}

// Recording reports whether the listing is to become the baseline.
func (s *Scope) Recording() bool { return s.Baseline == nil }

// RecordedIDs returns the ids that the baseline holds for a surface.
func (s *Scope) RecordedIDs(surface string) map[string]bool {
	ids := make(map[string]bool, len(s.Baseline[surface]))
	for _, item := range s.Baseline[surface] {
		ids[item.ID] = true
	}
	return ids
}

// RecordedAs returns the recorded items whose ids start with the prefix. Listing
// them again keeps a part that could not be read from looking deleted.
func (s *Scope) RecordedAs(surface, prefix string) []Item {
	return slices.DeleteFunc(slices.Clone(s.Baseline[surface]), func(item Item) bool { return !strings.HasPrefix(item.ID, prefix) })
}

func (s *Scope) keeps() []rules.Keep {
	if s.Policy == nil {
		return nil
	}
	return s.Policy.Keep
}

// Kept returns the reason of the first keep entry that matches, or "".
func (s *Scope) Kept(matches func(rules.Keep) bool) string {
	i := slices.IndexFunc(s.keeps(), matches)
	if i < 0 {
		return ""
	}
	return strings.TrimSuffix("kept by the policy: "+s.Policy.Keep[i].Why, ": ")
}

// RootOf returns the innermost root that holds the path, or "".
func (s *Scope) RootOf(path string) (innermost string) {
	for _, root := range s.Roots {
		if pattern.Within(root, path) && len(root) > len(innermost) {
			innermost = root
		}
	}
	return innermost
}

// RootAmong reports whether the path's root is one of the policy's entries.
func (s *Scope) RootAmong(path string, entries []string) bool {
	root := s.RootOf(path)
	return root != "" && slices.ContainsFunc(entries, func(entry string) bool { return s.Resolve(entry) == root })
}

// Resolve returns the root that an entry of the policy stands for.
func (s *Scope) Resolve(entry string) string {
	path := filepath.Clean(s.User.Expand(entry))
	if slices.Contains(s.Roots, path) {
		return path
	}
	resolved, _ := filepath.EvalSymlinks(path) // "" is no root
	return resolved
}

// NotLookedAt is why a thing stays whose aspect the baseline lacks.
const NotLookedAt = "the baseline did not look at this sort, so it is left alone; `scrub baseline update` records it"

// LookedAt reports whether the baseline can tell what is new in an aspect. One that is
// being recorded looks at all.
func (s *Scope) LookedAt(name aspect.Name) bool { return s.Recording() || s.Looked.Has(name) }

// KeptFile returns why the policy keeps a path, or "".
func (s *Scope) KeptFile(path string) string {
	return s.Kept(func(k rules.Keep) bool {
		return k.Path != "" && (s.Matches(k.Path, path) || s.Matches(k.Path+"/**", path))
	})
}

// Acceptance tells an operator how to make a change part of the baseline.
func (s *Scope) Acceptance() string {
	return "run `scrub baseline update --user " + s.User.Name + " --all`"
}
