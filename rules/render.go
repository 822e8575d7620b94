package rules

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/scrub/scrub/internal/escape"
)

// explanations are the comments that Render puts above keys and tables.
var explanations = map[string]string{
	"mode":         `"enforce" wipes. "observe" reports what would go, and touches nothing.`,
	"whole_system": `Allows "/" and system folders as roots.`,
	"workspaces":   "Where tasks check out their work.",
	"restore":      "Put back exactly as recorded, whoever owns the residue.",
	"shared":       "Undo what the task user added or could edit, and leave the rest.",
	"guard":        "A change is a finding, but nothing here is ever altered.",
	"exclude":      "Left out of the baseline, so the next scrub removes it.",
	"system_state": "The running system's own folders: never compared, and never put back.",
	"keep":         "What may outlive a scrub. Each entry has a why, and one of: path, process,\nunit, mount, variable, container, gap. Kept paths are scanned for secrets.",
	"cache":        "Dependency caches whose entries stay while they match a trusted lockfile.",
	"warm":         "Folders of which each task gets a private copy, as its repository's last trusted job left them.",
	"saved":        "Bounds on the saved versions of warm folders.",
	"rule":         "Names for your own residue, beside the built-in catalogue.",
	"scan":         "The scan for secrets in what survives.",
	"reuse":        "Bounds on reuse. A breach retires the machine, with exit code 3.",
	"task":         "What happens around every task.",
	"ship":         "Logs to save before the wipe.",
	"revoke":       "How to revoke a task's tokens when it ends.",
	"broker":       "Keys that scrub adds to a task's requests, so that the task has only a dummy.",
	"runner":       "The CI runner whose hooks call scrub.",
	"serve":        "How `scrub serve` starts and stops the runner.",
	"metrics":      "A Prometheus textfile that every scrub rewrites.",
	"containers":   "The daemon whose containers, volumes and images are compared.",
	"confine":      "Limits for `scrub run --confine`.",
}

// Render writes the policy as a commented file, from which Parse gives back the
// same settings. Tables that are not set but often wanted appear commented out.
func (p *Policy) Render() []byte {
	filled := *p
	filled.Version, filled.Mode = cmp.Or(p.Version, formatVersion), cmp.Or(p.Mode, Enforce)

	var out bytes.Buffer
	comment(&out, "What scrub wipes between tasks, and what may stay. \"~\" is the task user's home.\n"+
		"Roots may nest; the innermost decides. After an edit, run `scrub baseline update`.")
	out.WriteByte('\n')
	plain, tables := settings(reflect.ValueOf(filled))
	for _, s := range plain {
		if s.empty() && !slices.Contains([]string{"restore", "shared", "guard"}, s.key) {
			continue
		}
		explain(&out, s.key)
		writePair(&out, s, 0)
	}
	for _, s := range tables {
		var body bytes.Buffer
		if s.empty() {
			writeTable(&body, s.key, reflect.ValueOf(p.sample(s.key)))
		} else {
			writeTable(&body, s.key, s.value)
		}
		if body.Len() == 0 {
			continue
		}
		explain(&out, s.key)
		if s.key == "warm" {
			comment(&out, strings.Join(p.Hints.Caches, "\n"))
		}
		if s.empty() {
			comment(&out, strings.TrimSpace(body.String()))
		} else {
			out.Write(bytes.TrimPrefix(body.Bytes(), []byte("\n")))
		}
	}
	return out.Bytes()
}

// sample returns what to show, commented out, for a table that is not set.
func (p *Policy) sample(key string) any {
	switch key {
	case "keep":
		return []Keep{{Path: "~/agent/logs/**", Why: "the agent's own logs"}}
	case "cache":
		return []Cache{{Kind: "go", Path: "~/go/pkg/mod", Lockfile: "/srv/trusted/go.sum"}}
	case "warm":
		return []Warm{{Path: "~/.cache/go-build"}}
	case "reuse":
		reuse := Reuse{Same: []string{"repository", "team", "trust"}, MaxLifetime: Duration(24 * time.Hour), MaxTasks: 200, OnRetire: p.Hints.OnRetire}
		if len(reuse.OnRetire) == 0 {
			reuse.OnRetire = []string{"systemctl", "stop", "my-runner"}
		}
		return reuse
	}
	return nil
}

