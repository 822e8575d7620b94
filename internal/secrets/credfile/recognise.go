package credfile

import (
	"bytes"
	"path"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/pattern"
)

// ending is one of a format's names, without braces.
type ending struct {
	parts  []string
	format *Format
}

type nameIndex struct {
	exact map[string][]ending // by the last part
	wild  []ending
}

var byLastPart = sync.OnceValue(func() nameIndex {
	index := nameIndex{exact: map[string][]ending{}}
	for _, f := range formats() {
		for braced := range strings.FieldsSeq(f.names) {
			for _, glob := range pattern.Alternatives(braced) {
				e, last := ending{strings.Split(glob, "/"), f}, path.Base(glob)
				if strings.Contains(last, "*") {
					index.wild = append(index.wild, e)
				} else {
					index.exact[last] = append(index.exact[last], e)
				}
			}
		}
	}
	return index
})

// ByName returns the format of a file with that path, or of a backup of one, or nil.
func ByName(name string) *Format {
	name = strings.ToLower(name)
	for _, suffix := range []string{"~", ".bak", ".backup", ".old", ".orig"} {
		name = strings.TrimSuffix(name, suffix)
	}
	index, last := byLastPart(), path.Base(name)
	for _, endings := range [][]ending{index.exact[last], index.wild} {
		for _, e := range endings {
			if e.matches(name) {
				return e.format
			}
		}
	}
	return nil
}

func (e ending) matches(name string) bool {
	for i := len(e.parts) - 1; i >= 0; i-- {
		cut := strings.LastIndexByte(name, '/')
		start, end, wild := strings.Cut(e.parts[i], "*")
		rest, ok := strings.CutPrefix(name[cut+1:], start)
		if !ok || !wild && rest != "" || !strings.HasSuffix(rest, end) {
			return false
		}
		name = name[:max(cut, 0)]
	}
	return true
}

// ByContent returns the format that a text seems to have under any name, or nil.
func ByContent(text []byte) *Format {
	const head = 4096
	text = bom.Decode(text)
	start := text[:min(len(text), head)]
	has := func(in []byte, word string) bool { return bytes.Contains(in, []byte(word)) }
	json, xml := isJSON(start), bytes.HasPrefix(bytes.TrimSpace(start), []byte("<"))
	switch {
	case has(start, "\x00"):
		return nil
	case json && has(start, `"terraform_version"`):
		return tfstate
	case json && has(start, `"auths"`):
		return registry
	case json && has(start, `"claudeAiOauth"`):
		return claude
	case json && has(start, `"authorized_user"`):
		return google
	case xml && has(start, "<settings") && has(text, "<servers"):
		return maven
	case xml && has(start, "<configuration") && has(text, "<packageSourceCredentials"):
		return nuget
	case isManifest(text):
		return kubernetes
	}
	return nil
}

// IsLogin reports whether a text has a format that is known by content, and that only holds logins.
func IsLogin(text []byte) bool {
	format := ByContent(text)
	return format != nil && format != kubernetes
}

// isJSON reports whether a text starts as an object with a quoted key.
func isJSON(text []byte) bool {
	rest, ok := bytes.CutPrefix(bytes.TrimLeft(text, " \t\r\n"), []byte("{"))
	return ok && bytes.HasPrefix(bytes.TrimLeft(rest, " \t\r\n"), []byte(`"`))
}
