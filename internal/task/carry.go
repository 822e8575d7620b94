package task

import (
	"slices"
	"strconv"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
)

func (r *command) readCarries() error {
	for _, text := range r.Carry {
		name, path, _ := strings.Cut(text, "=")
		name, version, pinned := strings.Cut(name, "@")
		revision, err := strconv.Atoi(version)
		badVersion := pinned && (err != nil || revision < 1)
		if path == "" || !handover.ValidName(name) || badVersion {
			return fault.New("write NAME=PATH or NAME@VERSION=PATH, with a name of up to 64 letters, digits, dots, dashes and underscores",
				"cannot read --carry %q", text)
		}
		c := handover.Carry{Name: name, Path: r.scope.Real(r.absolute(path)), Revision: revision}
		switch {
		case slices.ContainsFunc(r.carries, func(other handover.Carry) bool { return other.Name == name }):
			return fault.New("give each --carry its own name", "bundle %s is named twice", name)
		case pattern.Within(c.Path, r.e.StateDir()) || pattern.Within(r.e.StateDir(), c.Path):
			return fault.New("carry a narrower path", "cannot carry %s: it overlaps scrub's own state", c.Path)
		case slices.ContainsFunc(r.scope.WarmFolders(), func(folder string) bool { return pattern.Within(folder, c.Path) }):
			return fault.New("carry a path outside it", "cannot carry %s: it lies in a warm folder, which would hand it to tasks that did not ask", c.Path)
		case !r.inWipedRoot(c.Path):
			return fault.New("carry a path under restore or shared in the policy", "cannot carry %s: scrub does not wipe there", c.Path)
		}
		r.carries = append(r.carries, c)
	}
	return nil
}
