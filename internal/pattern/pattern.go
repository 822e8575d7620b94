// Package pattern matches globs. It touches no file.
//
// In a path's glob, * and ? stay within one name, ** stands for any number of
// names, and {a,b} for either. Spelling does not matter: "//", "/./" and a final
// "/" mean what they do in a path.
package pattern

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// MostAlternatives bounds the expansion of one glob's braces.
const MostAlternatives = 1024

const anyDepth = "**"

// Valid reports whether each bracket and brace of a glob is closed.
func Valid(glob string) bool { return doublestar.ValidatePattern(glob) }

// Within reports whether the clean path abs is dir or lies below it.
func Within(dir, abs string) bool {
	rest, ok := strings.CutPrefix(abs, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Name reports whether a glob matches one name.
func Name(glob, name string) bool { return doublestar.MatchUnvalidated(glob, name) }

// Text matches text that is no path, so a star matches slashes too. The empty
// glob, which is a field that was not set, matches nothing.
func Text(glob, text string) bool {
	flat := strings.NewReplacer("/", "\x00")
	return glob != "" && Valid(glob) && Name(flat.Replace(glob), flat.Replace(text))
}

// Path reports whether a glob matches an absolute path itself.
func Path(glob, abs string) bool { return Compile(glob).At(abs).Here() }

// Names splits a path, or a glob without braces, and drops what is only spelling.
func Names(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

// Literal returns the one name that a part of a glob matches, if there is just one.
func Literal(part string) (name string, ok bool) {
	var plain strings.Builder
	for i := 0; i < len(part); i++ {
		switch part[i] {
		case '*', '?', '[':
			return "", false
		case '\\':
			i = min(i+1, len(part)-1)
		}
		plain.WriteByte(part[i])
	}
	return plain.String(), true
}

// Bases returns the deepest paths at or below which all matches of a glob lie.
func Bases(glob string) (bases []string) {
	for _, plain := range Alternatives(glob) {
		var fixed []string
		for _, part := range Names(plain) {
			name, ok := Literal(part)
			if !ok {
				break
			}
			fixed = append(fixed, name)
		}
		bases = append(bases, "/"+strings.Join(fixed, "/"))
	}
	slices.Sort(bases)
	return slices.Compact(bases)
}

// Alternatives spells out the braces of a valid glob, since an alternative may
// hold a slash. It stops soon after MostAlternatives.
func Alternatives(glob string) []string {
	var done []string
	for pending := []string{glob}; len(pending) > 0 && len(done) <= MostAlternatives; {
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
			depth++
			if depth == 1 {
				marks = append(marks, i)
			}
		case c == ',' && depth == 1:
			marks = append(marks, i)
		case c == '}' && depth > 0:
			depth--
			if depth == 0 {
				return append(marks, i)
			}
		}
	}
	return nil
}
