// Package escape makes text that a task chose safe to show.
package escape

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text returns s as one line that a terminal, a log viewer and a CI runner all
// take as plain text. Control bytes, invalid UTF-8 and characters that are
// invisible or reorder text become Go escapes such as \n, \x1b and \u202e. So
// does one character of whatever would start a CI service command.
//
// Backslashes are left alone, so Text(Text(s)) equals Text(s), and the result
// is for reading, not for recovering s.
func Text(s string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		if code := replacement(s, i, r, size); code != "" {
			out.WriteString(s[copied:i])
			out.WriteString(code)
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return s
	}
	return out.String() + s[copied:]
}

// replacement returns the escape for the character r at s[i], or "" if it is safe.
func replacement(s string, i int, r rune, size int) string {
	switch {
	case r == '\n':
		return `\n`
	case r == '\r':
		return `\r`
	case r == '\t':
		return `\t`
	case size == 1 && (r < ' ' || r > '~' || startsCommand(s, i)):
		return fmt.Sprintf(`\x%02x`, s[i])
	case size == 1, visible(r):
		return ""
	case r > 0xffff:
		return fmt.Sprintf(`\U%08x`, r)
	}
	return fmt.Sprintf(`\u%04x`, r)
}

// startsCommand reports whether a CI service could read a command at s[i].
// GitHub takes "::name" after any indent and "##[name]" anywhere in a line;
// Azure and TeamCity take "##vso[" and "##teamcity[" anywhere; Buildkite folds
// its log at a line that starts with one of four triples.
func startsCommand(s string, i int) bool {
	rest := s[i:]
	switch rest[0] {
	case '#':
		after, ok := strings.CutPrefix(rest, "##")
		return ok && strings.HasPrefix(strings.TrimLeftFunc(after, unicode.IsLetter), "[")
	case ':':
		return strings.HasPrefix(rest, "::") && strings.TrimRight(s[:i], " ") == ""
	case '-', '+', '~', '^':
		return i == 0 && strings.HasPrefix(rest, strings.Repeat(rest[:1], 3)+" ")
	}
	return false
}
