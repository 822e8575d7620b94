package secrets

import (
	"bytes"
	"slices"
	"strings"
	"sync"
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

// ShortestGiven is the least length of a value that counts as a secret only
// because it was given as one. A shorter one would be met by chance.
const ShortestGiven = 8

// given belongs to the process, since every output of it must lack these values.
var given struct {
	sync.RWMutex
	values []string
}

// Conceal has MaskNames hide a value from now on, whatever it looks like.
func Conceal(value string) {
	given.Lock()
	defer given.Unlock()
	if len(value) >= ShortestGiven {
		given.values = append(given.values, value)
	}
}

// MaskNames applies MaskPath, with the built-in rules, to each of the paths or
// messages in place. Hardly any holds a secret, so they are scanned together.
func MaskNames(texts ...*string) {
	given.RLock()
	values := given.values
	given.RUnlock()
	var suspects []*string
	for _, text := range texts {
		for _, value := range values {
			*text = strings.ReplaceAll(*text, value, "[redacted]")
		}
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
