package secrets

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/scrub/scrub/internal/secrets/credfile"
)

// assignmentRule finds a random value that is given to a name such as "password", in any syntax.
// gitleaks' generic rule misses one that has punctuation, no digit, or a stop word by chance.
var assignmentRule = ruleSpec{
	ID:       "random-password",
	Keywords: []string{"pass", "pw", "secret", "token", "credential", "key", "identified"},
	Tags:     []string{"assigned"},
	valueAt:  assignedValue,
}

const (
	longestName  = 64
	longestValue = 256
	quote        = `\\?["'` + "`]"
	typeOfName   = `(?::[ \t]*[\w&'\[\]<>?. ]{1,20}?|[ \t]+string|\[\d*\])?`
	operator     = `(?:=>|:=|\?=|\|\|=?|\?\?|<-|={1,3}|:-?|\||\bor\b|\bis:?|\b(?i:by)\b)`
	valueField   = `,?\s{1,40}(?:` + quote + `)?(?i:value|default)(?:` + quote + `)?[ \t]*[=:]`
)

var (
	passwordName = lazily(`(?i)passw(?:or)?d|passphrase|(?:pass|pwd|(?:^|[_.-])pw|(?-i:[a-z]Pw)|^identified)\d*$`)
	secretName   = lazily(`(?i)(?:secret|token|credentials?|(?:api|app|access|secret|private|auth|master|account|signing|encryption|license|client)[_.-]?key)` +
		`(?:[_.-]?(?:base|value|prod|production|live|staging|dev|\d+))?$`)
	// otherName matches a name for something about a secret, or for a token that opens nothing.
	otherName = lazily(`(?i)public|publishable|(?:by|com|render|sub)pass$|(?:page|next|sync|continuation|pagination|csrf|xsrf|cancel|idempotency|creation|request|verification|lock)[_.-]?token$` +
		`|(?:hash|sha\d*|md5|digest|sum|salt|file|path|[_.-]id|(?-i:Id|ID)|name|ur[il]|chars|charset|characters|alphabet|regexp?|pattern|label|field|class|\.[a-z]{1,4})$`)

	// These match from the end of a name to its value.
	assigning = lazily(`^(?:` + quote + `)?(?:[\])]|\*\*)?(?:` + valueField + `|` + typeOfName + `[ \t]*` + operator + `)(?:\*\*)?[ \t]*`)
	calling   = lazily(`^(?:` + quote + `,|\(|[ \t]+\(?)[ \t]*`)
	element   = lazily(`^(?: [^<>]{0,64})?>\s*(?:<!\[CDATA\[)?([^\s<]{8,256}?)(?:\]\]>)?\s*</`)

	quoted = lazily(`^(?:\(?\r?\n[ \t]*)?(?:[bruL@]|[\w.:\[\]]{1,24}\()?(?:\\"([^\s"]{8,256}?)\\"|"{1,3}((?:[^\s"\\]|\\\S){8,256})"|'{1,3}([^\s']{8,256})'|` + "`([^\\s`]{8,256})`)")
	// setting matches a line up to a name whose value is all the rest of it.
	setting = lazily(`(?:^|\n|\x00)[-+#/ \t]*(?:export |set |ENV |ARG )?$`)
	// expression matches code: a name, and then a member, an index or a call.
	expression = lazily(`^[&*!(\[{]*[A-Za-z_$][\w$]*(?:[.(\[]|->|::)[\w$.,:;()\[\]{}<>+*/&|!='"-]*$`)
)

func inName(b byte) bool { return isAlnum(b) || b == '_' || b == '-' || b == '.' }

// assignedValue returns where the random value lies that is given to the name around an offset.
func assignedValue(text []byte, at int) (value span, ok bool) {
	name := span{at, at + leading(text[at:min(len(text), at+longestName)], inName)}
	for name.start > max(0, at-longestName) && inName(text[name.start-1]) {
		name.start--
	}
	word := text[name.start:name.end]
	if name.end == len(text) || strings.IndexByte(" \t\r\n\"'`\\=:([]|?<>*)", text[name.end]) < 0 || bytes.EqualFold(word, []byte("key")) {
		return span{}, false
	}
	value = valueAfter(text, name)
	ok = randomPassword(string(text[value.start:value.end])) && !otherName().Match(word) && (passwordName().Match(word) || secretName().Match(word))
	return value, ok
}

