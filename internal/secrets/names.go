package secrets

import (
	"bytes"
	"slices"
	"strings"
)

// shortestToken is the least word that is worth a scan. Setting up the rules
// takes longer than a small audit, and most names have no such word.
const shortestToken = 16

// MaskPath is Mask for a path. Most rules do not take "/" for the end of a
// token, so it also masks each name alone.
func (s *Scanner) MaskPath(path string) string {
	names := bytes.Split(s.Mask([]byte(path)), []byte("/"))
	for i, name := range names {
		names[i] = s.Mask(name)
	}
	return string(bytes.Join(names, []byte("/")))
}

// MaskNames applies MaskPath, with the built-in rules, to each of the paths or
// messages in place. Hardly any holds a secret, so they are scanned together.
func MaskNames(texts ...*string) {
	var suspects []*string
	for _, text := range texts {
		if hasLongWord(*text) {
			suspects = append(suspects, text)
		}
	}
	s := &Scanner{rules: builtin}
	for batch := range slices.Chunk(suspects, 256) {
		var all []byte
		distinct := make(map[string]bool, len(batch))
		for _, text := range batch {
			if !distinct[*text] {
				distinct[*text] = true
				all = append(all, *text+"\n"+strings.ReplaceAll(*text, "/", "\n")+"\n"...)
			}
		}
		if bytes.Equal(s.Mask(all), all) {
			continue
		}
		for _, text := range batch {
			*text = s.MaskPath(*text)
		}
	}
}

// MaskName is MaskNames for one text.
func MaskName(text string) string {
	MaskNames(&text)
	return text
}

func hasLongWord(text string) bool {
	length := 0
	for i := range len(text) {
		if length++; text[i] == '/' || text[i] == ' ' {
			length = 0
		} else if length == shortestToken {
			return true
		}
	}
	return false
}
