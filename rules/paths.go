package rules

import (
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
)

var systemFolders = []string{
	"/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/opt", "/run",
	"/sbin", "/snap", "/usr", "/usr/bin", "/usr/include", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec",
	"/usr/local", "/usr/sbin", "/usr/share", "/var", "/var/lib", "/var/run",
}

// SystemFolder reports whether an absolute path may be wiped only with
// whole_system. Parse cannot ask this of "~" or of a link's target, so whoever
// resolves them must.
func SystemFolder(absolute string) bool {
	return slices.Contains(systemFolders, path.Clean(absolute)) || kernelFolder(absolute)
}

func kernelFolder(absolute string) bool {
	clean := path.Clean(absolute)
	return within(clean, "/proc") || within(clean, "/sys")
}

// within reports whether the clean path name is dir or lies below it.
func within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// QuoteGlob returns a glob that matches the given name. A policy is UTF-8, so
// each byte that is not becomes "?"; otherwise the glob matches nothing else.
func QuoteGlob(name string) string {
	var glob strings.Builder
	for len(name) > 0 {
		r, size := utf8.DecodeRuneInString(name)
		switch {
		case r == utf8.RuneError && size == 1:
			r = '?'
		case unicode.IsSpace(r) && size == len(name):
			return glob.String() + "[" + name + "]" // see checkPathGlob
		case strings.ContainsRune(`\*?[]{}`, r):
			glob.WriteByte('\\')
		}
		glob.WriteRune(r)
		name = name[size:]
	}
	return glob.String()
}

// checkPath accepts a path that means the same from any working directory.
func checkPath(at, name string) *problem {
	switch {
	case !strings.HasPrefix(name, "/") && !within(name, "~"):
		return problemf(at, `start it with "/", or with "~/" for the task user's home; variables are not expanded`,
			"%s: %.200q is not an absolute path", shown(at), name)
	case slices.Contains(strings.Split(name, "/"), ".."):
		return problemf(at, `write the path without ".."`, `%s: %.200q has ".." in it`, shown(at), name)
	}
	return nil
}

func checkOptionalPath(at, name string) *problem {
	if name == "" {
		return nil
	}
	return checkPath(at, name)
}

// Limits that keep matching a glob cheap.
const (
	longestGlob      = 8192
	mostAlternatives = 1024
)

func checkGlob(at, glob string) *problem {
	switch {
	case glob == "":
		return problemf(at, "fill it in or remove it", "%s has an empty glob", shown(at))
	case len(glob) > longestGlob:
		return problemf(at, "split it into several", "%s has a glob of more than %d bytes", shown(at), longestGlob)
	case !doublestar.ValidatePattern(glob):
		return problemf(at, `close each [ and {, or put \\ before it`, "%s: %.200q is not a valid glob", shown(at), glob)
	case len(alternatives(glob)) > mostAlternatives:
		return problemf(at, "split it into several", "%s: %.200q has more than %d alternatives", shown(at), glob, mostAlternatives)
	}
	return nil
}

// checkPathGlob refuses a stray final space, with which a [[keep]] would
// silently keep nothing.
func checkPathGlob(at, glob string) *problem {
	if strings.TrimRightFunc(glob, unicode.IsSpace) != glob {
		return problemf(at, `remove it, or write "[ ]" if the name really ends so`, "%s: %.200q ends with a space", shown(at), glob)
	}
	return checkPath(at, glob).orElse(func() *problem { return checkFloatingGlob(at, glob) })
}

// checkFloatingGlob also accepts "**/name", for a name in any folder.
func checkFloatingGlob(at, glob string) *problem {
	if bad := checkGlob(at, glob); bad != nil {
		return bad
	}
	for _, plain := range alternatives(glob) {
		if bad := checkPath(at, plain); bad != nil && !strings.HasPrefix(plain, "**/") {
			return bad
		}
	}
	return nil
}

// alternatives expands the braces of a valid glob. It stops soon after
// mostAlternatives.
func alternatives(glob string) []string {
	var done []string
	for pending := []string{glob}; len(pending) > 0 && len(done) <= mostAlternatives; {
		last := len(pending) - 1
		glob, pending = pending[last], pending[:last]
		marks := firstBraces(glob)
		if marks == nil {
			done = append(done, glob)
		}
		for i := len(marks) - 1; i > 0; i-- {
			pending = append(pending, glob[:marks[0]]+glob[marks[i-1]+1:marks[i]]+glob[marks[len(marks)-1]+1:])
		}
	}
	return done
}

// firstBraces returns the offsets of the first "{", its own commas and its "}".
func firstBraces(glob string) []int {
	var marks []int
	depth, inClass := 0, false
	for i := 0; i < len(glob); i++ {
		switch c := glob[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == '{':
			if depth++; depth == 1 {
				marks = append(marks, i)
			}
		case c == ',' && depth == 1:
			marks = append(marks, i)
		case c == '}' && depth > 0:
			if depth--; depth == 0 {
				return append(marks, i)
			}
		}
	}
	return nil
}
