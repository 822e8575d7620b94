package secrets

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sort"
)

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
	if lowerASCII(f.text, text) || !hasLookalike(text) {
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

func hasLookalike(text []byte) bool {
	for _, l := range lookalikes {
		if bytes.Contains(text, []byte(l.encoded)) {
			return true
		}
	}
	return false
}

// lowerASCII copies src in lower case, eight bytes at a time, and reports
// whether all of it is ASCII.
func lowerASCII(dst, src []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	var all uint64
	for ; len(src) >= 8 && len(dst) >= 8; dst, src = dst[8:], src[8:] {
		word := binary.LittleEndian.Uint64(src)
		low := word &^ highs
		upper := (low + (0x80-'A')*ones) &^ (low + (0x7f-'Z')*ones) &^ word & highs
		binary.LittleEndian.PutUint64(dst, word|upper>>2)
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
