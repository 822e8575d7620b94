package handover

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/scrub/scrub/internal/sys/spawn"
)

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
