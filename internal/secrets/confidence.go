package secrets

import (
	"bytes"
	"regexp"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/bom"
)

// Confidence says how sure it is that a hit is a secret.
type Confidence int

// The confidences, least first.
const (
	harmless Confidence = iota // never returned
	Possible                   // a generic match in source, documentation or test data, unless it is a random password
	Likely                     // a generic match anywhere else
	Certain                    // a known prefix, or a value in a credential file
)

// genericRules go by the words around a value, and not by the value or its provider.
var genericRules = []string{
	"curl-auth-header", "curl-auth-user", "hashicorp-tf-password", "url-password", "netrc-password", "netrc-file-password",
	"docker-auth", "npm-auth", "npm-registry-token", "git-extraheader", "http-basic-auth", "http-bearer-auth", "password-hash",
}

// assigns reports whether a rule goes by a random value in a password's place.
func (r *ruleSpec) assigns() bool  { return r.builtin && slices.Contains(r.Tags, "assigned") }
func (r *ruleSpec) catchAll() bool { return r.assigns() || strings.Contains(r.ID, "generic") }
func (r *ruleSpec) generic() bool  { return r.catchAll() || slices.Contains(genericRules, r.ID) }

// vagueness orders the rules that find one secret, so that the most telling is reported.
func (r *ruleSpec) vagueness() int {
	switch {
	case r.assigns():
		return 5
	case r.catchAll():
		return 4
	case r.generic() && r.yields:
		return 3
	case r.generic():
		return 2
	case r.yields:
		return 1
	}
	return 0
}

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	// These match a line up to its secret. A file that has such a line holds a piece of an
	// environment, a log or a config there, whatever it is called.
	pastedInSource = lazily(`^(?:export +\w+=["']?|[\w.-]+(?:=|: )|\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*|: \d{10}:\d+;.*)(?:\w+://[^ ]*)?$`)
	pastedInProse  = lazily(`^(?:(?:export +)?["']?[\w.-]+["']? *[=:] *["']?(?:\w+://[^ ]*)?|\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*|curl .*|machine .*)$`)

	// vectorField matches a field of a cipher's known-answer test.
	vectorField = lazily(`(?i)\b(pt|ct|aad|ikm|msg|plaintext|ciphertext|expected)"? ?[:=] ?"?[0-9a-f]{12}`)
	// materialField matches that of any test of cryptography.
	materialField = lazily(`(?i)(public_?key|shared_?secret|nonce|\biv|seed|salt|plaintext|ciphertext|expected|transcript)"? ?[:=] +"[0-9a-f]{12}`)
	// sealedValue matches the two bytes of length, for an RSA key of 4,096 bits, that start a sealed value.
	sealedValue = lazily(`^Ag[A-D][A-Za-z0-9+/]{700,}=*$`)
)

// surroundings is a text in which matches are judged.
type surroundings struct {
	role       role
	dependency bool
	text       []byte

	looked   bool  // the others are known
	fences   []int // the offsets of Markdown's code fences
	vectors  bool  // it is a table of known-answer tests
	material bool  // it has keys, nonces and the like in hex
	script   bool  // it is a test script
}

func (s *surroundings) confidence(m match) Confidence {
	generic := m.rule.generic() || m.rule.builtin && (madeUp(m.secret) || bareHash(m))
	switch {
	case m.rule.builtin && s.lookalike(m):
		return harmless
	case m.rule.builtin && !generic && s.withinBase64(m):
		return Possible
	case !generic:
		return Certain
	case !m.rule.builtin:
		return Likely
	case s.dependency && (m.rule.assigns() || m.rule.ID == "password-hash"), s.illustrates(m) && !s.ownPassword(m):
		return Possible
	}
	return Likely
}

// ownPassword reports whether a match is a random password that no package has brought along.
func (s *surroundings) ownPassword(m match) bool {
	if s.dependency || leading([]byte(m.secret), isHex) == len(m.secret) && (s.look().vectors || s.look().material) {
		return false
	}
	if m.random || m.rule.catchAll() || !m.rule.generic() || m.rule.ID == "password-hash" {
		return m.random
	}
	password := strings.Trim(m.secret, `"'`)
	if m.rule.ID == "curl-auth-user" {
		_, password, _ = strings.Cut(password, ":")
	}
	return randomPassword(password)
}

