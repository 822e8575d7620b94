package system

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// files is a set of paths.
type files map[string]bool

func (f files) globs() (globs []string) {
	for abs := range f {
		globs = append(globs, pattern.Quote(abs))
	}
	return globs
}

// outputs returns the files that scrub's caller has named for it to write.
func outputs(e *enrolment.Enrolment) files {
	named := files{}
	for _, given := range e.Options.Outputs {
		if abs, err := filepath.Abs(given); err == nil {
			named[filepath.Join(enrolment.Resolved(path.Dir(abs)), path.Base(abs))] = true
		}
	}
	return named
}

// beingWritten returns those, and the files that scrub, its callers or other users' processes have open to write.
func beingWritten(e *enrolment.Enrolment) files {
	written := outputs(e)
	pids, _ := proc.PIDs() // the census of processes reports what cannot be listed
	callers := proc.Lineage(os.Getpid())
	for _, pid := range pids {
		owner, _, err := proc.ReadOwner(pid)
		calls := slices.ContainsFunc(callers, func(caller proc.Stat) bool { return caller.PID == pid })
		if err == nil && (calls || e.User.UID == 0 || !e.User.Owns(owner.Real)) {
			written.add(pid)
		}
	}
	return written
}

func (f files) add(pid int) {
	handles, _ := proc.Handles(pid) // it may have ended
	for _, h := range handles {
		if !h.Writes || !path.IsAbs(h.Path) {
			continue
		}
		if here, err := tree.Look(h.Path); err == nil && here.IsRegular() && here.Ino == h.Ino {
			f[h.Path] = true
		}
	}
}

// SpareOutput leaves out of the open task's comparison the files to which this process's caller
// has sent its output.
func SpareOutput(ctx context.Context, e *enrolment.Enrolment) error {
	if !e.ComparesSystem() || e.Policy.WholeSystem {
		return nil
	}
	own := outputs(e)
	own.add(os.Getpid())
	l := Load(e)
	for _, glob := range own.globs() {
		if !slices.Contains(l.sketch.Keep, glob) {
			l.sketch.Keep, l.edited = append(l.sketch.Keep, glob), true
		}
	}
	return l.Save(ctx, false)
}
