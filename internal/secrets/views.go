package secrets

import "bytes"

// viewer is given another reading of a part of a text, and a map from that
// reading's offsets to the text's.
type viewer func(text []byte, place func(span) span)

// minWide is the fewest characters of UTF-16 or UTF-32 that are worth reading.
const minWide = 12

// wideText shows each run of UTF-16 or UTF-32, of either byte order, wherever
// it lies: a byte order mark is optional, and binaries embed such text.
func wideText(text []byte, view viewer) {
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
			view(append(narrow, text[end]), place)
		}
		if !more || end+1 < len(text) {
			view(narrow, place)
		}
		at = end - 1
	}
}

// wrappedBase64 shows each block of base64 that is wrapped as base64(1) and
// PEM do it. Decoded line by line, a token in it would be cut in two.
func wrappedBase64(text []byte, view viewer) {
	var joined []byte
	var block span
	lines, at := 0, 0
	flush := func() {
		if lines > 1 {
			view(joined, func(span) span { return block })
		}
		joined, lines = nil, 0
	}
	for line := range bytes.Lines(text) {
		if at += len(line); lines == 0 && len(line) < 64 {
			continue
		}
		word := bytes.TrimSpace(line)
		letters := leading(word, isBase64)
		full := letters == len(word) && (letters == 64 || letters == 76)
		switch {
		case lines == 0 && full && startsAsBase64Text(word):
			block.start = at - len(line)
		case lines == 0:
			continue
		case letters == 0 || len(word)%4 != 0 || letters != len(bytes.TrimRight(word, "=")):
			flush()
			continue
		}
		joined, lines, block.end = append(joined, word...), lines+1, at-len(line)+len(bytes.TrimRight(line, "\r\n"))
		if !full {
			flush()
		}
	}
	flush()
}
