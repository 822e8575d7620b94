package secrets

import (
	"cmp"
	"slices"
)

// hitKey is what makes two hits in one stream the same.
type hitKey struct {
	rule   string
	line   int
	secret string
}

// allowance bounds the hits of one file, and the time that their fingerprints take.
type allowance struct {
	listed    int
	guessable map[string]bool
}

func (a *allowance) admits(secret string) bool {
	if a.guessable == nil {
		a.guessable = map[string]bool{}
	}
	slow := guessable(secret) && !a.guessable[secret]
	if a.listed >= maxHits || slow && len(a.guessable) >= maxGuessable {
		return false
	}
	a.listed++
	if slow {
		a.guessable[secret] = true
	}
	return true
}

// add lists a hit under the fingerprint of the first name, unless that of any is accepted.
// Of two alike, the surer stays. Hints have an allowance of their own, so no number of them ends a scan
// or keeps a secret from being listed.
func (s *sink) add(hit Hit, names ...string) {
	secret := names[0]
	if dummy().MatchString(secret) {
		return
	}
	key := hitKey{hit.Rule, hit.Line, secret}
	if i, seen := s.seen[key]; seen {
		if i >= 0 {
			old := &s.found[i]
			old.Confidence, old.Service = max(old.Confidence, hit.Confidence), cmp.Or(old.Service, hit.Service)
		}
		return
	}
	if hit.Confidence == Possible && !s.hints.admits(secret) {
		return
	}
	if hit.Confidence != Possible && !s.alarms.admits(secret) {
		_ = s.stop(opaque("it holds more than %d secrets or %d short ones; the rest were not listed", maxHits, maxGuessable))
		return
	}
	if s.seen == nil {
		s.seen, s.onLine = map[hitKey]int{}, map[hitKey]int{}
	}
	line := hitKey{rule: hit.Rule, line: hit.Line}
	hit.Fingerprint, hit.Guessable, hit.Nth = s.fingerprint(secret), guessable(secret), s.onLine[line]
	s.onLine[line]++
	s.seen[key] = -1
	if !s.acceptsAny(names...) {
		s.seen[key] = len(s.found)
		s.found = append(s.found, hit)
	}
}

func (s *sink) acceptsAny(secrets ...string) bool {
	return len(s.accept) > 0 && slices.ContainsFunc(secrets, func(secret string) bool { return s.Accepts(s.fingerprint(secret)) })
}

// lower lessens the confidence of a hit, if it was listed.
func (s *sink) lower(key hitKey, to Confidence) {
	if i, seen := s.seen[key]; seen && i >= 0 {
		s.found[i].Confidence = min(s.found[i].Confidence, to)
	}
}
