package secrets

import (
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

const (
	unbounded    = 1 << 20 // a width
	maxLead      = 2048    // bytes that may precede a pivot
	maxLiterals  = 24
	enoughLetter = 8 // a longer literal is hardly rarer
)

// split divides a regex into its alternatives, and each of those at the point
// where the rarest literals start. It returns nil if one of them has none.
func split(re *syntax.Regexp) []pivot {
	parts := flatten(re)
	if len(parts) == 1 && parts[0].Op == syntax.OpAlternate {
		var all []pivot
		for _, branch := range parts[0].Sub {
			pivots := split(branch)
			if pivots == nil {
				return nil
			}
			all = append(all, pivots...)
		}
		return all
	}
	var best pivot
	bestLength := 0
	for i, lead := 0, 0; i < len(parts) && lead <= maxLead && bestLength < 3; i, lead = i+1, lead+width(parts[i]) {
		rest := &syntax.Regexp{Op: syntax.OpConcat, Sub: parts[i:]}
		literals, _ := prefixes(rest)
		length := enoughLetter
		for _, literal := range literals {
			length = min(length, len(literal))
		}
		if length > bestLength && !contains(rest, syntax.OpBeginText) {
			best, bestLength = pivot{lead: lead, prefixes: shortest(literals), tree: rest}, length
		}
	}
	if bestLength == 0 {
		return nil
	}
	return []pivot{best}
}

// flatten lists what a regex concatenates, through any groups.
func flatten(re *syntax.Regexp) []*syntax.Regexp {
	if re.Op != syntax.OpConcat && re.Op != syntax.OpCapture {
		return []*syntax.Regexp{re}
	}
	var parts []*syntax.Regexp
	for _, sub := range re.Sub {
		parts = append(parts, flatten(sub)...)
	}
	return parts
}

func contains(re *syntax.Regexp, op syntax.Op) bool {
	return re.Op == op || slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return contains(sub, op) })
}

// width bounds the bytes in a match.
func width(re *syntax.Regexp) (n int) {
	switch re.Op {
	case syntax.OpLiteral:
		return utf8.UTFMax * len(re.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return utf8.UTFMax
	case syntax.OpStar, syntax.OpPlus:
		return unbounded
	case syntax.OpRepeat:
		if re.Max < 0 {
			return unbounded
		}
		return min(unbounded, re.Max*width(re.Sub[0]))
	}
	for _, sub := range re.Sub {
		if re.Op == syntax.OpAlternate {
			n = max(n, width(sub))
		} else {
			n = min(unbounded, n+width(sub))
		}
	}
	return n
}

// prefixes returns folded texts such that every match starts with one of
// them. They are exact if every match is one of them.
func prefixes(re *syntax.Regexp) (texts []string, exact bool) {
	anything := []string{""}
	switch re.Op {
	case syntax.OpEmptyMatch, syntax.OpBeginLine, syntax.OpEndLine, syntax.OpBeginText, syntax.OpEndText, syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		return anything, true
	case syntax.OpLiteral:
		text := fold(nil, []byte(string(re.Rune))).text
		if end := slices.IndexFunc(text, func(b byte) bool { return b >= utf8.RuneSelf }); end >= 0 {
			return []string{string(text[:end])}, false
		}
		return []string{string(text)}, true
	case syntax.OpCharClass:
		texts = members(re.Rune)
		if len(texts) > 0 {
			return texts, true
		}
	case syntax.OpCapture:
		return prefixes(re.Sub[0])
	case syntax.OpQuest:
		texts, exact = prefixes(re.Sub[0])
		return append(texts, ""), exact
	case syntax.OpPlus, syntax.OpRepeat:
		if re.Op == syntax.OpPlus || re.Min > 0 {
			texts, _ = prefixes(re.Sub[0])
			return texts, false
		}
	case syntax.OpAlternate:
		exact = true
		for _, sub := range re.Sub {
			more, moreExact := prefixes(sub)
			texts, exact = append(texts, more...), exact && moreExact
		}
		return slices.Compact(slices.Sorted(slices.Values(texts))), exact
	case syntax.OpConcat:
		return product(re.Sub)
	}
	return anything, false
}

func product(parts []*syntax.Regexp) ([]string, bool) {
	texts := []string{""}
	for _, part := range parts {
		tails, exact := prefixes(part)
		short := slices.ContainsFunc(texts, func(text string) bool { return len(text) < 3 })
		if len(tails) > 1 && (!short || len(texts) > 1 && len(texts)*len(tails) > maxLiterals) {
			return texts, false
		}
		var longer []string
		for _, text := range texts {
			for _, tail := range tails {
				longer = append(longer, text+tail)
			}
		}
		texts = longer
		if !exact {
			return texts, false
		}
	}
	return texts, true
}

// members lists the folded members of a class, if they are few and ASCII.
func members(ranges []rune) (texts []string) {
	for i := 0; i < len(ranges); i += 2 {
		for r := ranges[i]; r <= ranges[i+1]; r++ {
			text := string(fold(nil, []byte(string(r))).text)
			if !slices.Contains(texts, text) {
				texts = append(texts, text)
			}
			if len(text) != 1 || len(texts) > 4 {
				return nil
			}
		}
	}
	return texts
}

// shortest drops each text that starts with another.
func shortest(texts []string) (kept [][]byte) {
	last := ""
	for _, text := range slices.Sorted(slices.Values(texts)) {
		if last == "" || len(text) < len(last) || text[:len(last)] != last {
			kept, last = append(kept, []byte(text)), text
		}
	}
	return kept
}
