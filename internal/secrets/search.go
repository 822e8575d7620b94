package secrets

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sort"
	"strings"
	"sync"
)

// span is a range of offsets; end is the first outside it.
type span struct{ start, end int }

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

// merge sorts spans and joins those that touch.
func merge(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	joined := spans[:0]
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.start <= joined[last].end {
			joined[last].end = max(joined[last].end, s.end)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// match is a secret at a place in a text. For one that was encoded, the place
// is that of the whole encoded word.
type match struct {
	span
	rule   *rule
	secret string
	rest   string   // of the word, if the rule stops short of its end; two keys may differ only there
	parts  []string // what vaguer rules take for the secret
	random bool     // it is a random value, in a password's place
}

// names returns the texts whose fingerprints accept a match. Reports have that of the first;
// earlier releases printed one of the others.
func (m match) names() []string {
	return slices.Compact(append([]string{m.secret + m.rest, m.secret}, m.parts...))
}

// search finds the secrets in a text, in whichever encoding, in order.
func (set *ruleSet) search(ctx context.Context, name string, text []byte) ([]match, error) {
	matches, err := set.everyMatch(ctx, name, text)
	return distinct(matches), err
}

// everyMatch is search, with each rule's match of each secret, in no order.
func (set *ruleSet) everyMatch(ctx context.Context, name string, text []byte) ([]match, error) {
	matches, err := set.decoded(ctx, name, text)
	searchDecoding := func(text []byte, place func(span) span) {
		more, moreErr := set.decoded(ctx, name, text)
		for _, m := range more {
			m.span = place(m.span)
			matches = append(matches, m)
		}
		err = cmp.Or(err, moreErr)
	}
	wideText(text, searchDecoding)
	wrappedBase64(text, searchDecoding)
	return matches, cmp.Or(ctx.Err(), err)
}

// decoded searches a text, and then each layer of decoding where it differs
// from the layer before.
func (set *ruleSet) decoded(ctx context.Context, name string, text []byte) ([]match, error) {
	matches := set.plain(ctx, name, text, nil)
	var layers []layer
	for ctx.Err() == nil {
		var changes layer
		text, changes = decode(text)
		if len(changes) == 0 {
			break
		}
		layers = append(layers, changes)
		if len(layers) > maxEncodings {
			return matches, opaque("text is encoded more than %d times over", maxEncodings)
		}
		for _, m := range set.plain(ctx, name, text, changes) {
			for _, l := range slices.Backward(layers) {
				m.span = l.before(m.span)
			}
			matches = append(matches, m)
		}
	}
	return matches, nil
}

var spareSightings = sync.Pool{New: func() any { return new(sightings) }}

// plain searches a text as it stands: everywhere, or only where it was changed.
func (set *ruleSet) plain(ctx context.Context, name string, text []byte, changes layer) (matches []match) {
	found := spareSightings.Get().(*sightings)
	defer spareSightings.Put(found)
	for _, i := range set.keywords.find(found, text) {
		r := set.rules[i]
		if ctx.Err() != nil || r.Path != "" && !r.selects(name) {
			continue
		}
		if r.valueAt != nil {
			matches = append(matches, r.assignments(text, found, changes)...)
			continue
		}
		for _, part := range r.gate().parts(text, found) {
			if changes == nil || changes.touches(part) {
				matches = append(matches, r.confirm(ctx, name, text, part)...)
			}
		}
	}
	return matches
}

// distinct sorts matches, and drops each that only repeats one at the same place.
func distinct(matches []match) []match {
	byStart := func(a, b match) int { return cmp.Compare(a.start, b.start) }
	slices.SortStableFunc(matches, byStart)
	repeats := make([]bool, len(matches))
	var kept, orphans []match
	for i, m := range matches {
		for j, other := range overlapping(matches, i) {
			repeats[i] = repeats[i] || m.repeats(other, j < i)
			if other.repeats(m, i < j) {
				m.absorb(other)
			}
		}
		if !repeats[i] {
			kept = append(kept, m)
		}
	}
	// A match may repeat only one that is dropped in its turn, for a secret beside it.
	for i, m := range matches {
		told := !repeats[i]
		for j, other := range overlapping(matches, i) {
			told = told || !repeats[j] && (strings.Contains(other.secret, m.secret) || strings.Contains(m.secret, other.secret))
		}
		if !told {
			orphans = append(orphans, m)
		}
	}
	if len(orphans) > 0 && len(orphans) < len(matches) {
		orphans = distinct(orphans)
	}
	kept = append(kept, orphans...)
	slices.SortStableFunc(kept, byStart)
	return kept
}

// overlapping yields the sorted matches at the place of one. They are its neighbours, and a bound keeps this linear.
func overlapping(matches []match, i int) iter.Seq2[int, match] {
	const near = 16
	return func(yield func(int, match) bool) {
		for j := max(0, i-near); j < min(len(matches), i+near); j++ {
			if matches[i].overlaps(matches[j].span) && !yield(j, matches[j]) {
				return
			}
		}
	}
}

// absorb keeps what is known of a match that repeats m.
func (m *match) absorb(other match) {
	m.random = m.random || other.random
	if other.rule.generic() && !other.rule.assigns() && other.secret != m.secret {
		m.parts = append(m.parts, other.secret)
	}
}

// repeats reports whether other says all that m does: it is a surer rule's match of
// the same secret, or a token that m is a part of, or an older rule's part of m.
func (m match) repeats(other match, otherIsFirst bool) bool {
	surer := cmp.Compare(m.rule.vagueness(), other.rule.vagueness())
	switch {
	case other.secret == m.secret:
		order := cmp.Or(surer, cmp.Compare(m.end-m.start, other.end-other.start))
		return order > 0 || order == 0 && otherIsFirst
	case m.rule.assigns():
		return strings.Contains(other.secret, m.secret) || !other.rule.catchAll() && strings.Contains(m.secret, other.secret)
	case m.rule.catchAll(), m.rule.yields && m.rule.generic() && strings.Contains(other.secret, m.secret) && !other.rule.generic():
		return (!other.rule.catchAll() || other.rule.assigns()) && strings.Contains(other.secret, m.secret)
	}
	return m.rule.yields && !other.rule.generic() && strings.Contains(m.secret, other.secret)
}

// layer lists, in order, what one pass of decoding replaced.
type layer []struct{ old, new span }

func (l layer) touches(s span) bool {
	i := sort.Search(len(l), func(i int) bool { return l[i].new.end >= s.start })
	return i < len(l) && l[i].new.start <= s.end
}

// before returns the part of the encoded text that a decoded part came from.
func (l layer) before(s span) span {
	if i := sort.Search(len(l), func(i int) bool { return l[i].new.start > s.start }) - 1; i >= 0 {
		if s.start < l[i].new.end {
			s.start = l[i].old.start
		} else {
			s.start += l[i].old.end - l[i].new.end
		}
	}
	if i := sort.Search(len(l), func(i int) bool { return l[i].new.start >= s.end }) - 1; i >= 0 {
		s.end = l[i].old.end + max(0, s.end-l[i].new.end)
	}
	return s
}
