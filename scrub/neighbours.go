package scrub

import (
	"os"
	"path/filepath"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/reuse"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

// neighbours returns the other enrolled users whose tasks may be alive. A task
// without a holder is taken to be, until it is scrubbed.
func (m *Machine) neighbours() (users []*account.User) {
	if filepath.Base(m.StateDir()) != m.user.Name {
		return nil
	}
	parent := filepath.Dir(m.StateDir())
	entries, _ := os.ReadDir(parent) // enrolments that cannot be listed cannot be read either
	for _, entry := range entries {
		t, err := state.ReadTask(filepath.Join(parent, entry.Name()))
		if err != nil || entry.Name() == m.user.Name || t.Open == nil {
			continue
		}
		if reuse.Held(t.Open) || t.Open.Holder.PID == 0 && t.Open.Boot == surface.Boot() {
			if user, err := account.Lookup(entry.Name()); err == nil {
				users = append(users, user)
			}
		}
	}
	return users
}

// claim is what one enrolment's scrubs put back exactly.
type claim struct {
	user  string
	roots []tree.Root
	kept  func(path string) bool
}

func (m *Machine) claim() (claim, error) {
	roots, err := m.policyRoots()
	return claim{m.user.Name, roots, m.keptByPolicy()}, err
}

func (c claim) wipes(path string) bool {
	root := tree.Innermost(c.roots, path)
	return root != nil && root.Zone == tree.Restore && !c.kept(path)
}

// otherClaims returns those of the other users that root has enrolled in the
// usual place. An enrolment whose policy cannot be read wipes nothing.
func (m *Machine) otherClaims() (claims []claim) {
	for _, name := range enrolledUsers() {
		other, err := locate(Options{User: name})
		if err != nil || other.user.UID == m.user.UID || other.readPolicy() != nil {
			continue
		}
		if c, err := other.claim(); err == nil {
			claims = append(claims, c)
		}
	}
	return claims
}

// checkApart refuses a policy under which one user's scrub would wipe the
// files of another's live task.
func (m *Machine) checkApart() error {
	own, err := m.claim()
	if err != nil {
		return err
	}
	for _, other := range m.otherClaims() {
		for _, pair := range [][2]claim{{own, other}, {other, own}} {
			for _, root := range pair[0].roots {
				if root.Zone == tree.Restore && pair[1].wipes(root.Path) {
					return fault.New("give each user folders of its own, outside the other's roots",
						"%s is %s's to restore, and every scrub for %s would wipe it too%s", root.Path, pair[0].user, pair[1].user, nothingDone)
				}
			}
		}
	}
	return nil
}
