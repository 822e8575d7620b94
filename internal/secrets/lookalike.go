package secrets

import (
	"bytes"
	"slices"
	"strings"
)

var (
	shortcut = lazily(`(?i)^(?:(?:left|right|l|r)?(?:ctrl|control|cmd|command|alt|option|opt|shift|meta|super|hyper|win|mod|primary|leader)(?:or)?(?:ctrl|control|cmd)?[+_-])+` +
		`(?:[a-z]{0,16}_?[a-z]{0,10}\d{0,2}|\W)$`)
	// version matches one as a lockfile has it, perhaps with a build or with Gradle's configurations.
	version = lazily(`^[=v]?\d{1,8}\.\d{1,8}(?:\.\d{1,8}(?:[-.=+_]|[a-z]{1,4}\d|$)|[-.=][A-Za-z]+\d*(?:[-.=]|$))|^[\w.-]+=[a-z][A-Za-z]*(?:Classpath|Processor|Metadata)$`)
	// integrity matches a checksum that names its algorithm.
	integrity = lazily(`^(?:sha(?:1|224|256|384|512)|md5)[-=:][\w+/-]{22,}=*$`)
	// dummy matches what broker.Dummy gives a task in a key's place.
	dummy = lazily(`^scrub-dummy-example-[a-z2-7]{26}$`)

	// These match a line up to a value.
	goChecksum     = lazily(`^[-+ ]?\S+ v\d\S* h1:$`)
	gradleModule   = lazily(`^[-+ ]?[a-z][\w-]*\.[\w.-]+:[\w.-]+:$`)
	checksumOfFile = lazily(`\.(?:` + strings.ReplaceAll(strings.Join(slices.Concat(sourceEndings, proseEndings, otherEndings), "|"), ".", "") + `)["']?[ \t]*(?:=>|[:=,])[ \t]*["']?$`)
	checksumField  = lazily(`(?i)(?:sha-?\d*|md5|blake\w*|hash|digest|checksum|sum|integrity|etag|commit|revision|fingerprint|thumbprint|cache[ _.-]?key)\\?["']?[ \t]*(?:=>|:=|[:=,])[ \t]*\\?["']?$`)
	cacheKey       = lazily(`(?i)\bcache\b[ a-z]{0,32} keys?\W{1,4}$`)
	secretHash     = lazily(`(?i)api[_.-]?hash\W*$`) // Telegram's name for a secret
	givenAsToken   = lazily(`(?i)(?:token|key|secret|sourcegraph)\w*\\?["']?[ \t]*(?:=>|:=|[:=])[ \t]*\\?["']?$|(?i:authorization)\W{1,5}token $|--?token $`)

	// binaryPatchLine matches a full line of a binary file in git's patch, which is in base85.
	binaryPatchLine = lazily("^z[\\w!#$%&()*+;<=>?@^`{|}~-]{65}$")
)

var otherEndings = strings.Fields(`.json .yaml .yml .toml .xml .txt .css .sh .jar .pom .whl .gz .tgz .zip .xz .so .a .o .class .wasm .png .svg .lock .mod`)

// lookalike reports whether a built-in rule has matched a keyboard shortcut, a line of a
// lockfile, a checksum or a part of a patch. It goes by the text, since patches and logs quote these.
func (s *surroundings) lookalike(m match) bool {
	hash := isHash(m.secret)
	if !m.rule.catchAll() && !hash {
		return false
	}
	before := s.lineBefore(m)
	switch {
	case bareHash(m):
		return !givenAsToken().Match(before) || s.checksumAfter(before, m)
	case hash:
		return (m.rule.catchAll() || !m.rule.generic()) && s.checksumAfter(before, m)
	case len(m.secret) == 44 && strings.HasSuffix(m.secret, "=") && (goChecksum().Match(before) || checksumField().Match(before)):
		return true
	}
	return shortcut().MatchString(m.secret) || version().MatchString(m.secret) || integrity().MatchString(m.secret) || !m.random && cacheKey().Match(before) ||
		strings.Contains(strings.TrimRight(m.secret, "="), "=") && gradleModule().Match(before) || s.inBinaryPatch(m, before)
}

func isHash(text string) bool {
	return slices.Contains([]int{16, 20, 32, 40, 56, 64, 96, 128}, len(text)) && leading([]byte(text), isHex) == len(text)
}

// checksumAfter reports whether what comes before a hash says that it is a checksum.
func (s *surroundings) checksumAfter(before []byte, m match) bool {
	const longestTable = 32 << 10
	above := s.text[max(0, m.start-longestTable):m.start]
	pods := bytes.LastIndex(above, []byte("SPEC CHECKSUMS:")) // Podfile.lock gives them by the pod's name alone
	inPods := pods >= 0 && !bytes.Contains(above[pods:], []byte("PODFILE CHECKSUM")) && !bytes.Contains(above[pods:], []byte("\n\n"))
	return inPods || checksumOfFile().Match(before) || checksumField().Match(before) && !secretHash().Match(before)
}

func (s *surroundings) inBinaryPatch(m match, before []byte) bool {
	if !bytes.HasPrefix(before, []byte("z")) {
		return false
	}
	start := max(0, m.start-len(before))
	line, _, _ := bytes.Cut(s.text[start:], []byte("\n"))
	above := s.lineBefore(match{span: span{start: max(0, start-1)}})
	return binaryPatchLine().Match(line) && (binaryPatchLine().Match(above) || bytes.HasPrefix(above, []byte("literal ")) || bytes.HasPrefix(above, []byte("delta ")))
}
