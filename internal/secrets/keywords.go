package secrets

import (
	"bytes"
	"iter"
	"slices"
	"unicode/utf8"
)

// keywords is an Aho-Corasick automaton that finds all rules' keywords in one
// pass. The library that gitleaks uses allocates for every occurrence, and
// takes longer to set up than a whole --verify.
type keywords struct {
	words   []keyword
	always  []int // rules that need no keyword
	longest int

	class   [256]uint8 // 0 for a byte in no keyword
	classes int
	next    []uint32 // by row+class: the next row, with endsWord set if a keyword ends there
	ends    [][]int  // by state: the words that end there
}

type keyword struct {
	text  []byte // folded
	rules []int
}

const endsWord = 1 << 31

// newKeywords indexes each rule's words. The empty word is in every text.
func newKeywords(byRule [][]string) *keywords {
	k := &keywords{classes: 1, ends: [][]int{nil}}
	index, size := map[string]int{}, 1
	for rule, list := range byRule {
		for _, word := range list {
			text := fold(nil, []byte(word)).text
			// Only ASCII is folded, so a rule with another keyword is always tried.
			if len(text) == 0 || slices.Max(text) >= utf8.RuneSelf {
				k.always = append(k.always, rule)
				continue
			}
			i, known := index[string(text)]
			if !known {
				i, index[string(text)] = len(k.words), len(k.words)
				k.words, size, k.longest = append(k.words, keyword{text: text}), size+len(text), max(k.longest, len(text))
			}
			k.words[i].rules = append(k.words[i].rules, rule)
			for _, b := range text {
				if k.class[b] == 0 {
					k.class[b] = uint8(k.classes)
					k.classes++
				}
			}
		}
	}
	k.next = make([]uint32, size*k.classes)
	for i := range k.words {
		k.insert(i)
	}
	k.link()
	return k
}

func (k *keywords) insert(word int) {
	state := 0
	for _, b := range k.words[word].text {
		edge := &k.next[state*k.classes+int(k.class[b])]
		if *edge == 0 {
			*edge = uint32(len(k.ends))
			k.ends = append(k.ends, nil)
		}
		state = int(*edge)
	}
	k.ends[state] = append(k.ends[state], word)
}

// link turns the trie into an automaton, breadth first, and states into rows.
func (k *keywords) link() {
	fallback := make([]int, len(k.ends))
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
				k.ends[*edge] = append(k.ends[*edge], k.ends[shorter]...)
			}
			queue = append(queue, int(*edge))
		}
	}
	k.next = k.next[:len(k.ends)*k.classes]
	for i, state := range k.next {
		k.next[i] = state * uint32(k.classes)
		if state != 0 && len(k.ends[state]) > 0 {
			k.next[i] |= endsWord
		}
	}
}

// sightings is a folded text and where its keywords are. It can be used again.
type sightings struct {
	folded
	starts [][]int // by word, in no order
	seen   []int   // the words that have starts
}

// find fills s from a text, and returns in order the rules with a keyword in it.
func (k *keywords) find(s *sightings, text []byte) []int {
	for _, word := range s.seen {
		s.starts[word] = s.starts[word][:0]
	}
	if more := len(k.words) - len(s.starts); more > 0 {
		s.starts = append(s.starts, make([][]int, more)...)
	}
	s.folded, s.seen = fold(s.text, text), s.seen[:0]
	k.run(s)
	rules := slices.Clone(k.always)
	for _, word := range s.seen {
		rules = append(rules, k.words[word].rules...)
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

// run follows four overlapping quarters of the text at once, because each step
// of one has to wait for the step before it.
func (k *keywords) run(s *sightings) {
	text, next, class := s.text, k.next, &k.class
	quarter := (len(text) - k.longest) / 4
	steps := len(text) - 3*quarter
	if quarter < k.longest {
		var row uint32
		for i, b := range text {
			row = k.note(s, next[row+uint32(class[b])], i)
		}
		return
	}
	var a, b, c, d uint32
	textB, textC, textD := text[quarter:][:steps], text[2*quarter:][:steps], text[3*quarter:][:steps]
	for i, first := range text[:steps] {
		a, b = next[a+uint32(class[first])], next[b+uint32(class[textB[i]])]
		c, d = next[c+uint32(class[textC[i]])], next[d+uint32(class[textD[i]])]
		if a|b|c|d >= endsWord {
			a, b, c, d = k.note(s, a, i), k.note(s, b, quarter+i), k.note(s, c, 2*quarter+i), k.note(s, d, 3*quarter+i)
		}
	}
}

// note records the words that a step has ended at an offset, and returns its row.
func (k *keywords) note(s *sightings, step uint32, at int) uint32 {
	if step >= endsWord {
		k.record(s, step, at)
	}
	return step &^ endsWord
}

func (k *keywords) record(s *sightings, step uint32, at int) {
	for _, word := range k.ends[(step-endsWord)/uint32(k.classes)] {
		if len(s.starts[word]) == 0 {
			s.seen = append(s.seen, word)
		}
		s.starts[word] = append(s.starts[word], at+1-len(k.words[word].text))
	}
}

// literal is folded text to look for, and the longest keyword in it, if any.
type literal struct {
	text         []byte
	word, offset int // word is -1 if there is none
}

func (k *keywords) literal(text []byte) literal {
	l := literal{text: text, word: -1}
	for i, word := range k.words {
		if at := bytes.Index(text, word.text); at >= 0 && (l.word < 0 || len(word.text) > len(k.words[l.word].text)) {
			l.word, l.offset = i, at
		}
	}
	return l
}

// each yields the offsets of a literal in the text before it was folded, in
// no order and perhaps twice.
func (s *sightings) each(l literal) iter.Seq[int] {
	return func(yield func(int) bool) {
		if l.word >= 0 {
			for _, at := range s.starts[l.word] {
				at -= l.offset
				if at >= 0 && bytes.HasPrefix(s.text[at:], l.text) && !yield(s.original(at)) {
					return
				}
			}
			return
		}
		for from := 0; ; from++ {
			i := bytes.Index(s.text[from:], l.text)
			from += i
			if i < 0 || !yield(s.original(from)) {
				return
			}
		}
	}
}
