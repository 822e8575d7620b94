package secrets

import (
	"net/url"
	"strings"

	"github.com/scrub/scrub/internal/secrets/credfile"
)

// followers has, for each letter, those that usually come after it in words and identifiers.
var followers = [26]string{
	"abcdfgiklmnprstuvwxy", "aceijlorsuy", "acehiklmorstu", "abdeilorstu", "abcdefgilmnopqrstvwxy", "aefilorstu", "aehilnorsu", "aeiort",
	"abcdefglmnoprstvxz", "aesu", "eis", "adeilostuy", "abeimopsu", "acdefgiklnopstuv", "abcdfgiklmnoprstuvw", "aehiloprstuy", "u",
	"acdefgiklmnoprstuvy", "acehiklmopstuwy", "acdefhilmnoprstuy", "abcefgilmnprst", "aei", "aeinors", "ceipt", "npst", "ei",
}

func isLower(b byte) bool { return 'a' <= b && b <= 'z' }
func isUpper(b byte) bool { return 'A' <= b && b <= 'Z' }
func isDigit(b byte) bool { return '0' <= b && b <= '9' }
func isAlnum(b byte) bool { return isLower(b) || isUpper(b) || isDigit(b) }

// odd reports whether b seldom follows a in what people write.
func odd(a, b byte) bool {
	switch {
	case isDigit(a) && isDigit(b):
		return false
	case !isAlnum(a) || !isAlnum(b) || isDigit(a) || isDigit(b) || isLower(a) && isUpper(b):
		return true
	}
	return strings.IndexByte(followers[a|0x20-'a'], b|0x20) < 0
}

// scattered reports whether a text was drawn at random, and is no word, name, number or run
// such as "abcd". About three in four neighbours are odd in the first, and one in five in a name.
func scattered(text string) bool {
	const separators, short, long = "_-./:", 12, 16
	var pairs, odds, steps, letters, digits, kinds int
	for i := range len(text) {
		if strings.IndexByte(text, text[i]) == i {
			kinds++
		}
		if isDigit(text[i]) {
			digits++
		} else if isAlnum(text[i]) {
			letters++
		}
		if i == 0 || strings.IndexByte(separators, text[i-1]) >= 0 || strings.IndexByte(separators, text[i]) >= 0 {
			continue
		}
		pairs++
		if odd(text[i-1], text[i]) {
			odds++
		}
		if text[i] == text[i-1] || text[i] == text[i-1]+1 {
			steps++
		}
	}
	if letters == 0 || 2*kinds <= min(len(text), short) || 5*(letters+digits) < 2*len(text) || 2*pairs < len(text) || 2*steps >= pairs {
		return false
	}
	switch {
	case len(text) >= short && digits > 0 && strings.Trim(text, "0123456789abcdefABCDEF-") == "": // hex, or a UUID
		return true
	case len(text) < short:
		return 10*odds >= 6*pairs
	case len(text) >= long, strings.ToLower(text) == text, strings.ToUpper(text) == text: // one case has no humps to count as odd
		return 10*odds >= 4*pairs
	}
	return 20*odds >= 9*pairs
}

var (
	// notation matches a template, a pattern, an address or a piece of an expression.
	notation = lazily(`^[$#%@]?\{.*\}$|^\$\(.*\)$|\$\([A-Z_]+\)|\(\?:|^<.*>$|^\$[A-Z_][A-Z0-9_]*$|\$\{\w+[}:.]|\{\{ ?[\w.]+ ?\}\}|(?:%(?:0\d|hh|ll?)?[sduxv].*){2}|a-z|A-Z|0-9|a-f|\\[dswx].*\\[dswx]|://|\.\.\.|^[+,.)].*[+,.(]$|^~?/[a-z]{3,}/|^0x[0-9a-fA-F_]{1,32}$`)
	// standInWord matches what people put in a made-up password, also with digits for letters.
	standInWord = lazily(`(?i)p[a@4][s$5]{2}w|s[e3]cr[e3]t|example|sample|dummy|changeme|redacted|foobar|qwerty|hunter2|deadbeef|xxxx|abcdefg|1234567|a1b2c3|1a2b3c|abc123`)
)

// randomPassword reports whether a generator made a value. One that is encoded is judged by the
// text that it stands for, and a login by its password.
func randomPassword(value string) bool {
	const shortest = 8
	if plain, err := url.PathUnescape(value); err == nil && len(plain) < len(value) && leading([]byte(plain), isPrintable) == len(plain) {
		value = plain
	}
	if plain := fromBase64(value); len(plain) >= shortest && leading(plain, isPrintable) == len(plain) {
		value = strings.TrimSpace(string(plain))
		value = value[strings.IndexByte(value, ':')+1:]
	}
	visible := func(b byte) bool { return ' ' < b && b <= '~' }
	return len(value) >= shortest && leading([]byte(value), visible) == len(value) && scattered(value) &&
		!notation().MatchString(value) && !standInWord().MatchString(value) && !credfile.IsCiphertext(value)
}
