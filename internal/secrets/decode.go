package secrets

import (
	"bytes"
	"iter"

	"github.com/zricethezav/gitleaks/v8/detect/codec"
)

// The shortest words that gitleaks decodes.
const (
	minBase64 = 16
	minHex    = 32
)

// sextets holds one more than each byte's value in either base64 alphabet, or 0.
var sextets = func() (table [256]byte) {
	for i, b := range []byte("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/") {
		table[b] = byte(i) + 1
	}
	table['-'], table['_'] = table['+'], table['/']
	return table
}()

func isBase64(b byte) bool    { return sextets[b] != 0 }
func isHex(b byte) bool       { return '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'f' }
func isPrintable(b byte) bool { return '\t' <= b && b <= '~' }

// leading counts the bytes at the start of text that pass the test.
func leading(text []byte, test func(byte) bool) int {
	for i, b := range text {
		if !test(b) {
			return i
		}
	}
	return len(text)
}

// decode does what one pass of gitleaks' decoder would do to text. That
// decoder is a slow regex, so it is shown only the words that it might change.
func decode(text []byte) ([]byte, layer) {
	var out []byte
	var changes layer
	done := 0
	for _, word := range encodedWords(text) {
		encoded := string(text[word.start:word.end])
		plain, _ := codec.NewDecoder().Decode(encoded, nil)
		if plain == encoded {
			continue
		}
		// The last byte was only context, unless the decoder consumed it.
		if last := len(encoded) - 1; !joins(encoded[last]) && plain[len(plain)-1] == encoded[last] {
			word.end, plain = word.end-1, plain[:len(plain)-1]
		}
		if out == nil {
			out = make([]byte, 0, len(text))
		}
		out = append(out, text[done:word.start]...)
		changes = append(changes, struct{ old, new span }{word, span{len(out), len(out) + len(plain)}})
		out, done = append(out, plain...), word.end
	}
	if changes == nil {
		return text, nil
	}
	return append(out, text[done:]...), changes
}

// joins reports whether a byte can be part of an encoded word.
func joins(b byte) bool { return isBase64(b) || b == '=' || b == '%' || b == '\\' }

// encodedWords returns parts of text that decode alone as they do in place,
// and outside which nothing decodes.
func encodedWords(text []byte) []span {
	var words []span
	// Most long runs are identifiers, paths and hashes, which do not start as encoded text does.
	for run := range base64Runs(text, minBase64) {
		if word := text[run.start:run.end]; startsAsBase64Text(word) || startsAsHexText(word) {
			words = append(words, run)
		}
	}
	for _, mark := range []string{`\u`, `\U`, "U+"} {
		for at := escape(text, 0, mark, 4); at >= 0; at = escape(text, at+1, mark, 4) {
			words = append(words, span{at, at + 6})
		}
	}
	// Percent escapes decode as one word, from the first on a line to the last.
	for at := escape(text, 0, "%", 2); at >= 0; {
		word, line := span{at, at + 3}, text
		if i := bytes.IndexByte(text[at:], '\n'); i >= 0 {
			line = text[:at+i]
		}
		for ; at >= 0; at = escape(line, word.end, "%", 2) {
			word.end = at + 3
		}
		words, at = append(words, word), escape(text, len(line), "%", 2)
	}
	words = merge(words)
	reached := 0
	for i := range words {
		w := &words[i]
		for w.start > reached && joins(text[w.start-1]) {
			w.start--
		}
		if w.end >= reached {
			reached = min(len(text), w.end+leading(text[w.end:], joins)+1)
		}
		w.end = reached
	}
	return merge(words)
}

// escape finds the next mark that is followed by so many hex digits, or -1.
func escape(text []byte, from int, mark string, digits int) int {
	for {
		i := bytes.Index(text[from:], []byte(mark))
		if i < 0 {
			return -1
		}
		from += i + len(mark)
		if from+digits <= len(text) && leading(text[from:from+digits], isHex) == digits {
			return from - len(mark)
		}
	}
}

// base64Runs yields each run of base64's alphabet that has at least that length.
func base64Runs(text []byte, length int) iter.Seq[span] {
	return func(yield func(span) bool) {
		for start := 0; start+length <= len(text); {
			// Looking from the far end skips most of the text.
			i := start + length - 1
			for i >= start && isBase64(text[i]) {
				i--
			}
			if i < start {
				i = start + length + leading(text[start+length:], isBase64)
				if !yield(span{start, i}) {
					return
				}
			}
			start = i + 1
		}
	}
}

func startsAsBase64Text(run []byte) bool {
	for i := 0; i+4 <= min(len(run), 64); i += 4 {
		a, b, c, d := sextets[run[i]]-1, sextets[run[i+1]]-1, sextets[run[i+2]]-1, sextets[run[i+3]]-1
		if !isPrintable(a<<2|b>>4) || !isPrintable(b<<4|c>>2) || !isPrintable(c<<6|d) {
			return false
		}
	}
	return true
}

func startsAsHexText(run []byte) bool {
	if leading(run, isHex) < minHex {
		return false
	}
	for i := 0; i < minHex; i += 2 {
		if run[i] > '7' || run[i] == '0' && run[i+1] < '9' {
			return false
		}
	}
	return true
}
