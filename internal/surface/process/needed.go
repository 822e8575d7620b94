package process

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Needed returns the paths that live processes have open, listen on, run, work in
// or were given as arguments.
func Needed(s *surface.Scope) (paths []string) {
	handles, _ := Handles(s) // what scrub cannot see, it cannot spare
	for _, h := range handles {
		paths = append(paths, h.Path)
	}
	for _, path := range proc.BoundSockets() {
		paths = append(paths, path)
	}
	pids, _ := proc.PIDs() // likewise
	for _, pid := range pids {
		p, err := glance(pid)
		if err != nil {
			continue
		}
		_ = spawn.AsOwner(p.Real, p.Group, func() error { // it may just have ended
			program, _ := os.Readlink(proc.Path(pid, "exe"))
			folder, _ := os.Readlink(proc.Path(pid, "cwd"))
			paths = append(paths, program, folder)
			return nil
		})
		if pid == os.Getpid() {
			continue
		}
		for _, argument := range Arguments(pid) {
			if value := argument[strings.IndexByte(argument, '=')+1:]; filepath.IsAbs(value) {
				paths = append(paths, filepath.Clean(value))
			}
		}
	}
	return paths
}
