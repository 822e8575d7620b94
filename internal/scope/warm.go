package scope

import (
	"fmt"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// WarmFolders returns the policy's as a walk meets them, in order. Of nested ones the outer counts.
func (s *Scope) WarmFolders() (folders []string) {
	var all []string
	for _, warm := range s.facts.Policy.Warm {
		all = append(all, s.Real(warm.Path))
	}
	slices.Sort(all)
	for _, folder := range all {
		if !inAny(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

func inAny(folders []string, path string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pattern.Within(folder, path) })
}

// Excluded returns globs for what the policy leaves out of every baseline, so that a scrub removes it.
func (s *Scope) Excluded() []string {
	globs := slices.Clone(s.facts.Policy.Exclude)
	for _, folder := range s.WarmFolders() {
		globs = append(globs, pattern.Quote(folder)+"/*")
	}
	return globs
}

// MachineCaches returns the policy's caches that stay on the machine between tasks.
func (s *Scope) MachineCaches() []rules.Cache { return s.caches(false) }

// WarmCaches returns the others. Only a task's copy of one is checked; on the machine, what lies there is residue.
func (s *Scope) WarmCaches() []rules.Cache { return s.caches(true) }

func (s *Scope) caches(warm bool) []rules.Cache {
	folders := s.WarmFolders()
	return slices.DeleteFunc(slices.Clone(s.facts.Policy.Cache), func(c rules.Cache) bool { return inAny(folders, s.Real(c.Path)) != warm })
}

// NotWarm says why a real path cannot be a warm folder, and what to do about it, or returns "".
// A warm folder hides what is there and is emptied after each task, so all of it must be scrub's
// to wipe. Of the mounts, only those at the given points count.
func (s *Scope) NotWarm(folder string, points []string) (cause, cure string) {
	if held, what := s.heldBy(folder, points); held != "" {
		return fmt.Sprintf("it is or holds %s, %s", held, what), "name a folder below or beside that"
	}
	if settings, cure := rules.HoldsSettings(folder, s.Real); settings != "" {
		return "it would hand on the settings or logins in " + settings, cure
	}
	for _, c := range s.facts.Policy.Cache {
		if cache := s.Real(c.Path); cache != folder && pattern.Within(cache, folder) {
			return "it is only a part of the " + c.Kind + " cache " + cache, "give both entries the same path"
		}
	}
	if keep := s.keptIn(folder); keep != "" {
		return "the policy keeps " + keep, "take out that entry, or the [[warm]] one"
	}
	root, d := s.Root(folder), s.Decide(folder)
	mount := slices.IndexFunc(points, func(point string) bool {
		return root != nil && pattern.Within(root.Path, point) && pattern.Within(point, folder)
	})
	switch {
	case root == nil || root.Zone == tree.Guard:
		return "it is not under restore or shared, where scrub could empty it", "put a folder above it under restore"
	case mount >= 0:
		return "it lies on the mount at " + points[mount] + ", which no scrub enters", "put that mount under restore"
	case d.Treatment == Own || d.Treatment == System || d.Treatment == OtherName:
		return "no scrub would empty it, since " + d.Why, "name another folder"
	}
	return "", ""
}

// heldBy returns something at or below a folder, under whatever name, that is no part of a cache.
func (s *Scope) heldBy(folder string, points []string) (path, what string) {
	var workspaces []string
	for _, workspace := range s.facts.Policy.Workspaces {
		workspaces = append(workspaces, s.Real(workspace))
	}
	for _, precious := range []struct {
		what  string
		paths []string
	}{
		{"the home", []string{s.Real("~")}}, {"a workspace", workspaces}, {"a root", tree.Paths(s.facts.Roots)},
		{"which is scrub's own", s.facts.Own}, {"a mount point", points},
	} {
		for _, path := range precious.paths {
			if slices.ContainsFunc(s.Names(path), func(name string) bool { return pattern.Within(folder, name) }) {
				return path, precious.what
			}
		}
	}
	return "", ""
}

// keptIn returns a glob with which the policy keeps a folder, or something in it. One that may
// match in any folder does not count: the warm entry is the narrower instruction.
func (s *Scope) keptIn(folder string) string {
	for _, entry := range s.entries {
		inside := slices.ContainsFunc(pattern.Bases(entry.Glob), func(base string) bool { return pattern.Within(folder, base) })
		if entry.Treatment != InUse && (inside || pattern.Compile(entry.Glob).At(folder).Covered()) {
			return entry.Source
		}
	}
	return ""
}
