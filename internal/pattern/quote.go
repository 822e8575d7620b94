package pattern

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Quote returns a glob that matches the given name. A policy is UTF-8, so
// each byte that is not becomes "?"; otherwise the glob matches nothing else.
func Quote(name string) string {
	var glob strings.Builder
	for len(name) > 0 {
		r, size := utf8.DecodeRuneInString(name)
		switch {
		case r == utf8.RuneError && size == 1:
			r = '?'
		case unicode.IsSpace(r) && size == len(name):
			return glob.String() + "[" + name + "]" // a policy refuses a glob that ends in a space
		case strings.ContainsRune(`\*?[]{}`, r):
			glob.WriteByte('\\')
		}
		glob.WriteRune(r)
		name = name[size:]
	}
	return glob.String()
}