// madeUp reports whether a token holds one of gitleaks' stop words for every rule.
func madeUp(token string) bool {
	token = strings.ToLower(token)
	return strings.Contains(token, "abcdefghijklmnopqrstuvwxyz") || strings.Contains(token, "014df517-39d1-4453-b7b3-9930c563627c")
}

// bareHash reports whether Sourcegraph's rule has matched without its prefix, as it does for any commit.
func bareHash(m match) bool {
	return m.rule.ID == "sourcegraph-access-token" && !strings.HasPrefix(strings.ToLower(m.secret), "sgp_")
}

// illustrates reports whether a match lies in source, documentation or test data.
func (s *surroundings) illustrates(m match) bool {
	before := s.lineBefore(m)
	inSource := func() bool { return !pastedInSource().Match(before) }
	inProse := func() bool { return !pastedInProse().Match(before) || sort.SearchInts(s.look().fences, m.start)%2 == 1 }
	switch {
	case s.role == compiled, s.role == unnamed && (inSource() || inProse()):
		return true
	case s.role == sourceCode:
		return inSource()
	case s.role == prose:
		return inProse()
	}
	return s.look().script || m.rule.catchAll() && leading([]byte(m.secret), isHex) == len(m.secret) && s.look().vectors
}

func (s *surroundings) look() *surroundings {
	if s.looked {
		return s
	}
	s.looked = true
	if s.role == prose || s.role == unnamed {
		at := 0
		for line := range bytes.Lines(s.text) {
			if start := bytes.TrimLeft(line, " "); bytes.HasPrefix(start, []byte("```")) || bytes.HasPrefix(start, []byte("~~~")) {
				s.fences = append(s.fences, at)
			}
			at += len(line)
		}
	}
	if s.role == prose {
		return s
	}
	s.vectors, s.script = s.hasFields(vectorField()), isTestScript(s.text)
	s.material = s.hasFields(materialField())
	return s
}

// hasFields reports whether the text starts with fields of several names.
func (s *surroundings) hasFields(field *regexp.Regexp) bool {
	const head, fewest = 16 << 10, 2
	names := map[string]bool{}
	for _, m := range field.FindAllSubmatch(s.text[:min(len(s.text), head)], -1) {
		names[string(m[1])] = true
	}
	return len(names) >= fewest
}

// lineBefore returns a match's line up to it, or as much of that as an allowlist sees.
func (s *surroundings) lineBefore(m match) []byte {
	before := s.text[max(0, m.start-maxLine):m.start]
	return bom.Decode(before[bytes.LastIndexByte(before, '\n')+1:])
}

// withinBase64 reports whether a token's prefix came about by chance, in the middle
// of encoded data: a long word of it, or a line as wide as the one before.
func (s *surroundings) withinBase64(m match) bool {
	const narrowest = 60
	standard := func(b byte) bool { return isBase64(b) && b != '-' && b != '_' }
	if m.end-m.start != len(m.secret) || leading([]byte(m.secret), standard) < len(m.secret) {
		return false
	}
	wordBefore := func(end int) (start int) {
		for start = end; start > max(0, end-maxLine) && standard(s.text[start-1]); {
			start--
		}
		return start
	}
	start := wordBefore(m.start)
	width := m.end - start + leading(s.text[m.end:min(len(s.text), m.end+maxLine)], standard)
	if width-len(m.secret) >= maxLine {
		return true
	}
	above := len(bytes.TrimRight(s.text[:start], "\r\n"))
	return width > len(m.secret) && width >= narrowest && above < start && above-wordBefore(above) == width
}

// sealed reports whether a generic match is a SealedSecret's ciphertext, which shows
// by itself even in a template that no parser can read.
func (m match) sealed() bool {
	return m.rule.builtin && m.rule.catchAll() && strings.HasPrefix(m.secret, "Ag") && sealedValue().MatchString(m.secret)
}
