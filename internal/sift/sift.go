// Package sift tells, in the record of a used machine, what earlier tasks left from what
// the machine is meant to have. Their traces are left out, and logins and agents'
// instructions are picked out for a person to name.
package sift

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/gitindex"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// Sieve is a record that is being made, and what is known of its machine. Paths are as a walk meets them.
type Sieve struct {
	Roots []tree.Root
	// TaskRoots are those that are sifted whole. In the others, only the temp folders are,
	// and the places from which an agent takes instructions.
	TaskRoots []string
	Before    []tree.Root // of the baseline that the record replaces; what it holds has been named

	Catalogue        *rules.Catalogue
	User             *account.User
	Home             string
	Workspaces, Temp []string
}

// spot is a recorded entry, with what the folders above it make of it.
type spot struct {
	*tree.Node
	path     string
	root     *tree.Root
	parent   *spot
	rule     *rules.Rule
	role     rules.Role
	checkout *checkout // the innermost around it
	temp     string    // the entry of a temp folder that it is, or lies in
	system   bool      // see Sieve.TaskRoots
}

type checkout struct {
	top     string
	tracked func() (gitindex.Paths, error)
}

// tracks errs towards yes, so that no file of a repository is taken for a task's.
func (c *checkout) tracks(path string) bool {
	if c == nil {
		return false
	}
	tracked, err := c.tracked()
	return err != nil || tracked.Has(strings.TrimPrefix(path, c.top+"/"))
}

func (s *Sieve) top(root *tree.Root) *spot {
	above := &spot{path: filepath.Dir(root.Path), root: root, system: !slices.Contains(s.TaskRoots, root.Path)}
	for folder := above.path; folder != "/" && above.checkout == nil && root.Path != s.Home; folder = filepath.Dir(folder) {
		if _, err := os.Lstat(folder + "/.git"); err == nil {
			above.checkout = s.checkoutAt(folder)
		}
	}
	top := s.enter(above, root.Node)
	top.temp = "" // a root inside a temp folder is there on purpose
	return top
}

// checkoutAt returns nil for a home, or the folder of an agent or a login, that is under git.
func (s *Sieve) checkoutAt(folder string) *checkout {
	if rule := s.Catalogue.File(filepath.Join(folder, ".git")); rule != nil && (rule.Kind == rules.AgentMemory || rule.Kind == rules.Credential) {
		return nil
	}
	return &checkout{folder, sync.OnceValues(func() (gitindex.Paths, error) { return gitindex.Tracked(folder) })}
}

func (s *Sieve) enter(parent *spot, n *tree.Node) *spot {
	at := *parent
	at.Node, at.parent, at.path = n, parent, filepath.Join(parent.path, n.Name)
	at.rule = s.Catalogue.File(at.path)
	// The outermost role holds, so that a skill's name cannot make it a fixture.
	switch role := s.Catalogue.Role(at.path); {
	case at.role == "" && at.is(rules.Package) && role == "" && parent.is(rules.Package):
		at.role = rules.Installed
	case at.role == "", at.role == rules.Installed && role == rules.Trace:
		at.role = role
	}
	if slices.Contains(s.Temp, parent.path) {
		at.temp = at.path
	}
	if slices.Contains(s.Temp, at.path) {
		at.temp = ""
	}
	if slices.ContainsFunc(n.Children(), func(child tree.Node) bool { return child.Name == ".git" }) {
		at.checkout = s.checkoutAt(at.path)
	}
	return &at
}

func (at *spot) is(kind rules.Kind) bool { return at.rule != nil && at.rule.Kind == kind }

// enters reports whether what a folder holds is sifted.
func (s *Sieve) enters(at *spot) bool {
	leadsTo := func(place string) bool { return pattern.Within(at.path, place) }
	return !at.system || at.temp != "" || at.is(rules.AgentMemory) ||
		slices.ContainsFunc(slices.Concat(s.Workspaces, s.Temp, []string{s.Home, "/etc"}), leadsTo)
}

// choice is a judge's answer about one entry.
type choice int

const (
	pass  choice = iota // it is not taken, and so no folder above it is taken whole
	along               // it is taken only with a folder that holds something else that is
	take
)

// gather returns the entries that a judge takes, with a folder in place of all that it holds.
func (s *Sieve) gather(judge func(*spot) choice) (taken []*spot) {
	var visit func(*spot) choice
	visit = func(at *spot) choice {
		own, start := judge(at), len(taken)
		children := at.Children()
		if len(children) > 0 && !s.enters(at) {
			return pass
		}
		for i := range children {
			if visit(s.enter(at, &children[i])) == pass {
				own = pass
			}
		}
		if own == pass || at.path == at.root.Path && at.IsDir() {
			return pass
		}
		if own == take || len(taken) > start {
			taken = append(taken[:start], at)
		}
		return own
	}
	for i := range s.Roots {
		if root := &s.Roots[i]; root.Node != nil {
			visit(s.top(root))
		}
	}
	return taken
}

// find returns what some roots have recorded at a path, or nil.
func find(roots []tree.Root, path string) *tree.Node {
	if root := tree.Innermost(roots, path); root != nil {
		return root.Find(path)
	}
	return nil
}

// blank is true of an empty file, which stands for nothing that is written to it later.
func blank(n *tree.Node) bool { return n.IsRegular() && n.Size == 0 }

// same reports whether two records of a path have the same content. was may be nil.
func same(was, now *tree.Node) bool {
	return was != nil && was.IsDir() == now.IsDir() && was.Size == now.Size && was.Digest == now.Digest && was.Target() == now.Target()
}

// known reports whether the last baseline had something at an entry's path.
func (s *Sieve) known(at *spot) bool {
	was := find(s.Before, at.path)
	return same(was, at.Node) || was != nil && was.HasContent() && at.IsRegular()
}

func (at *spot) finding() audit.Finding {
	f := audit.Finding{Surface: audit.File, Name: at.path, Change: audit.Added, Outcome: audit.Found, Kind: rules.Temp, Severity: rules.Low}
	if at.rule != nil {
		f = verdict.Explain(f, at.rule)
	}
	at.Each(func(n *tree.Node) {
		f.Bytes += n.Size
		if at.IsDir() && !n.IsDir() {
			f.Files++
		}
	})
	return f
}
