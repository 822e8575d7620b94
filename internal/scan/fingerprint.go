package scan

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/sys/tree"
)

// A scanner's fingerprint depends on the secret alone, so a reader could test guesses against it.
// For a guessable secret, a report has one of two others in its place. Policies hold all three
// kinds, so none of them may ever change.

// version names one state of an entry. A write, which may bring another secret, makes another.
type version string

func versionOf(path string, e *tree.Entry) version {
	return version(fmt.Sprint(path, "\x00", e.Ino, " ", e.Ctime))
}

// fleeting is the version of a text that is in no file, and so cannot be known again.
func fleeting() version { return version(rand.Text()) }

// fingerprint returns what a report shows for a hit, and whether the policy accepts the hit.
func (s *secretScan) fingerprint(hit secrets.Hit, in version, where string) (shown string, accepted bool) {
	if !hit.Guessable {
		return hit.Fingerprint, s.scanner.Accepts(hit.Fingerprint)
	}
	byPlace := shortMAC(nil, fmt.Sprintf("%q %q %q %q %d %d", in, where, hit.Inside, hit.Rule, hit.Line, hit.Nth))
	local := byPlace
	if s.key != nil {
		local = shortMAC(s.key, hit.Fingerprint)
	}
	accepted = s.scanner.Accepts(hit.Fingerprint) || s.scanner.Accepts(local) || s.scanner.Accepts(byPlace)
	if s.portable {
		return hit.Fingerprint, accepted
	}
	return local, accepted
}

func shortMAC(key []byte, text string) string {
	const size = 8
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:size])
}
