package enrolment

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
)

// enrolledIn lists the users that have a baseline in a folder of state folders.
func enrolledIn(parent string) (names []string) {
	entries, _ := os.ReadDir(parent) // none, if it is missing
	for _, entry := range entries {
		if state.At(filepath.Join(parent, entry.Name())).Has(state.Baseline) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// OtherStateDirs returns the state folders of the other enrolments in the usual
// place, and beside this one. Each has the name of its user.
func (s Site) OtherStateDirs() (folders []string) {
	parents := []string{SystemState}
	if filepath.Base(s.StateDir()) == s.User.Name {
		parents = append(parents, filepath.Dir(s.StateDir()))
	}
	for _, parent := range parents {
		for _, name := range enrolledIn(parent) {
			folder := filepath.Join(Resolved(parent), name)
			if Resolved(folder) != s.StateDir() && !slices.Contains(folders, folder) {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}

// EnrolledAs returns the name of the other enrolled user that a user id belongs
// to, or "".
func (s Site) EnrolledAs(uid uint32) string {
	for _, folder := range s.OtherStateDirs() {
		if user, err := account.Lookup(filepath.Base(folder)); err == nil && user.Owns(uid) {
			return user.Name
		}
	}
	user, err := account.Lookup(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return ""
	}
	// Without root, a policy is all that shows of an enrolment by root.
	_, err = os.Lstat(filepath.Join(SystemPolicies, user.Name+".toml"))
	if err == nil && os.Geteuid() != 0 || state.At(filepath.Join(user.Home, userState)).Has(state.Baseline) {
		return user.Name
	}
	return ""
}

// CheckAlone refuses a second enrolment of the user's id: each would take the
// other's tasks for residue.
func (s Site) CheckAlone() error {
	for _, folder := range s.OtherStateDirs() {
		if user, err := account.Lookup(filepath.Base(folder)); err == nil && user.UID == s.User.UID {
			return fault.New("give each enrolment a user id of its own, or remove one with `scrub uninstall`",
				"user id %d is also enrolled as %s, in %s%s", user.UID, user.Name, folder, NothingDone)
		}
	}
	return nil
}

// Claim is what one enrolment's scrubs put back exactly.
type Claim struct {
	User  string
	Roots []tree.Root
	scope *scope.Scope
}

// Wipes reports whether the enrolment's scrubs remove whatever appears at a path,
// under any of its names.
func (c Claim) Wipes(path string) bool {
	return slices.ContainsFunc(c.scope.Names(path), func(name string) bool { return c.scope.Decide(name).Treatment == scope.Restore })
}

func (s Setup) claim() (Claim, error) {
	roots, err := s.PolicyRoots()
	if err != nil {
		return Claim{}, err
	}
	s.Options.Job = scope.Job{}
	all, err := s.ScopeOf(roots, s.LinksNow())
	return Claim{s.User.Name, roots, all}, err
}

// OtherClaims returns those of the other users that root has enrolled in the
// usual place. An enrolment whose policy cannot be read wipes nothing.
func (s Site) OtherClaims() (claims []Claim) {
	for _, name := range enrolledIn(SystemState) {
		site, err := Locate(Options{User: name})
		if err != nil || site.User.UID == s.User.UID {
			continue
		}
		if other, err := site.ReadPolicy(); err == nil {
			if claim, err := other.claim(); err == nil {
				claims = append(claims, claim)
			}
		}
	}
	return claims
}

// CheckApart refuses a policy under which one user's scrub would wipe the files
// of another's live task.
func (s Setup) CheckApart() error {
	own, err := s.claim()
	if err := cmp.Or(err, s.CheckAlone()); err != nil {
		return err
	}
	for _, other := range s.OtherClaims() {
		if err := cmp.Or(own.checkSafeFrom(other), other.checkSafeFrom(own)); err != nil {
			return err
		}
	}
	return nil
}

func (c Claim) checkSafeFrom(other Claim) error {
	for _, root := range c.Roots {
		if root.Zone == tree.Restore && other.Wipes(root.Path) {
			return fault.New("give each user folders of its own, outside the other's roots",
				"%s is %s's to restore, and every scrub for %s would wipe it too%s", root.Path, c.User, other.User, NothingDone)
		}
	}
	return nil
}

// Hidden returns what no fresh or confined task sees: scrub's records, and the roots of other
// enrolments that hold none of this one's.
func (e *Enrolment) Hidden() []string {
	paths := append(e.OtherStateDirs(), e.StateDir())
	for _, other := range e.OtherClaims() {
		for _, root := range other.Roots {
			holdsOwn := slices.ContainsFunc(e.Baseline.Roots, func(own tree.Root) bool { return pattern.Within(root.Path, own.Path) })
			if root.Zone == tree.Restore && !holdsOwn && !sysfolder.Is(root.Path) {
				paths = append(paths, root.Path)
			}
		}
	}
	return paths
}
