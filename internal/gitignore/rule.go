package gitignore

import (
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// rule is one line of an ignore file. go-git's matcher is not used, since it differs from git on
// common lines: `!*/`, `dir/**` before a negation, and `[!a]`.
type rule struct {
	glob                         string // in doublestar's terms, and widened
	suffix                       string // all that it matches ends so, which rules most paths out cheaply
	negated, onlyFolders, ofPath bool   // without ofPath it is of the last name
}

// parse follows gitignore(5), and returns the rules in the file's order.
func parse(text string) (rules []rule) {
	for line := range strings.Lines(widen(strings.TrimPrefix(text, "\ufeff"))) {
		line = trimSpaces(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		if line == "" || line[0] == '#' {
			continue
		}
		var r rule
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.onlyFolders = strings.CutSuffix(line, "/")
		r.ofPath = strings.Contains(line, "/")
		r.glob = translate(strings.TrimPrefix(line, "/"))
		r.suffix = r.glob[strings.LastIndexAny(r.glob, `*?]\/`)+1:]
		if doublestar.ValidatePattern(r.glob) { // to git, any other matches nothing
			rules = append(rules, r)
		}
	}
	return rules
}

// matches takes a widened path, from the folder of the rule's file, and its last name.
func (r *rule) matches(path, name string, folder bool) bool {
	if r.onlyFolders && !folder || !strings.HasSuffix(name, r.suffix) {
		return false
	}
	if r.ofPath {
		return doublestar.MatchUnvalidated(r.glob, path)
	}
	return doublestar.MatchUnvalidated(r.glob, name)
}

// widen makes a character of each byte, since git matches bytes.
func widen(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return text
	}
	wide := make([]rune, len(text))
	for i := range wide {
		wide[i] = rune(text[i])
	}
	return string(wide)
}

// trimSpaces spares one that a backslash protects.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	return line[:min(len(line), len(trimmed)+backslashes%2)]
}

var classes = strings.NewReplacer(
	"[:alnum:]", "0-9A-Za-z", "[:alpha:]", "A-Za-z", "[:blank:]", " \t", "[:cntrl:]", "\x01-\x1f\x7f", "[:digit:]", "0-9", "[:graph:]", `\!-.0-~`,
	"[:lower:]", "a-z", "[:print:]", " -.0-~", "[:punct:]", "\\!-.:-@\\[-`\\{-~", "[:space:]", " \t\n\r", "[:upper:]", "A-Z", "[:xdigit:]", "0-9A-Fa-f",
	"[]", `[\]`, "[!]", `[!\]`, "[^]", `[^\]`,
	`\\`, `\\`, `\[`, `\[`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`,
)

// translate turns a glob of git's into one of doublestar's, which has braces but no named classes,
// and to which a last "/**" matches the folder itself.
func translate(glob string) string {
	names := strings.Split(classes.Replace(glob), "/")
	for i, name := range names {
		if len(name) > 1 && strings.Trim(name, "*") == "" {
			names[i] = "**"
			continue
		}
		for strings.Contains(names[i], "***") {
			names[i] = strings.ReplaceAll(names[i], "***", "**")
		}
	}
	if names[len(names)-1] == "**" {
		names = append(names, "*")
	}
	return strings.Join(names, "/")
}
