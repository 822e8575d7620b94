package enrolment

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Following a link widens what a glob protects, so a task must not be able to
// choose one. Outside the roots a link counts as it is now. In a root it counts
// as it was when the baseline was recorded.

// linkSource says where links are read from.
type linkSource struct {
	target  func(path string) string // "" for what is no link, or is not to be followed
	entries func(folder string) []string
}

var liveLinks = linkSource{
	target: func(path string) string {
		target, _ := os.Readlink(path)
		return target
	},
	entries: func(folder string) (names []string) {
		entries, _ := os.ReadDir(folder + "/") // the slash keeps a pipe from being opened
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	},
}

// LinksNow returns the links on the way to what the policy names, on a machine
// that is known to be clean.
func (s Setup) LinksNow() map[string]string { return s.findLinks(liveLinks) }

// Links returns those on the way to what the policy names that no task can have chosen.
func (e *Enrolment) Links() map[string]string {
	if e.Baseline.Outline { // its policy is the recorded one
		return e.Baseline.Reach.Links
	}
	return e.findLinks(linkSource{e.trustedTarget, e.trustedEntries})
}

func (e *Enrolment) trustedTarget(path string) string {
	root := tree.Innermost(e.Baseline.Roots, path)
	if root == nil {
		return liveLinks.target(path)
	}
	if node := root.Find(path); node != nil {
		return node.Target()
	}
	return e.Baseline.Reach.Links[path]
}

func (e *Enrolment) trustedEntries(folder string) (names []string) {
	root := tree.Innermost(e.Baseline.Roots, folder)
	if root == nil {
		return liveLinks.entries(folder)
	}
	if node := root.Find(folder); node != nil {
		for i := range node.Children() {
			names = append(names, node.Children()[i].Name)
		}
	}
	for _, path := range e.Baseline.Unrecorded {
		if filepath.Dir(path) == folder {
			names = append(names, filepath.Base(path))
		}
	}
	return names
}

// LinksToRecord is LinksNow for a machine that has served tasks. A new link that
// is no finding, because it is kept, and that is the task user's, is doubted and
// not followed: nobody has been shown it. One that is a finding counts only if findings are recorded.
func (e *Enrolment) LinksToRecord(withFindings bool) (links map[string]string, doubted []string) {
	now, _ := e.Scope() // without the mounts, more is doubted
	known := e.Links()
	links = e.findLinks(linkSource{entries: liveLinks.entries, target: func(path string) string {
		if !withFindings && now.Decide(path).Compared() {
			return e.trustedTarget(path)
		}
		var stat unix.Stat_t
		target := liveLinks.target(path)
		unseen := target != "" && known[path] != absoluteTarget(path, target) && !now.Decide(path).Compared()
		if unseen && e.Trusted() && (unix.Lstat(path, &stat) != nil || e.User.Owns(stat.Uid)) {
			doubted = append(doubted, path)
			return ""
		}
		return target
	}})
	slices.Sort(doubted)
	return links, slices.Compact(doubted)
}

func (s Setup) findLinks(from linkSource) map[string]string {
	paths := append([]string{"~", s.Policy.Metrics.Textfile}, s.Policy.Workspaces...)
	globs := slices.Clone(s.Policy.Exclude)
	for _, keep := range s.Policy.Keep {
		globs = append(globs, keep.Path, keep.Mount, keep.Gap)
	}
	for _, ship := range s.Policy.Ship {
		paths, globs = append(paths, ship.To), append(globs, ship.Paths...)
	}
	for _, cache := range s.Policy.Cache {
		paths, globs = append(paths, cache.Path), append(globs, cache.Lockfile)
	}
	for _, warm := range s.Policy.Warm {
		paths = append(paths, warm.Path)
	}
	for _, path := range paths {
		globs = append(globs, pattern.Quote(path))
	}
	finder := linkFinder{from, map[string]string{}}
	for _, glob := range globs {
		for _, plain := range pattern.Alternatives(scope.Absolute(s.User.Home, glob)) {
			if filepath.IsAbs(plain) {
				finder.follow("/", pattern.Names(plain), 0)
			}
		}
	}
	return finder.found
}

type linkFinder struct {
	linkSource
	found map[string]string
}

// follow notes the links on the way from a folder along the parts of a glob. What
// a final wildcard or a "**" matches is content, not the way to it.
func (f linkFinder) follow(folder string, parts []string, hops int) {
	if len(parts) == 0 || parts[0] == "**" || hops > scope.MostLinks {
		return
	}
	var names []string
	if name, ok := pattern.Literal(parts[0]); ok {
		names = []string{name}
	} else if len(parts) > 1 {
		names = slices.DeleteFunc(f.entries(folder), func(name string) bool { return !pattern.Name(parts[0], name) })
	}
	for _, name := range names {
		path := filepath.Join(folder, name)
		target := f.target(path)
		if target == "" {
			f.follow(path, parts[1:], hops)
			continue
		}
		f.found[path] = absoluteTarget(path, target)
		f.follow("/", append(pattern.Names(pattern.Quote(f.found[path])), parts[1:]...), hops+1)
	}
}

func absoluteTarget(link, target string) string {
	if filepath.IsAbs(target) {
		return filepath.Clean(target)
	}
	return filepath.Join(filepath.Dir(link), target)
}
