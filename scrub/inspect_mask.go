package scrub

import (
	"bytes"
	"regexp"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/rules"
)

const redacted = "[redacted]"

// masker hides secrets in what an operator is shown. The scan knows tokens by
// their shape, and a password has none, so it also goes by where a value stands.
type masker struct {
	scanner *secrets.Scanner
	values  bool // the file is a credential store: show its keys and nothing else
}

// maskPatterns are compiled on first use, since most commands never mask.
var maskPatterns = sync.OnceValue(func() (p struct{ named, login, key, frame *regexp.Regexp }) {
	p.named = regexp.MustCompile(`(?i)((?:(?:passw(?:or)?d|passphrase|secret|token|credential|(?:api|access|private)[_-]?key)\w{0,24}|[_.-](?:key|pwd|auth)|(?:\b|_)pass)["']?[ \t]*(?::[ \t]*(?:[|>]-?)?\r?\n[ \t]+|[=:][ \t]*)|--password[ \t]+|bearer[ \t]+)("[^"\n]+"|'[^'\n]+'|\S+)`)
	p.login = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+@`)
	// The value must start with something other than "=", or base64 would pass for a key.
	p.key = regexp.MustCompile(`^[ \t]*(?:machine[ \t]+\S+[ \t]|(?:export[ \t]+)?(?://[\w./:-]+/:)?"?[\w.-]{1,40}"?[ \t]*(?:=|:[ \t])[ \t]*)([^=\s])`)
	p.frame = regexp.MustCompile(`^\s*(?:[\]\[{},\s]*|\[[\w .-]{1,40}\]|-----[A-Z ]+-----|"?[\w./-]{1,40}"?:[ \t]*[\[{]?|machine[ \t]+\S+)\s*$`)
	return p
})

func newMasker(scan rules.Scan, values bool) (masker, error) {
	scanner, err := secrets.New(secrets.Config{RulesFile: scan.Rules})
	return masker{scanner, values}, err
}

func (k masker) path(path string) string { return k.scanner.MaskPath(path) }

func (k masker) text(data []byte) []byte {
	p := maskPatterns()
	data = k.scanner.Mask(data)
	data = p.login.ReplaceAll(data, []byte("${1}"+redacted+"@"))
	data = p.named.ReplaceAll(data, []byte("${1}"+redacted))
	if !k.values {
		return data
	}
	var keys []byte
	for line := range bytes.Lines(data) {
		if p.frame.Match(line) {
			keys = append(keys, line...)
			continue
		}
		if at := p.key.FindSubmatchIndex(line); at != nil {
			keys = append(keys, line[:at[2]]...)
		}
		keys = append(keys, redacted+"\n"...)
	}
	return keys
}

// arguments masks each of a command's arguments, as the value of the option
// before it.
func (k masker) arguments(args []string) []string {
	shown, option := make([]string, len(args)), ""
	for i, arg := range args {
		if shown[i] = string(k.text([]byte(arg))); shown[i] == arg && option != "" && string(k.text([]byte(option+arg))) != option+arg {
			shown[i] = redacted
		}
		if option = ""; strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") {
			option = arg + "="
		}
	}
	return shown
}
