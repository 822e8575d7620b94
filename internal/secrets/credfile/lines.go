package credfile

import (
	"bytes"
	"iter"
	"strings"
)

// lines yields each line that is neither empty nor a comment, trimmed, with its offset.
func lines(text []byte) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		at := 0
		for raw := range bytes.Lines(text) {
			line := bytes.TrimSpace(raw)
			if len(line) > 0 && line[0] != '#' && line[0] != ';' && !yield(at+bytes.Index(raw, line), string(line)) {
				return
			}
			at += len(raw)
		}
	}
}

// dialect is a way to write a key and a value on a line. A library for one of them
// would take another's password for a comment, an escape or the start of a block.
type dialect struct {
	separators string
	quotes     bool // a value may be quoted, and a comment may follow it
	continues  bool // a value may start on the next line
}

var (
	pythonINI  = dialect{separators: "=:", continues: true}
	properties = dialect{separators: "=: \t", continues: true}
	shellLike  = dialect{separators: "=", quotes: true}
	spaced     = dialect{separators: " \t=", quotes: true}
)

// parse makes a child of each [section], and one more for the keys before the first.
func (d dialect) parse(text []byte) (*node, error) {
	b := &builder{}
	section, last, lastIndent := b.add(&b.root, "", "", 0), &node{}, 0
	for at, line := range lines(text) {
		indent := at - bytes.LastIndexByte(text[:at], '\n')
		cut := strings.IndexAny(line, d.separators)
		awaitsValue := last.value == "" && indent > lastIndent || last.value == `\`
		switch {
		case b.full():
			return &b.root, errTooMuch
		case d.continues && last.key != "" && awaitsValue:
			last.value, last.at = line, at
		case line[0] == '[':
			name, _, _ := strings.Cut(line[1:], "]")
			section, last = b.add(&b.root, strings.TrimSpace(name), "", at), &node{}
		case cut > 0:
			rest := strings.TrimLeft(line[cut:], " \t")
			if rest != "" && strings.IndexByte(d.separators, rest[0]) >= 0 {
				rest = strings.TrimLeft(rest[1:], " \t")
			}
			value, skipped := d.unquote(rest)
			key := strings.Trim(strings.TrimPrefix(line[:cut], "export "), " \t\"'")
			last, lastIndent = b.add(section, key, value, at+len(line)-len(rest)+skipped), indent
		}
	}
	return &b.root, nil
}

// unquote returns a value, and how many bytes came before it.
func (d dialect) unquote(text string) (value string, skipped int) {
	if !d.quotes || text == "" {
		return text, 0
	}
	if quote := text[0]; quote == '"' || quote == '\'' {
		for i := 1; i < len(text); i++ {
			switch text[i] {
			case '\\':
				i++
			case quote:
				return text[1:i], 1
			}
		}
	}
	if strings.HasPrefix(text, "# ") {
		return "", 0
	}
	value, _, _ = strings.Cut(text, " #")
	return strings.TrimSpace(value), 0
}

// parsePgpass reads lines of host:port:database:user:password, in which a
// backslash escapes the next character.
func parsePgpass(text []byte) (*node, error) {
	b := &builder{}
	for at, line := range lines(text) {
		var colons []int
		for i := 0; i < len(line) && len(colons) < 4; i++ {
			switch line[i] {
			case '\\':
				i++
			case ':':
				colons = append(colons, i)
			}
		}
		if b.full() {
			return &b.root, errTooMuch
		}
		if len(colons) == 4 {
			entry := b.add(&b.root, "", "", at)
			b.add(entry, "host", pgpassEscapes.Replace(line[:colons[0]]), at)
			b.add(entry, "password", pgpassEscapes.Replace(line[colons[3]+1:]), at+colons[3]+1)
		}
	}
	return &b.root, nil
}

var pgpassEscapes = strings.NewReplacer(`\:`, ":", `\\`, `\`)

// parseNetrc makes a child of each machine. A key's value may be on the next line.
func parseNetrc(text []byte) (*node, error) {
	b := &builder{}
	entry, key := b.add(&b.root, "", "", 0), ""
	for at, line := range lines(text) {
		for rest := line; rest != "" && (key != "" || rest[0] != '#'); {
			if b.full() {
				return &b.root, errTooMuch
			}
			word, skipped := rest, 0
			if rest[0] == '"' && strings.Contains(rest[1:], `"`) {
				word, skipped = shellLike.unquote(rest)
			} else if end := strings.IndexAny(rest, " \t"); end >= 0 {
				word = rest[:end]
			}
			switch {
			case key != "":
				b.add(entry, key, word, at+len(line)-len(rest)+skipped)
				key = ""
			case word == "machine":
				entry, key = b.add(&b.root, "", "", at), "host"
			case word == "default":
				entry = b.add(&b.root, "", "", at)
			case word == "login", word == "account", word == "password":
				key = word
			}
			rest = strings.TrimLeft(rest[len(word)+2*skipped:], " \t")
		}
	}
	return &b.root, nil
}

// eachLineAs reads a file whose every line is a value of one key.
func eachLineAs(key string) func([]byte) (*node, error) {
	return func(text []byte) (*node, error) {
		b := &builder{}
		for at, line := range lines(text) {
			if b.full() {
				return &b.root, errTooMuch
			}
			b.add(b.add(&b.root, "", "", at), key, line, at)
		}
		return &b.root, nil
	}
}
