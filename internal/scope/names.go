package scope

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
)

// MostLinks is the kernel's bound on the links in one path.
const MostLinks = 40

// alias says that what lies at and below from also lies at and below to.
type alias struct{ from, to string }

// names knows the other names of files: through links, and through bind mounts.
type names struct {
	links, binds []alias
	visible      []*mounts.Mount
}

func newNames(f Facts) names {
	n := names{visible: mounts.Uppermost(f.Mounts)}
	for _, link := range slices.Sorted(maps.Keys(f.Links)) {
		n.links = append(n.links, alias{link, f.Links[link]})
	}
	// Only names under which a scrub may come upon a file matter.
	var entered []*mounts.Mount
	enter := func(path string) {
		if m := mounts.Of(n.visible, path); m != nil && !slices.Contains(entered, m) {
			entered = append(entered, m)
		}
	}
	for _, root := range f.Roots {
		enter(root.Path)
	}
	for _, cache := range f.Policy.Cache {
		enter(n.real(filepath.Clean(f.User.Expand(cache.Path))))
	}
	for _, to := range entered {
		for _, from := range n.visible {
			if bind, ok := n.overlap(from, to); ok {
				n.binds = append(n.binds, bind)
			}
		}
	}
	return n
}

// overlap returns the names, in each of two mounts, of the folder that both show.
func (n names) overlap(from, to *mounts.Mount) (bind alias, ok bool) {
	if from == to || from.Major != to.Major || from.Minor != to.Minor {
		return alias{}, false
	}
	shown := from.Root
	if pattern.Within(from.Root, to.Root) {
		shown = to.Root
	} else if !pattern.Within(to.Root, from.Root) {
		return alias{}, false
	}
	bind = alias{alias{from.Root, from.Mountpoint}.apply(shown), alias{to.Root, to.Mountpoint}.apply(shown)}
	return bind, mounts.Of(n.visible, bind.from) == from && mounts.Of(n.visible, bind.to) == to
}

func (a alias) apply(path string) string { return filepath.Join(a.to, path[len(a.from):]) }

// applyToGlob returns globs that match under to what a glob matches under from.
func (a alias) applyToGlob(glob string) (globs []string) {
	at := pattern.Compile(glob).At(a.from)
	if at.Covered() {
		return []string{pattern.Quote(a.to)}
	}
	for _, rest := range at.Rests() {
		globs = append(globs, pattern.Quote(strings.TrimSuffix(a.to, "/"))+"/"+rest)
	}
	return globs
}

// leaves reports whether a path lies below a bind's folder, but on another mount.
func (n names) leaves(bind alias, path string) bool {
	return pattern.Within(bind.from, path) && mounts.Of(n.visible, path) != mounts.Of(n.visible, bind.from)
}

func (n names) real(path string) string {
	for range MostLinks {
		i := slices.IndexFunc(n.links, func(link alias) bool { return pattern.Within(link.from, path) })
		if i < 0 {
			break
		}
		path = n.links[i].apply(path)
	}
	return path
}

// throughLinks returns a glob, and what it comes to through the links.
func (n names) throughLinks(glob string) []string {
	globs := []string{glob}
	for hops, done := 0, 0; hops < MostLinks && done < min(len(globs), pattern.MostAlternatives); hops++ {
		newest := globs[done:]
		done = len(globs)
		for _, glob := range newest {
			for _, plain := range anchored(glob) {
				for _, link := range n.links {
					globs = appendNew(globs, link.applyToGlob(plain)...)
				}
			}
		}
	}
	return globs
}

// ofGlob returns a glob, and then its other names.
func (n names) ofGlob(glob string) []string {
	globs := n.throughLinks(glob)
	for _, linked := range slices.Clone(globs) {
		for _, plain := range anchored(linked) {
			for _, bind := range n.binds {
				if !n.leaves(bind, pattern.Bases(plain)[0]) {
					globs = appendNew(globs, bind.applyToGlob(plain)...)
				}
			}
		}
	}
	return globs
}

// anchored returns a glob's alternatives, but for those that match in any folder
// and so need no other name.
func anchored(glob string) []string {
	return slices.DeleteFunc(pattern.Alternatives(glob), func(plain string) bool {
		return strings.HasPrefix(strings.TrimLeft(plain, "/"), "**")
	})
}

func appendNew(list []string, more ...string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

// Real returns a path of the policy as a walk meets it: absolute, clean, and
// through each of the Links.
func (s *Scope) Real(path string) string {
	return s.names.real(filepath.Clean(s.facts.User.Expand(path)))
}

// Names returns a real path, and then its other names through bind mounts.
func (s *Scope) Names(path string) []string {
	all := []string{path}
	for _, bind := range s.names.binds {
		if pattern.Within(bind.from, path) && !s.names.leaves(bind, path) {
			all = appendNew(all, bind.apply(path))
		}
	}
	return all
}

// absolute expands the "~" of one of the policy's globs.
func (s *Scope) absolute(glob string) string { return Absolute(s.facts.User.Home, glob) }

// Absolute puts a home in place of the "~" that a glob may start with.
func Absolute(home, glob string) string {
	if pattern.Within("~", glob) {
		return pattern.Quote(home) + glob[1:]
	}
	return glob
}

// Globs returns globs of the policy, made absolute, under all of their names.
func (s *Scope) Globs(globs ...string) (all []string) {
	for _, glob := range globs {
		all = appendNew(all, s.names.ofGlob(s.absolute(glob))...)
	}
	return all
}

// RealGlobs returns globs of the policy under the one name by which a walk that
// follows no link finds each match.
func (s *Scope) RealGlobs(globs ...string) (all []string) {
	for _, glob := range globs {
		for _, linked := range s.names.throughLinks(s.absolute(glob)) {
			for _, plain := range pattern.Alternatives(linked) {
				if base := pattern.Bases(plain)[0]; s.names.real(base) == base {
					all = appendNew(all, plain)
				}
			}
		}
	}
	return all
}

// ToShip returns the RealGlobs of the logs that the policy ships.
func (s *Scope) ToShip() (globs []string) {
	for _, rule := range s.facts.Policy.Ship {
		globs = append(globs, s.RealGlobs(rule.Paths...)...)
	}
	return globs
}

// Matcher returns a function that reports whether a path is at or below a match
// of one of the policy's globs, under any name.
func (s *Scope) Matcher(globs ...string) func(path string) bool {
	top := pattern.Compile(s.Globs(globs...)...)
	return func(path string) bool { return top.At(path).Covered() }
}

// KeptByPolicy is a Matcher for the paths that the policy keeps.
func (s *Scope) KeptByPolicy() func(path string) bool {
	var globs []string
	for _, keep := range s.facts.Policy.Keep {
		if keep.Path != "" {
			globs = append(globs, keep.Path)
		}
	}
	return s.Matcher(globs...)
}

// Matches reports whether one of the policy's globs matches a path itself, under
// the name that the policy gives or through a link.
func (s *Scope) Matches(glob, path string) bool {
	return pattern.Compile(s.names.throughLinks(s.absolute(glob))...).At(path).Here()
}
