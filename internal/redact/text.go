package redact

import (
	"bytes"
	"regexp"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/rules"
)

// Mark stands where a secret was.
const Mark = "[redacted]"

const redacted = Mark

// Masker hides secrets in what an operator is shown. The scan knows tokens by
// their shape, and a password has none, so it also goes by where a value stands.
type Masker struct {
	scanner *secrets.Scanner
	values  bool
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

// New returns a Masker that knows the policy's extra rules. With values, it shows
// a text's keys and nothing else, as suits a store of credentials.
func New(scan rules.Scan, values bool) (Masker, error) {
	scanner, err := secrets.New(secrets.Config{RulesFile: scan.Rules})
	return Masker{scanner, values}, err
}

// For returns a Masker that shows keys alone if the file has the format of a credential file.
func (k Masker) For(name string, data []byte) Masker {
	k.values = k.values || secrets.IsCredentialFile(name, data)
	return k
}

// Path masks the tokens in a path.
func (k Masker) Path(path string) string { return k.scanner.MaskPath(path) }

// HidesValues reports whether Text shows keys alone.
func (k Masker) HidesValues() bool { return k.values }

// Text masks the secrets in a file's content.
func (k Masker) Text(data []byte) []byte {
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

// Arguments masks each of a command's arguments, as the value of the option
// before it.
func (k Masker) Arguments(args []string) []string {
	shown, option := make([]string, len(args)), ""
	for i, arg := range args {
		shown[i] = string(k.Text([]byte(arg)))
		if shown[i] == arg && option != "" && string(k.Text([]byte(option+arg))) != option+arg {
			shown[i] = redacted
		}
		option = ""
		if strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") {
			option = arg + "="
		}
	}
	return shown
}

// OptionNames keeps of a command's arguments the names of options, since any value may be a secret.
func OptionNames(args []string) []string {
	var shown []string
	for _, arg := range args {
		name, _, _ := strings.Cut(arg, "=")
		switch {
		case strings.HasPrefix(name, "--") && len(name) <= 24 && strings.Trim(name, "-abcdefghijklmnopqrstuvwxyz") == "":
		case len(name) >= 2 && name[0] == '-' && name[1] < 0x80:
			name = name[:2]
		default:
			name = ""
		}
		if name != arg {
			name += "…"
		}
		shown = append(shown, name)
	}
	return shown
}
