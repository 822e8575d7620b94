package scope

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Conflicts names each folder that is in two lists of roots, under two names.
func (s *Scope) Conflicts() (cases []string) {
	for _, root := range s.facts.Roots {
		for _, name := range s.Names(root.Path)[1:] {
			if other := s.Root(name); other != nil && other.Path == name && other.Zone != root.Zone && root.Path < name {
				cases = append(cases, fmt.Sprintf("%s, under %s, is also %s, under %s", root.Path, root.Zone, name, other.Zone))
			}
		}
	}
	return cases
}

// Redundant reports whether a root is only where another lies on its disk, which a
// bind mount shows under the name that it is meant to go by.
func (s *Scope) Redundant(root tree.Root) bool {
	own := mounts.Of(s.names.visible, root.Path)
	return slices.ContainsFunc(s.Names(root.Path)[1:], func(name string) bool {
		other, bound := s.Root(name), mounts.Of(s.names.visible, name)
		if other == nil || other.Path != name {
			return false
		}
		return cmp.Or(cmp.Compare(len(bound.Root), len(own.Root)), cmp.Compare(root.Path, name)) > 0
	})
}

// NotACache returns something in the folder of a cache that pruning it would
// destroy, under whatever name, or "". A glob that matches in any folder, or in
// one above the cache, does not count: the cache is the narrower instruction.
func (s *Scope) NotACache(folder string) string {
	precious := []string{s.Real("~")}
	for _, workspace := range s.facts.Policy.Workspaces {
		precious = append(precious, s.Real(workspace))
	}
	for _, root := range s.facts.Roots {
		if root.Path != folder || root.Zone == tree.Guard { // a cache outside the others may be a root of its own
			precious = append(precious, root.Path)
		}
	}
	for _, cache := range s.facts.Policy.Cache {
		if other := s.Real(cache.Path); other != folder {
			precious = append(precious, other)
		}
	}
	for _, entry := range s.entries {
		precious = append(precious, slices.DeleteFunc(pattern.Bases(entry.Glob), func(base string) bool { return base == folder })...)
	}
	for _, path := range slices.Concat(precious, s.facts.Own) {
		if slices.ContainsFunc(s.Names(path), func(name string) bool { return pattern.Within(folder, name) }) {
			return path
		}
	}
	if s.Decide(folder).Treatment == Own {
		return "scrub's own files"
	}
	return ""
}

// Lasting returns globs for what stays because of the policy and of where things
// are mounted. A baseline has no copy of any of it.
func (s *Scope) Lasting() (globs []string) {
	for _, entry := range s.entries {
		if entry.Treatment == Output {
			globs = append(globs, entry.Glob)
		}
	}
	for _, keep := range s.facts.Policy.Keep {
		if keep.Path != "" {
			globs = appendNew(globs, s.Globs(keep.Path)...)
		}
	}
	for _, p := range s.places {
		if p.Treatment == OtherName || p.Treatment == System {
			globs = appendNew(globs, pattern.Quote(p.path))
		}
	}
	return globs
}

// Slip is a glob that is valid, but most likely protects nothing.
type Slip struct{ Glob, Cause, Cure string }

type slipSign struct {
	sign        *regexp.Regexp
	cause, cure string
}

var slipSigns = sync.OnceValue(func() []slipSign {
	return []slipSign{
		{regexp.MustCompile(`(^|[^\\])\$[A-Za-z_{(]|%[A-Za-z_]{2,}%|/%[huU](/|$)|(^|[^\\])\{\{[ \w.]+\}\}`), "no variable is expanded",
			`write the value itself, or ~/ for the task user's home; for a real "$" or "%", write [$] or [%]`},
		{regexp.MustCompile(`/~(/|$)`), `"~" is the home only at the start`, `start the glob with ~/; for a folder named "~", write [~]`},
		{regexp.MustCompile(`^[^{]*, *~?/`), "it is one glob, not a list", "give each path an entry of its own"},
	}
})

// Slips returns those of the globs with which a policy means to save data.
func Slips(policy *rules.Policy) (slips []Slip) {
	var globs []string
	for _, keep := range policy.Keep {
		globs = append(globs, keep.Path, keep.Mount)
	}
	for _, ship := range policy.Ship {
		globs = append(globs, ship.Paths...)
	}
	for _, glob := range globs {
		for _, s := range slipSigns() {
			if s.sign.MatchString(glob) {
				slips = append(slips, Slip{glob, s.cause, s.cure})
				break
			}
		}
	}
	return slips
}