// valueAfter returns an empty span if a name is given nothing.
func valueAfter(text []byte, name span) span {
	rest := text[name.end:min(len(text), name.end+2*longestValue)]
	if !hasLongWord(rest) {
		return span{}
	}
	if name.start > 0 && text[name.start-1] == '<' && bytes.Contains(rest, []byte("</")) {
		if value := firstGroup(element(), text, name.end); value != (span{}) {
			return value
		}
	}
	joint, assigned := assigning().Find(rest), true
	if joint == nil {
		joint, assigned = calling().Find(rest), false
	}
	word := text[name.start:name.end]
	if joint == nil || bytes.HasPrefix(joint, []byte("(")) && bytes.HasSuffix(bytes.ToLower(word), []byte("pass")) { // a compiler's
		return span{}
	}
	start := name.end + len(joint)
	if value := firstGroup(quoted(), text, start); value != (span{}) {
		if bytes.Contains(bytes.ToLower(text[start:value.start]), []byte("hex")) { // it is decoded, and so a cipher's bytes
			return span{}
		}
		return value
	}
	option := len(bytes.TrimSpace(joint)) == 0 && (bytes.HasPrefix(word, []byte("--")) || bytes.HasSuffix(text[:name.start], []byte("ENV ")))
	if !assigned && !option || bytes.EqualFold(word, []byte("identified")) {
		return span{}
	}
	return bareValue(text, name, start)
}

// hasLongWord spares the regexes most names: it reports whether a text's first two lines have a word that may be a random one.
func hasLongWord(text []byte) bool {
	const shortest, near = 8, 128
	run, lines := 0, 0
	for _, b := range text[:min(len(text), near)] {
		run++
		if b <= ' ' {
			run = 0
		}
		if b == '\n' {
			lines++
		}
		if run >= shortest || lines == 2 {
			break
		}
	}
	return run >= shortest
}

func firstGroup(re *regexp.Regexp, text []byte, at int) span {
	groups := re.FindSubmatchIndex(text[at:min(len(text), at+2*longestValue)])
	for i := 2; i < len(groups); i += 2 {
		if groups[i] >= 0 {
			return span{at + groups[i], at + groups[i+1]}
		}
	}
	return span{}
}

// bareValue finds the end of a value without quotes. Punctuation ends it, as in a query or a
// connection string, unless the line holds nothing but this setting.
func bareValue(text []byte, name span, start int) span {
	const shortest = 10
	rest := text[start:min(len(text), start+longestValue+1)]
	word := rest[:leading(rest, func(b byte) bool { return ' ' < b && b <= '~' })]
	if len(word) < shortest || credfile.IsCiphertext(string(word)) {
		return span{}
	}
	after := bytes.TrimLeft(rest[len(word):], " \t")
	endsLine := len(word) <= longestValue && (len(after) == 0 || after[0] < ' ' || after[0] == '#')
	part := leading(word, func(b byte) bool { return strings.IndexByte("&;,\"'`\\<>()[]{}|", b) < 0 })
	opens := part < len(word) && strings.IndexByte("([{<", word[part]) >= 0
	switch {
	case expression().Match(word[:part]) && strings.Count(string(word[:part]), ".") > 1:
	case endsLine && part < len(word)-1 && !expression().Match(word) && !bytes.ContainsAny(word[:1], "\"'`([{") &&
		setting().Match(text[max(0, name.start-longestName):name.start]):
		return span{start, start + len(word)}
	case part >= shortest && part <= longestValue && !opens:
		return span{start, start + len(bytes.TrimRight(word[:part], "."))}
	}
	return span{}
}

// assignments returns the matches of a rule that has valueAt in place of a regex.
func (r *rule) assignments(text []byte, found *sightings, changes layer) (matches []match) {
	for _, keyword := range r.literals() {
		for at := range found.each(keyword) {
			if changes != nil && !changes.touches(span{at, at + longestName + longestValue}) {
				continue
			}
			if value, ok := r.valueAt(text, at); ok {
				matches = append(matches, match{span: value, rule: r, secret: string(text[value.start:value.end]), random: true})
			}
		}
	}
	return matches
}
