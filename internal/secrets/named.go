package secrets

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"path"
)

// namedFile is a stream that rules find by its name alone. Its content stands for the
// secret, so that accepting one key store accepts no other of that name.
type namedFile struct {
	rules []string
	sum   hash.Hash
	size  int
}

// byName returns nil if no rule finds a file by that name.
func (set *ruleSet) byName(name string) *namedFile {
	var ids []string
	for _, r := range set.rules {
		if r.names(name) {
			ids = append(ids, r.ID)
		}
	}
	if ids == nil {
		return nil
	}
	return &namedFile{rules: ids, sum: sha256.New()}
}

func (f *namedFile) take(data []byte) {
	if f != nil {
		f.sum.Write(data)
		f.size += len(data)
	}
}

func (s *sink) addNamed() {
	const smallestStore = 512
	if s.named == nil {
		return
	}
	content := hex.EncodeToString(s.named.sum.Sum(nil))
	if s.named.size < smallestStore { // it may be little but a password, and so is to count as guessable
		content = content[:unguessable-1]
	}
	former := "a file that a rule finds by its name; " + path.Base(s.name) + " is no secret in itself"
	for _, id := range s.named.rules {
		s.add(Hit{Rule: id, Confidence: Certain}, content, former)
	}
}
