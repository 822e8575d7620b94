package secrets

import (
	"bytes"
	"slices"
	"sort"
	"strings"
)

// keywords is an Aho-Corasick automaton that says which rules have a keyword
// in a text. The library that gitleaks uses allocates for every occurrence,
// and takes longer to set up than a whole --verify.
type keywords struct {
	class   [256]uint8 // 0 for a byte in no keyword
	classes int
	next    []uint32 // by row+class: the next row, with endsWord set if a keyword ends there
	rules   [][]int  // by state
	count   int
}

const endsWord = 1 << 31

// newKeywords indexes each rule's words. The empty word is in every text.
func newKeywords(words [][]string) *keywords {
	k := &keywords{classes: 1, count: len(words), rules: [][]int{nil}}
	folded, size := make([][][]byte, len(words)), 1
	for rule, list := range words {
		for _, word := range list {
			lower := fold(nil, []byte(word)).text
			if strings.ContainsFunc(string(lower), func(r rune) bool { return r >= 0x80 }) {
				lower = nil // its other cases are not folded, so the rule is always tried
			}
			folded[rule], size = append(folded[rule], lower), size+len(lower)
			for _, b := range lower {
				if k.class[b] == 0 {
					k.class[b] = uint8(k.classes)
					k.classes++
				}
			}
		}
	}
	k.next = make([]uint32, size*k.classes)
	for rule, list := range folded {
		for _, word := range list {
			k.insert(word, rule)
		}
	}
	k.link()
	return k
}

func (k *keywords) insert(word []byte, rule int) {
	state := 0
	for _, b := range word {
		edge := &k.next[state*k.classes+int(k.class[b])]
		if *edge == 0 {
			*edge = uint32(len(k.rules))
			k.rules = append(k.rules, nil)
		}
		state = int(*edge)
	}
	k.rules[state] = append(k.rules[state], rule)
}

// link turns the trie into an automaton, breadth first, and states into rows.
func (k *keywords) link() {
	fallback := make([]int, len(k.rules))
	for queue := []int{0}; len(queue) > 0; queue = queue[1:] {
		state := queue[0]
		for class := range k.classes {
			edge, shorter := &k.next[state*k.classes+class], k.next[fallback[state]*k.classes+class]
			if *edge == 0 {
				*edge = shorter
				continue
			}
			if state != 0 && shorter != 0 {
				fallback[*edge] = int(shorter)
				k.rules[*edge] = append(k.rules[*edge], k.rules[shorter]...)
			}
			queue = append(queue, int(*edge))
		}
	}
	k.next = k.next[:len(k.rules)*k.classes]
	for i, state := range k.next {
		k.next[i] = state * uint32(k.classes)
		if state != 0 && len(k.rules[state]) > 0 {
			k.next[i] |= endsWord
		}
	}
}

// active returns, in order, the rules with a keyword in a folded text.
func (k *keywords) active(text []byte) []int {
	rules := slices.Clone(k.rules[0])
	seen := make([]uint64, len(k.rules)/64+1)
	next, row := k.next, uint32(0)
	for _, b := range text {
		if row = next[row+uint32(k.class[b])]; row >= endsWord {
			row -= endsWord
			if state := row / uint32(k.classes); seen[state/64]&(1<<(state%64)) == 0 {
				seen[state/64] |= 1 << (state % 64)
				rules = append(rules, k.rules[state]...)
			}
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

// folded is a text in ASCII lower case.
type folded struct {
	text    []byte
	shorter []int // for each byte that folding dropped, the offset in text that follows it
}

// lookalikes are the letters beyond ASCII that (?i) or strings.ToLower takes
// for an ASCII letter.
var lookalikes = [...]struct {
	encoded string
	letter  byte
}{{"\u212A", 'k'}, {"\u017F", 's'}, {"\u0130", 'i'}}

// fold lowers text, into buffer if that is large enough.
func fold(buffer, text []byte) folded {
	f := folded{text: slices.Grow(buffer[:0], len(text))[:len(text)]}
	if lowerASCII(f.text, text) {
		return f
	}
	kept := 0
	for i := 0; i < len(f.text); i, kept = i+1, kept+1 {
		b := f.text[i]
		if b == 0xe2 || b&^1 == 0xc4 {
			for _, l := range lookalikes {
				if bytes.HasPrefix(text[i:], []byte(l.encoded)) {
					for range len(l.encoded) - 1 {
						f.shorter = append(f.shorter, kept+1)
					}
					b, i = l.letter, i+len(l.encoded)-1
					break
				}
			}
		}
		f.text[kept] = b
	}
	f.text = f.text[:kept]
	return f
}

// lowerASCII copies src in lower case, eight bytes at a time, and reports
// whether all of it is ASCII.
func lowerASCII(dst, src []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	var all uint64
	for ; len(src) >= 8 && len(dst) >= 8; dst, src = dst[8:], src[8:] {
		word := le.Uint64(src)
		low := word &^ highs
		upper := (low + (0x80-'A')*ones) &^ (low + (0x7f-'Z')*ones) &^ word & highs
		le.PutUint64(dst, word|upper>>2)
		all |= word
	}
	for i, b := range src {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		dst[i] = b
		all |= uint64(b)
	}
	return all&highs == 0
}

// original maps an offset in the folded text back.
func (f folded) original(offset int) int { return offset + sort.SearchInts(f.shorter, offset+1) }
