package sift

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// servicesOwn matches what a service needs in a temp folder without holding it open.
const servicesOwn = "{*.pid,.X*-lock,.*-unix,systemd-private-*,snap-private-tmp}"

// LeaveOut takes history, agents' transcripts and memory, and old temp files out of the
// record, and returns them. A temp folder's entry stays whole if it is or holds one of the
// paths that are needed. A trace stays if named is true of it, or of a folder of traces
// around it; naming an agent's whole folder does not keep its transcripts.
func (s *Sieve) LeaveOut(needed []string, named func(path string) bool) (left []audit.Finding) {
	busy := map[string]bool{}
	for _, path := range slices.Concat(needed, tree.Paths(s.Roots)) {
		for ; len(path) > 1; path = filepath.Dir(path) {
			busy[path] = true
		}
	}
	leftover := func(at *spot) bool { return at.Node != nil && (s.oldTemp(at, busy) || at.trace()) }
	wanted := func(at *spot) bool {
		for ; leftover(at); at = at.parent {
			if named(at.path) && (!at.IsDir() || at.temp != "" || leftover(at.parent)) {
				return true
			}
		}
		return false
	}
	taken := s.gather(func(at *spot) choice {
		special := !at.IsDir() && !at.IsRegular() && at.Target() == ""
		switch {
		case !leftover(at), !s.removable(at), special, s.known(at), wanted(at), at.IsDir() && s.leadsToRoot(at):
			return pass
		case at.IsDir():
			return along
		case at.temp == "" && (blank(at.Node) || at.Target() != ""): // such as a history that leads to /dev/null
			return along
		}
		return take
	})
	byFolder := map[*tree.Node]map[string]bool{}
	for _, at := range taken {
		left = append(left, at.finding())
		if byFolder[at.parent.Node] == nil {
			byFolder[at.parent.Node] = map[string]bool{}
		}
		byFolder[at.parent.Node][at.Name] = true
	}
	for i := range s.Roots {
		if top := s.Roots[i].Node; top != nil && len(left) > 0 {
			prune(top, byFolder)
		}
	}
	return left
}

// prune drops the named entries of some folders, the deepest first, since dropping moves a folder's nodes.
func prune(n *tree.Node, byFolder map[*tree.Node]map[string]bool) {
	children := n.Children()
	for i := range children {
		prune(&children[i], byFolder)
	}
	if names := byFolder[n]; names != nil {
		n.SetChildren(slices.DeleteFunc(slices.Clone(children), func(child tree.Node) bool { return names[child.Name] }))
		n.Trusted = false // the folder has other entries than the record's
	}
}

func (s *Sieve) oldTemp(at *spot, busy map[string]bool) bool {
	return at.temp != "" && !busy[at.temp] && s.User.Owns(at.UID) && !pattern.Name(servicesOwn, filepath.Base(at.temp))
}

func (at *spot) trace() bool {
	byKind := at.role == "" && (at.is(rules.AgentMemory) || at.is(rules.History) && !at.system)
	return (byKind || at.role == rules.Trace) && !at.checkout.tracks(at.path)
}

// removable reports whether a scrub would take an entry away if the baseline lacked it.
func (s *Sieve) removable(at *spot) bool {
	mayDelete := s.User.Owns(at.UID) || at.root.Zone == tree.Restore && os.Geteuid() == 0
	return mayDelete && at.root.Zone != tree.Guard && at.path != at.root.Path
}

func (s *Sieve) leadsToRoot(at *spot) bool {
	return slices.ContainsFunc(s.Roots, func(root tree.Root) bool { return pattern.Within(at.path, root.Path) })
}
