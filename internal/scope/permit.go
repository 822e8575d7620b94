package scope

import (
	"errors"
	"slices"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Purpose is a reason to delete or replace a file.
type Purpose int

// The purposes.
const (
	Wipe   Purpose = iota // it is residue
	Prune                 // nothing vouches for it, in a cache
	Commit                // a task has deleted or replaced it in its view, and such a change outlives the task
	Tidy                  // it is scrub's own
)

// allowed lists the treatments under which each purpose may delete.
var allowed = map[Purpose][]Treatment{
	Wipe:   {Restore, Shared},
	Prune:  {Cache},
	Commit: {Kept, InUse, Cache},
	Tidy:   {Own},
}

// Permit has the last word before every deletion of a file.
func (s *Scope) Permit(p Purpose) tree.Permit {
	return func(path string) error {
		if d := s.Decide(path); !slices.Contains(allowed[p], d.Treatment) {
			return errors.New("it was left alone: " + d.Why)
		}
		return nil
	}
}

// Owned returns the permit to tidy at and below paths that are scrub's own. It needs no
// policy, so it also serves an enrolment that is too damaged to open.
func Owned(paths ...string) tree.Permit {
	return Build(Facts{User: &account.User{}, Policy: &rules.Policy{}, Own: paths}).Permit(Tidy)
}

// InCopy returns the permit to prune caches at and below paths that show a task's own copy, and not the machine.
func InCopy(paths ...string) tree.Permit {
	policy := &rules.Policy{}
	for _, path := range paths {
		policy.Cache = append(policy.Cache, rules.Cache{Path: path})
	}
	return Build(Facts{User: &account.User{}, Policy: policy}).Permit(Prune)
}
