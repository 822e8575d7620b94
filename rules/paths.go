package rules

import (
	"slices"
	"strings"
	"unicode"

	"github.com/scrub/scrub/internal/pattern"
)

// checkPath accepts a path that means the same from any working directory.
func checkPath(at, name string) *problem {
	switch {
	case !strings.HasPrefix(name, "/") && !pattern.Within("~", name):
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

// longestGlob keeps matching a glob cheap.
const longestGlob = 8192

func checkGlob(at, glob string) *problem {
	switch {
	case glob == "":
		return problemf(at, "fill it in or remove it", "%s has an empty glob", shown(at))
	case len(glob) > longestGlob:
		return problemf(at, "split it into several", "%s has a glob of more than %d bytes", shown(at), longestGlob)
	case strings.Count(glob, "{") > mostBraces:
		return problemf(at, "split it into several", "%s: %.200q has more than %d pairs of braces", shown(at), glob, mostBraces)
	case !pattern.Valid(glob):
		return problemf(at, `close each [ and {, or put \\ before it`, "%s: %.200q is not a valid glob", shown(at), glob)
	case len(pattern.Alternatives(glob)) > pattern.MostAlternatives:
		return problemf(at, "split it into several", "%s: %.200q has more than %d alternatives", shown(at), glob, pattern.MostAlternatives)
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
	for _, plain := range pattern.Alternatives(glob) {
		if bad := checkPath(at, plain); bad != nil && !strings.HasPrefix(plain, "**/") {
			return bad
		}
	}
	return nil
}
