package inplace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// mostShown bounds the mounts in one temp folder.
const mostShown = 512

// keepApart hides from a confined task what other enrolments' tasks have in the folders that they share.
// It then writes to a subfolder there, which the wipe takes away, unless the policy keeps or ships from there.
func (m *machine) keepApart(b *sandbox.Bounds) error {
	var others []*account.User
	for _, claim := range m.OtherClaims() {
		if user, err := account.Lookup(claim.User); err == nil {
			others = append(others, user)
		}
	}
	if len(others) == 0 {
		return nil
	}
	for _, root := range m.PresentRoots() {
		info, err := os.Lstat(root.Path)
		if root.Zone != tree.Shared || err != nil || !info.IsDir() || info.Mode()&0o002 == 0 {
			continue
		}
		theirs, rest := split(root.Path, others)
		if m.lasts(root.Path) || len(rest) > mostShown {
			b.Hidden = append(b.Hidden, theirs...)
			continue
		}
		own := "scrub-temp-" + strings.TrimPrefix(filepath.Base(m.output), outputPrefix)
		err = spawn.OnThread(m.User, func() error { return unix.Mkdir(filepath.Join(root.Path, own), 0o700) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fault.New("make room there", "cannot give the task its own %s: %w", root.Path, err)
		}
		b.Private = append(b.Private, sandbox.Private{User: m.User, Path: root.Path, Own: own, Show: slices.DeleteFunc(rest, func(name string) bool { return name == own })})
	}
	return nil
}

// split returns the paths of some users' entries in a folder, and the names of the rest.
func split(folder string, users []*account.User) (theirs, rest []string) {
	entries, _ := os.ReadDir(folder) // the task then has none of them
	for _, entry := range entries {
		info, err := entry.Info()
		switch {
		case err != nil || entry.Type() == fs.ModeSymlink:
		case slices.ContainsFunc(users, func(u *account.User) bool { return u.Owns(info.Sys().(*syscall.Stat_t).Uid) }):
			theirs = append(theirs, filepath.Join(folder, entry.Name()))
		default:
			rest = append(rest, entry.Name())
		}
	}
	return theirs, rest
}

// lasts reports whether the policy keeps or ships something that a task may make in a folder.
func (m *machine) lasts(folder string) bool {
	now, _ := m.Scope() // without the mounts, a glob has fewer names
	globs := now.ToShip()
	for _, keep := range m.Policy.Keep {
		if keep.Path != "" {
			globs = append(globs, now.RealGlobs(keep.Path)...)
		}
	}
	at := pattern.Compile(globs...).At(folder)
	return at.Covered() || at.Open()
}
