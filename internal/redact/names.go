// Package redact hides secrets in whatever is shown or stored: names, messages,
// the content of files and the arguments of commands.
package redact

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/mask"
	"github.com/scrub/scrub/internal/secrets"
)

// shortestToken is the least word that is worth a scan. Setting up the rules
// takes longer than a small audit, and most names have no such word.
const shortestToken = 16

// ShortestGiven is the least length of a value that can be Distinctive.
const ShortestGiven = 6

var wordOrNumber = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:[[:xdigit:].]*|[A-Z]?[a-z]*|[A-Z]*)$`) })

// Distinctive reports whether a value that was given as a secret can be told from one that is met by chance.
func Distinctive(value string) bool {
	const whateverItIs = 8
	bare := strings.TrimSpace(value)
	return len(bare) >= whateverItIs || len(bare) >= ShortestGiven && !wordOrNumber().MatchString(bare)
}

// given belongs to the process, since every output of it must lack these values.
var given struct {
	sync.RWMutex
	values     []string
	concealers []concealer
}

type concealer struct {
	id   string
	mask func(string) string
}

// Conceal has Names hide a Distinctive value from now on.
func Conceal(value string) {
	given.Lock()
	defer given.Unlock()
	if Distinctive(value) && !slices.Contains(given.values, value) {
		given.values = append(given.values, value)
	}
}

// ConcealBy is Conceal for values that this process can only recognise. It replaces the function
// with the same id. Only the latest are kept, since a program may handle any number of tasks.
func ConcealBy(id string, mask func(string) string) {
	const most = 64
	given.Lock()
	defer given.Unlock()
	others := slices.DeleteFunc(slices.Clone(given.concealers), func(m concealer) bool { return m.id == id })
	others = append(others, concealer{id, mask})
	given.concealers = others[max(0, len(others)-most):]
}

// Names masks the tokens, by the built-in rules, in each of the paths or
// messages in place. Hardly any holds a secret, so they are scanned together.
func Names(texts ...*string) {
	given.RLock()
	values, concealers := given.values, given.concealers
	given.RUnlock()
	var suspects []*string
	for _, text := range texts {
		for _, m := range concealers {
			*text = m.mask(*text)
		}
		for _, value := range values {
			*text = strings.ReplaceAll(*text, value, redacted)
		}
		if hasLongWord(*text) {
			suspects = append(suspects, text)
		}
	}
	s := secrets.Builtin()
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

// Name is Names for one text.
func Name(text string) string {
	Names(&text)
	return text
}

func hasLongWord(text string) bool {
	length := 0
	for i := range len(text) {
		length++
		if text[i] == '/' || text[i] == ' ' {
			length = 0
		} else if length == shortestToken {
			return true
		}
	}
	return false
}

// Line makes one line fit to print, though it may quote a name that a task chose.
func Line(text string) string { return escape.Text(Name(text)) }

var urlLogin = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*@`) })

// Label makes text fit for a record, which is JSON and holds no secret. A label
// compares equal after a trip through it, and different labels stay different,
// except that a URL's login is no part of one.
func Label(text string) string {
	if !utf8.ValidString(text) {
		text = strconv.Quote(text)
	}
	text = urlLogin().ReplaceAllString(text, "://")
	if masked := Name(text); masked != text {
		return fmt.Sprintf("%s#%.8x", masked, sha256.Sum256([]byte(text)))
	}
	return text
}

func init() { mask.Names = Names }
