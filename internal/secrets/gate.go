package secrets

import (
	"bytes"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"
	"unicode/utf8"
)

// gate narrows a text to the parts in which a rule's regex can match. Go's
// regexp reads about 2 MB/s, so the detector must see little else.
type gate struct {
	pivots    []pivot // nil if the whole text must be searched
	needsLine bool    // an allowlist looks at the line
}

// pivot describes some of a regex's matches: at most lead bytes, and then a
// match of tree, which starts with one of the prefixes.
type pivot struct {
	lead     int
	prefixes [][]byte
	literals []literal // the prefixes, ready to look for
	tree     *syntax.Regexp
	anchored func() *regexp.Regexp // any one character, then tree
}

// maxLine is how much of a match's line, on each side, an allowlist sees.
const maxLine = 256

func newGate(spec ruleSpec, k *keywords) *gate {
	g := &gate{needsLine: slices.ContainsFunc(spec.Allowlists, func(a allowSpec) bool { return a.RegexTarget == "line" })}
	tree, err := syntax.Parse(spec.Regex, syntax.Perl)
	if err != nil || len(spec.Required) > 0 {
		return g
	}
	g.pivots = split(tree)
	for i, p := range g.pivots {
		for _, text := range p.prefixes {
			g.pivots[i].literals = append(g.pivots[i].literals, k.literal(text))
		}
		g.pivots[i].anchored = sync.OnceValue(func() *regexp.Regexp {
			return regexp.MustCompile(`\A(?s:.)(?:` + p.tree.String() + `)`)
		})
	}
	return g
}

// parts returns disjoint parts of text that hold every match with its context.
func (g *gate) parts(text []byte, found *sightings) []span {
	whole := []span{{0, len(text)}}
	if g.pivots == nil {
		return whole
	}
	var parts []span
	reader := &runes{text: text}
	for _, p := range g.pivots {
		for _, literal := range p.literals {
			for at := range found.each(literal) {
				if end, ok := reader.match(p.anchored(), at); ok {
					parts = append(parts, g.widen(text, span{at - p.lead, end}))
				}
				// Tries that overlap take quadratic time, and one search does not.
				if reader.count > 2*len(text)+4096 {
					return whole
				}
			}
		}
	}
	return merge(parts)
}

func (g *gate) widen(text []byte, s span) span {
	s = span{max(0, s.start-utf8.UTFMax), min(len(text), s.end+utf8.UTFMax)}
	if g.needsLine {
		left, right := max(0, s.start-maxLine), min(len(text), s.end+maxLine)
		s.start = left + max(0, bytes.LastIndexByte(text[left:s.start], '\n'))
		if i := bytes.IndexByte(text[s.end:right], '\n'); i >= 0 {
			right = s.end + i + 1
		}
		s.end = right
	}
	return s
}

// runes feeds a regex from the middle of a text, and counts what it reads.
type runes struct {
	text    []byte
	at      int
	started bool
	count   int
}

// match tries a pivot's regex at an offset, and returns where the match ends.
func (r *runes) match(anchored *regexp.Regexp, at int) (end int, ok bool) {
	r.at, r.started = at, false
	found := anchored.FindReaderIndex(r)
	if found == nil {
		return 0, false
	}
	return at + found[1] - 1, true
}

// ReadRune first gives the byte before the offset, for \b and ^ to look at.
func (r *runes) ReadRune() (rune, int, error) {
	if !r.started {
		r.started = true
		if r.at == 0 {
			return '\n', 1, nil
		}
		return rune(r.text[r.at-1]), 1, nil
	}
	if r.at == len(r.text) {
		return 0, 0, io.EOF
	}
	c, size := utf8.DecodeRune(r.text[r.at:])
	r.at += size
	r.count += size
	return c, size, nil
}
