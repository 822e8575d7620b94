// Package sysfolder knows the folders that belong to the operating system.
package sysfolder

import (
	"path"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
)

// Names lists the folders that Is knows, but for the kernel's.
var Names = []string{
	"/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/opt", "/run",
	"/sbin", "/snap", "/usr", "/usr/bin", "/usr/include", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec",
	"/usr/local", "/usr/sbin", "/usr/share", "/var", "/var/lib", "/var/run",
}

// Is reports whether an absolute path may be wiped only with
// whole_system. A policy's parser cannot ask this of "~" or of a link's target, so whoever
// resolves them must.
func Is(absolute string) bool {
	return slices.Contains(Names, path.Clean(absolute)) || Kernel(absolute)
}

// Kernel reports whether an absolute path lies in /proc or /sys.
func Kernel(absolute string) bool {
	clean := path.Clean(absolute)
	return pattern.Within("/proc", clean) || pattern.Within("/sys", clean)
}
