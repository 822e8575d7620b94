package credfile

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// picker collects the secrets in a tree.
type picker struct {
	values []Value
	taken  map[*node]bool
	err    error
}

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	// standIn matches what names a secret that is kept elsewhere, or marks its place.
	// It is narrow, since a password may start with any of the same characters.
	standIn = lazily(`^(?i:bearer |token )?(?:\$\{[\w.:?/ -]+\}|\$\([\w ./-]+\)|\$[A-Z][A-Z_]+[0-9]?|%[A-Z][A-Z0-9_]+%|\$?\{\{[^{}]+\}\}|\{(?:env|file):[^{}]+\}` +
		`|<%[^<>]+%>|<[A-Za-z _-]+>|\*+|x{4,}|X{4,}|true|false|null|(?i:\[?redacted\]?|data\+omitted|(?:your|my)[_ -][a-z_ -]*(?:key|token|password|secret)(?:[_ -]here)?)|op://[\w ./-]+)$`)
	// ciphertext matches the start of what SOPS, eyaml, Jasypt, Spring, Ansible, dotenvx and EJSON write.
	ciphertext = lazily(`^(?:ENC\[\w+,|ENC\([\w+/=]{16}|\{cipher\}[\w+/=]{16}|\$ANSIBLE_VAULT;|encrypted:[\w+/=]{64}|EJ\[1:)`)
	urlLogin   = lazily(`[A-Za-z0-9]://(?:[^\s/:"']{0,128}:([^\s/"']{1,256})|([A-Za-z0-9]{32,256}))@([\w.:\[\]-]{1,256})`)
)

// IsCiphertext reports whether a value is encrypted, so that it can be published.
func IsCiphertext(value string) bool { return ciphertext().MatchString(value) }

func (p *picker) add(n *node, v Value) {
	if len(p.values) >= maxValues {
		p.err = errTooMuch
		return
	}
	if p.taken == nil {
		p.taken = map[*node]bool{}
	}
	p.taken[n] = true
	p.values = append(p.values, v)
}

// done reports whether a node needs no further look.
func (p *picker) done(n *node) bool { return n.value == "" || p.taken[n] || p.err != nil }

// secret takes text, which a node's value is or encodes, unless it stands for something else.
func (p *picker) secret(n *node, text, account string) {
	switch {
	case p.done(n), strings.TrimSpace(text) == "", len(text) < 256 && standIn().MatchString(text):
	case ciphertext().MatchString(text):
		p.harmless(n)
	default:
		p.add(n, Value{Text: text, Start: n.at, End: n.at + len(n.value), Account: cmp.Or(hostIn(account), account, accountOf(n))})
	}
}

func (p *picker) harmless(n *node) {
	if !p.done(n) {
		p.add(n, Value{Text: n.value, Start: n.at, End: n.at + len(n.value), Harmless: true})
	}
}

// logins takes the password of each URL in a value, or a token in the user's place.
func (p *picker) logins(n *node) {
	const longestURL = 4096
	for _, text := range []string{n.key, n.value} {
		if len(text) > longestURL || !strings.Contains(text, "@") {
			continue
		}
		for _, m := range urlLogin().FindAllStringSubmatch(text, -1) {
			if password := m[1] + m[2]; !standIn().MatchString(password) {
				at := n.at + strings.Index(text, m[0]) + len(m[0]) - len(password+"@"+m[3])
				p.add(n, Value{Text: password, Start: at, End: at + len(password), Account: m[3]})
			}
		}
	}
}

// named takes the values whose keys say that they are secret, and the logins in URLs.
func (p *picker) named(root *node, account string, moreKeys ...string) {
	for n := range root.all() {
		if p.taken[n] || p.err != nil {
			continue
		}
		switch key := keyOf(n); {
		case n.value == "":
			p.logins(n)
		case key == "_auth", strings.HasSuffix(key, ":_auth"), key == "npmAuthIdent":
			p.secret(n, n.value, account)
		case key == "auth":
			if login := cmp.Or(fromBase64(n.value), n.value); strings.Contains(strings.TrimSuffix(login, ":"), ":") {
				p.secret(n, n.value, account)
			}
		case strings.EqualFold(key, "authorization"):
			p.secret(n, n.value[strings.LastIndexByte(n.value, ' ')+1:], account)
		case namesSecret(key), slices.Contains(moreKeys, key):
			p.secret(n, n.value, account)
		default:
			p.logins(n)
		}
	}
}

// byKey is the pick of most formats.
func byKey(moreKeys ...string) func(*picker, *node) {
	return func(p *picker, root *node) { p.named(root, "", moreKeys...) }
}

// wording matches a label or a message, in any language.
var wording = lazily(`^[A-Za-z-]*[*.:!?]*$|[^!-~]`)

// withoutWords is for a name that a program's translations have too, as in locales/de/auth.json.
func withoutWords(pick func(*picker, *node)) func(*picker, *node) {
	const longestWord = 24
	return func(p *picker, root *node) {
		pick(p, root)
		p.values = slices.DeleteFunc(p.values, func(v Value) bool {
			return wording().MatchString(v.Text) && (len(v.Text) < longestWord || strings.ContainsFunc(v.Text, func(r rune) bool { return r == ' ' || r > '~' }))
		})
	}
}

// everyValue is the pick of a file that holds nothing but secrets.
func everyValue(p *picker, root *node) {
	for n := range root.all() {
		p.secret(n, n.value, strings.TrimPrefix(n.key, ":"))
	}
}

// keyOf gives a value's key, also where a list holds pairs of a name and a value.
func keyOf(n *node) string {
	if n.key == "value" {
		return cmp.Or(n.parent.get("name").value, n.parent.get("key").value, n.key)
	}
	return n.key
}

// namesSecret goes by a key's last words, so that "password_file" and "token_type" do not count.
func namesSecret(key string) bool {
	words := wordsOf(key)
	if len(words) == 0 || slices.Contains(words, "public") || slices.Contains(words, "publishable") {
		return false
	}
	last, before := words[len(words)-1], ""
	if len(words) > 1 {
		before = words[len(words)-2]
	}
	switch last {
	case "pass", "pwd":
		return before != "proxy" && key != "PWD"
	case "key":
		return slices.Contains([]string{"api", "secret", "private", "access", "account", "signing", "encryption", "master", "license"}, before)
	case "data", "pem", "openssh":
		return before == "key"
	}
	return slices.ContainsFunc([]string{"password", "passwd", "passphrase", "secret", "token", "apikey"}, func(end string) bool { return strings.HasSuffix(last, end) })
}

// wordsOf splits a key's end, in lower case, at whatever is no letter and where a capital follows a small letter.
func wordsOf(key string) []string {
	const longest = 256
	var spaced strings.Builder
	var previous rune
	for _, r := range key[max(0, len(key)-longest):] {
		if !unicode.IsLetter(r) || unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		previous = r
		if unicode.IsLetter(r) {
			spaced.WriteRune(unicode.ToLower(r))
		}
	}
	return strings.Fields(spaced.String())
}

// fromBase64 returns "" for what is not base64.
func fromBase64(text string) string {
	plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "="))
	if err != nil {
		return ""
	}
	return string(plain)
}