// AppendKeep returns a policy's text with one more [[keep]] at its end, and
// every other byte as it was. An entry that is there already is not repeated.
func AppendKeep(text []byte, k Keep) ([]byte, error) {
	before, err := Parse("policy", text)
	if err != nil {
		return nil, err
	}
	if bad := checkKeep("keep", k); bad != nil {
		return nil, policyError("new entry", 0, bad.cause, bad.cure)
	}
	if slices.ContainsFunc(before.Keep, func(old Keep) bool { return bytes.Equal(keepText(old), keepText(k)) }) {
		return text, nil
	}
	return appendEntries(text, "keep", keepText(k))
}

func appendEntries(text []byte, table string, entries []byte) ([]byte, error) {
	if !bytes.HasSuffix(text, []byte("\n")) {
		entries = append([]byte("\n"), entries...)
	}
	if bytes.Contains(text, []byte("\r\n")) {
		entries = bytes.ReplaceAll(entries, []byte("\n"), []byte("\r\n"))
	}
	after := slices.Concat(text, entries)
	if _, err := Parse("policy with the new entry", after); err != nil {
		return nil, policyError("cannot add a [["+table+"]]", 0, err.Error(), "add it by hand; a list written as "+table+" = [...] cannot be appended to")
	}
	return after, nil
}

func keepText(k Keep) []byte {
	var out bytes.Buffer
	writeTable(&out, "keep", reflect.ValueOf([]Keep{k}))
	return out.Bytes()
}

// setting is one key of a table, with its value.
type setting struct {
	key   string
	value reflect.Value
}

func (s setting) empty() bool {
	return s.value.IsZero() || s.value.Kind() == reflect.Slice && s.value.Len() == 0
}

// settings splits a table's keys into plain ones, which TOML wants first, and tables.
func settings(table reflect.Value) (plain, tables []setting) {
	keys, fields := keysOf(table.Type())
	for _, key := range keys {
		s, inner := setting{key, table.FieldByIndex(fields[key].Index)}, fields[key].Type
		if inner.Kind() == reflect.Slice || inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct {
			tables = append(tables, s)
		} else {
			plain = append(plain, s)
		}
	}
	return plain, tables
}

// writeTable writes a table, or a list of them, each after a blank line.
func writeTable(out *bytes.Buffer, name string, value reflect.Value) {
	value = reflect.Indirect(value)
	switch value.Kind() {
	case reflect.Struct:
		fmt.Fprintf(out, "\n[%s]\n", name)
		writeBody(out, name, value)
	case reflect.Slice:
		for _, entry := range value.Seq2() {
			fmt.Fprintf(out, "\n[[%s]]\n", name)
			writeBody(out, name, entry)
		}
	}
}

func writeBody(out *bytes.Buffer, name string, table reflect.Value) {
	plain, tables := settings(table)
	plain, width := slices.DeleteFunc(plain, setting.empty), 0
	for _, s := range plain {
		width = max(width, len(s.key))
	}
	for _, s := range plain {
		writePair(out, s, width)
	}
	for _, s := range slices.DeleteFunc(tables, setting.empty) {
		writeTable(out, below(name, s.key), s.value)
	}
}

func writePair(out *bytes.Buffer, s setting, width int) {
	fmt.Fprintf(out, "%-*s = %s\n", width, s.key, literal(s.value))
}

func literal(value reflect.Value) string {
	if unit, ok := reflect.TypeAssert[fmt.Stringer](value); ok {
		return quote(unit.String())
	}
	switch value.Kind() {
	case reflect.String:
		return quote(value.String())
	case reflect.Slice:
		var items []string
		for _, entry := range value.Seq2() {
			items = append(items, literal(entry))
		}
		if line := strings.Join(items, ", "); len(line) <= 72 {
			return "[" + line + "]"
		}
		return "[\n  " + strings.Join(items, ",\n  ") + ",\n]"
	}
	return fmt.Sprint(value)
}

// quote writes a TOML string. TOML has no form for a byte that is not UTF-8, so
// it goes in as it is and Parse refuses the line: a substitute would name
// another file.
func quote(s string) string {
	out := []byte{'"'}
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', s[0])
		case unicode.IsPrint(r):
			out = append(out, s[:size]...)
		case r > 0xffff:
			out = fmt.Appendf(out, `\U%08X`, r)
		default:
			out = fmt.Appendf(out, `\u%04X`, r)
		}
		s = s[size:]
	}
	return string(out) + `"`
}

func explain(out *bytes.Buffer, key string) {
	if text, ok := explanations[key]; ok {
		out.WriteByte('\n')
		comment(out, text)
	}
}

func comment(out *bytes.Buffer, text string) {
	for line := range strings.Lines(text) {
		out.WriteString(strings.TrimSpace("# "+escape.Text(strings.TrimSuffix(line, "\n"))) + "\n")
	}
}
