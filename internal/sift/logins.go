package sift

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Suspects returns where a secret would need naming, leaving out what some roots have
// recorded with the same content: first what a rule names as a login, and then the rest.
func (s *Sieve) Suspects(scanned []tree.Root) (logins, others []string) {
	where := func(suspect func(*spot) bool) (paths []string) {
		for _, at := range s.gather(func(at *spot) choice {
			switch {
			case !suspect(at):
				return pass
			case at.IsDir():
				return along
			case same(find(scanned, at.path), at.Node):
				return pass
			}
			return take
		}) {
			paths = append(paths, at.path)
		}
		return paths
	}
	return where(s.loginByName), where(s.looseInHome)
}

// Secrets is what a scan has found.
type Secrets struct {
	// In returns a file's worst match. A hint counts only in a file that a rule names as a login.
	In func(path string) (audit.Finding, bool)
	// Before lists the files that held one at the last baseline.
	Before []string
}

// Unnamed returns the logins, secrets and agents' instructions that are new since the
// last baseline, but for those of which named is true.
func (s *Sieve) Unnamed(secrets Secrets, named func(path string) bool) (unnamed []audit.Finding) {
	instructions := s.gather(func(at *spot) choice {
		switch {
		case at.role != rules.Instructions, at.checkout != nil, s.known(at), named(at.path):
			return pass
		case at.IsDir() || !holdsSomething(at):
			return along
		}
		return take
	})
	for _, at := range instructions {
		f := at.finding()
		f.Kind = rules.AgentMemory
		unnamed = append(unnamed, f)
	}
	logins := s.gather(func(at *spot) choice {
		if at.IsDir() || !s.newLogin(at, secrets) || named(at.path) {
			return pass
		}
		return take
	})
	for _, at := range logins {
		f, found := secrets.In(at.path)
		if !found {
			f = at.finding()
		}
		f.Name = at.path
		unnamed = append(unnamed, f)
	}
	slices.SortStableFunc(unnamed, func(a, b audit.Finding) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(unnamed, func(a, b audit.Finding) bool { return a.Name == b.Name })
}

// newLogin is false of one that has only been renewed in its old place.
func (s *Sieve) newLogin(at *spot, secrets Secrets) bool {
	byName := s.loginByName(at)
	if !byName && !s.looseInHome(at) || same(find(s.Before, at.path), at.Node) {
		return false
	}
	if byName && at.role != rules.Settings && at.checkout == nil && holdsSomething(at) && !s.harmlessWithoutSecret(at) {
		return !s.known(at)
	}
	secret, found := secrets.In(at.path)
	return found && (byName || !secret.Hint()) && !(s.known(at) && slices.Contains(secrets.Before, secret.Name))
}

func holdsSomething(at *spot) bool { return at.IsRegular() && at.Size > 0 || at.Target() != "" }

func (s *Sieve) harmlessWithoutSecret(at *spot) bool {
	unread := func() ([]byte, bool) { return nil, false } // the content only chooses among harmless explanations
	return s.Catalogue.WithoutSecret(at.rule.ID, at.path, unread) != nil
}

// loginByName reports whether a rule names an entry as a credential, in a place where that is no fixture.
func (s *Sieve) loginByName(at *spot) bool {
	if !at.is(rules.Credential) || at.role == rules.Installed || at.system && at.temp == "" {
		return false
	}
	if at.checkout == nil {
		return at.temp != "" || s.ownPlace(at) || pattern.Within(s.Home, at.path) ||
			slices.ContainsFunc(s.Workspaces, func(workspace string) bool { return pattern.Within(workspace, at.path) })
	}
	atTop := filepath.Dir(at.path) == at.checkout.top
	return s.ownPlace(at) || pattern.Within(at.checkout.top+"/.git", at.path) || atTop && !at.checkout.tracks(at.path)
}

// ownPlace reports whether an entry has its rule from where a tool looks, and not from a name that counts anywhere.
func (s *Sieve) ownPlace(at *spot) bool { return s.Catalogue.File("/elsewhere"+at.path) != at.rule }

// looseInHome reports whether an entry lies in the home, and in no checkout or package.
func (s *Sieve) looseInHome(at *spot) bool {
	return !at.system && pattern.Within(s.Home, at.path) && at.checkout == nil && at.role != rules.Installed && !at.is(rules.Package)
}
