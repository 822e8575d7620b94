package secrets

import (
	"bytes"
	"slices"
)

// decodingFunc is given a decoding of a part of a text, and a map from that
// decoding's offsets to the text's.
type decodingFunc func(text []byte, place func(span) span)

// minWide is the fewest characters of UTF-16 or UTF-32 that are worth reading.
const minWide = 12

// wideText decodes each run of UTF-16 or UTF-32, of either byte order, wherever
// it lies: a byte order mark is optional, and binaries embed such text.
func wideText(text []byte, each decodingFunc) {
	first := bytes.IndexByte(text, 0)
	if first < 0 {
		return
	}
	for at := max(0, first-1); at+2*minWide <= len(text); at++ {
		if text[at+1] != 0 || !isPrintable(text[at]) {
			continue
		}
		start, stride := at, 2
		if text[at+2] == 0 {
			stride = 4
		}
		end := start
		for end+stride <= len(text) && isPrintable(text[end]) && text[end+1]|text[end+stride/2]|text[end+stride-1] == 0 {
			end += stride
		}
		if end-start < minWide*stride {
			continue
		}
		narrow := make([]byte, 0, (end-start)/stride+1)
		for i := start; i < end; i += stride {
			narrow = append(narrow, text[i])
		}
		place := func(s span) span { return span{start + s.start*stride, min(len(text), start+s.end*stride)} }
		// In big-endian text the zeros come first, so one more character may belong.
		more := end < len(text) && isPrintable(text[end])
		if more {
			each(append(narrow, text[end]), place)
		}
		if !more || end+1 < len(text) {
			each(narrow, place)
		}
		at = end - 1
	}
}

// wrappedBase64 decodes each block of base64 that is wrapped as base64(1) and
// PEM do it. Decoded line by line, a token in it would be cut in two.
func wrappedBase64(text []byte, each decodingFunc) {
	done := 0
	for first := range base64Runs(text, 64) {
		width := first.end - first.start
		if first.start < done || width != 64 && width != 76 || !startsAsBase64Text(text[first.start:first.end]) {
			continue
		}
		joined, block := slices.Clone(text[first.start:first.end]), first
		for full := true; full; {
			gap := leading(text[block.end:], func(b byte) bool { return b == '\n' || b == '\r' || b == ' ' || b == '\t' })
			line := text[block.end+gap:]
			letters := leading(line, isBase64)
			line = line[:letters+leading(line[letters:], func(b byte) bool { return b == '=' })]
			if bytes.Count(text[block.end:block.end+gap], []byte{'\n'}) != 1 || letters == 0 || len(line) > width || len(line)%4 != 0 {
				break
			}
			// A word that follows an unpadded block is not more of it.
			if letters < width && fromBase64(string(line)) == nil {
				break
			}
			joined, block.end, full = append(joined, line...), block.end+gap+len(line), letters == width
		}
		done = block.end
		if block != first {
			each(joined, func(span) span { return block })
		}
	}
}
