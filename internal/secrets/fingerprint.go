package secrets

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"golang.org/x/crypto/argon2"
)

// Policies hold fingerprints, so nothing here may ever change.
const (
	fingerprintSalt = "scrub fingerprint 1\x00"
	fingerprintSize = 8
	unguessable     = 32       // bytes
	argonMemory     = 16 << 10 // KiB
)

// guessable reports whether a person may have chosen the secret. The length
// of a user's name before it, and of base64 around it, does not count.
func guessable(secret string) bool {
	if plain := fromBase64(strings.Trim(secret, `"'`)); plain != nil {
		secret = string(plain)
	}
	if _, password, ok := strings.Cut(secret, ":"); ok {
		secret = password
	}
	return len(secret) < unguessable
}

// fingerprint names a secret, the same on every machine. Whoever reads one, as in a
// policy, can test guesses against it, so for a guessable secret each costs an Argon2id.
func (s *Scanner) fingerprint(secret string) string {
	sum := sha256.Sum256([]byte(fingerprintSalt + secret))
	if !guessable(secret) {
		return hex.EncodeToString(sum[:fingerprintSize])
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slow == nil {
		s.slow = map[[sha256.Size]byte]string{}
	}
	if s.slow[sum] == "" {
		s.slow[sum] = hex.EncodeToString(argon2.IDKey([]byte(secret), []byte(fingerprintSalt), 1, argonMemory, 1, fingerprintSize))
	}
	return s.slow[sum]
}
