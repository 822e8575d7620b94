package handover

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Place is the sort of root that a path lies in.
type Place int

// The places.
const (
	Outside Place = iota
	Guarded
	Shared
	Restored
)

// Wiped reports whether a scrub removes what a task puts there.
func (p Place) Wiped() bool { return p == Shared || p == Restored }

// Place returns the sort of the innermost root around an absolute path.
func (s Store) Place(path string) Place {
	place, longest := Outside, 0
	for sort, roots := range [][]string{Guarded: s.Policy.Guard, Shared: s.Policy.Shared, Restored: s.Policy.Restore} {
		for _, root := range roots {
			if root = s.User.Expand(root); tree.Contains(root, path) && len(root) > longest {
				place, longest = Place(sort), len(root)
			}
		}
	}
	return place
}

// Program finds one of the policy's commands. It refuses one that would lend a
// task the caller's rights: the task user owns it, or a folder on the way to it.
func (s Store) Program(name string) (string, error) {
	program, err := spawn.Find(s.User.Expand(name))
	if err != nil || s.User.IsCaller() {
		return program, err
	}
	resolved, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", err
	}
	for _, path := range []string{program, resolved} {
		for ; path != filepath.Dir(path); path = filepath.Dir(path) {
			if info, err := os.Lstat(path); err == nil && s.User.Owns(info.Sys().(*syscall.Stat_t).Uid) {
				return "", fmt.Errorf("%s was not run: a task could have replaced it", program)
			}
		}
	}
	return program, nil
}
