package dockerproxy

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
)

// What a view has read-only is the machine's own. A runtime makes the top of each bind writable
// unless it is told otherwise, and leaves the mounts beneath it as they are.

// sealed reports whether a bind of a daemon's path must be read-only, since a write to it could
// pass the view by. What cannot be looked at must be. A flat bind leaves out the mounts beneath it.
func (t Task) sealed(source string, flat bool) bool {
	if !filepath.IsAbs(t.Root) || !pattern.Within(t.root(), source) {
		return false
	}
	var disk unix.Statfs_t
	err := unix.Statfs(source, &disk)
	switch {
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		return t.sealed(filepath.Dir(source), false)
	case err != nil || disk.Flags&unix.ST_RDONLY != 0:
		return true
	}
	// What an overlay has under a mount is still the view's. What a kept mount has is not.
	return flat && disk.Type != unix.OVERLAYFS_SUPER_MAGIC && holdsReadOnlyMount(onMachine(source))
}

func holdsReadOnlyMount(folder string) bool {
	visible, err := mounts.Visible()
	return err != nil || slices.ContainsFunc(visible, func(m *mounts.Mount) bool {
		return pattern.Within(folder, m.Mountpoint) && !mounts.Writable(m)
	})
}

// sealedGlob is sealed for a mount of all that a pattern matches.
func (t Task) sealedGlob(glob string) bool {
	matches, _ := filepath.Glob(glob) // the daemon refuses a bad one
	return slices.ContainsFunc(matches, func(source string) bool { return t.sealed(source, false) })
}

// sealedVolume is sealed for a volume with these options, as the daemon has them.
func (t Task) sealedVolume(device, options string) bool {
	return t.sealed(device, isFlat(strings.Split(options, ",")))
}

func isFlat(options []string) bool {
	return slices.Contains(options, "bind") && !slices.Contains(options, "rbind")
}

// restricted returns a mount's options with none that makes the mounts beneath it writable, and
// read-only if it is sealed. Podman's overlay, "O", writes nothing to its source and takes no mode.
func restricted(options []string, sealed bool) []string {
	options = slices.DeleteFunc(options, func(option string) bool { return option == "rrw" || option == "" })
	if !sealed || slices.Contains(options, "O") {
		return options
	}
	options = slices.DeleteFunc(options, func(option string) bool { return option == "rw" || option == "ro" })
	return append(options, "ro")
}
