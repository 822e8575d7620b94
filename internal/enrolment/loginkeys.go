package enrolment

import "github.com/scrub/scrub/internal/sys/tree"

// KeepChange says how an operator's change to a restored file can last.
const KeepChange = "to keep such a change, make it under `scrub baseline update --wait -- COMMAND`, or follow it with `scrub baseline accept PATH`"

// LoginKeys returns the recorded lists of the keys that may log in as the task user.
// Putting one back can undo a revocation.
func (s Setup) LoginKeys(roots []tree.Root) (paths []string) {
	for _, name := range []string{"authorized_keys", "authorized_keys2"} {
		path := s.RealHome() + "/.ssh/" + name
		if root := tree.Innermost(roots, path); root != nil && root.Zone == tree.Restore && root.Find(path) != nil {
			paths = append(paths, path)
		}
	}
	return paths
}
