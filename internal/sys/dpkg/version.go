package dpkg

import (
	"cmp"
	"strings"
	"unicode"
)

// Compare orders two versions as deb-version(7) does.
func Compare(a, b string) int {
	x, y := splitVersion(a), splitVersion(b)
	return cmp.Or(comparePart(x[0], y[0]), comparePart(x[1], y[1]), comparePart(x[2], y[2]))
}

// splitVersion returns the epoch, the upstream version and the revision.
func splitVersion(version string) (parts [3]string) {
	parts[1] = version
	if epoch, rest, ok := strings.Cut(version, ":"); ok {
		parts[0], parts[1] = epoch, rest
	}
	if i := strings.LastIndexByte(parts[1], '-'); i >= 0 {
		parts[1], parts[2] = parts[1][:i], parts[1][i+1:]
	}
	return parts
}

func comparePart(a, b string) int {
	for a != "" || b != "" {
		for weight(a) != 0 || weight(b) != 0 {
			if order := cmp.Compare(weight(a), weight(b)); order != 0 {
				return order
			}
			a, b = a[1:], b[1:]
		}
		var x, y string
		x, a = cutNumber(a)
		y, b = cutNumber(b)
		if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
			return order
		}
	}
	return 0
}

// weight ranks the first character. It is 0 for a digit, and for none.
func weight(text string) int {
	switch {
	case text == "" || '0' <= text[0] && text[0] <= '9':
		return 0
	case text[0] == '~':
		return -1
	case unicode.IsLetter(rune(text[0])):
		return int(text[0])
	}
	return int(text[0]) + 256
}

func cutNumber(text string) (number, rest string) {
	rest = strings.TrimLeft(text, "0123456789")
	return strings.TrimLeft(text[:len(text)-len(rest)], "0"), rest
}
