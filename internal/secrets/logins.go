package secrets

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/scrub/scrub/internal/secrets/credfile"
)

// IsCredentialFile reports whether a file's name or content is that of a credential file.
func IsCredentialFile(name string, data []byte) bool {
	return credfile.ByName(name) != nil || credfile.ByContent(data) != nil
}

// loginFile holds a stream that has the format of a credential file, to be read whole.
type loginFile struct {
	format  *credfile.Format
	text    []byte
	skipped int  // lines before text, which is so if only a later window showed the format
	cut     bool // there was more than can be read
}

// keep takes the new part of a window, which starts on the given line.
func (l *loginFile) keep(window []byte, line, from, to int) {
	if l.format == nil {
		l.format = credfile.ByContent(window)
		if l.format == nil {
			return
		}
		l.skipped, from = line-1, 0
	}
	room := credfile.MaxSize - len(l.text)
	fresh := window[from:min(to, len(window))]
	l.text, l.cut = append(l.text, fresh[:min(len(fresh), room)]...), l.cut || len(fresh) > room
}

// readLogins adds what a credential file's format shows. Where a rule has found a
// value too, the hit keeps that rule's fingerprint, which a policy may accept.
func (s *sink) readLogins() {
	format := s.login.format
	if format == nil || s.stopped != nil || s.role == compiled {
		return
	}
	content, err := format.Read(s.login.text)
	if s.login.cut {
		err = opaque("it is larger than %d MiB", credfile.MaxSize>>20)
	}
	if err != nil && format.Strict {
		s.doubt = cmp.Or(s.doubt, opaque("it has the name of a credential file, but %v", err))
	}
	if len(content.Values) == 0 {
		return
	}
	confidence := Certain
	if format.Mixed {
		confidence = Likely
	}
	if format.Sampled && s.dependency {
		confidence = Possible
	}
	lineAt := lineFinder(content.Text, s.login.skipped)
	matches, _ := s.rules().search(s.ctx, s.name, content.Text) // the windows have met any error
	values, matched := content.Values, make([]bool, len(content.Values))
	parts := make([][]string, len(values)) // of each value, which an earlier release took for the secret
	services := make([]string, len(values))
	for i, v := range values {
		services[i] = s.service(format.Tool, v.Account, values)
	}
	for _, m := range matches {
		if s.stopped != nil {
			return
		}
		key, placed := hitKey{m.rule.ID, lineAt(m.start), m.names()[0]}, false
		for i := sort.Search(len(values), func(i int) bool { return values[i].End > m.start }); i < len(values) && values[i].Start < m.end; i++ {
			matched[i], placed = matched[i] || !m.rule.assigns(), true
			switch {
			case m.rule.assigns(): // the format knows better where a value ends
				s.lower(key, harmless)
				parts[i] = append(parts[i], m.parts...)
			case !values[i].Harmless && m.secret != values[i].Text && s.acceptsAny(values[i].Text):
				s.lower(key, harmless)
			case !values[i].Harmless:
				s.add(Hit{Rule: key.rule, Line: key.line, Confidence: confidence, Service: services[i]}, m.names()...)
			case m.rule.builtin && (m.rule.catchAll() || key.rule == secretByRegex):
				s.lower(key, harmless)
			}
		}
		if !placed && key.rule == secretByRegex && err == nil {
			s.lower(key, Possible)
		}
	}
	for i, v := range values {
		if !matched[i] && !v.Harmless && s.stopped == nil {
			s.add(Hit{Rule: format.ID, Line: lineAt(v.Start), Confidence: confidence, Service: services[i]}, append([]string{v.Text}, parts[i]...)...)
		}
	}
}

// secretByRegex is gitleaks' rule for a Kubernetes Secret. It takes any long word
// near "data:", so the document's structure overrules it.
const secretByRegex = "kubernetes-secret-yaml"

// lineFinder returns a function from an offset to its line. It is fastest when offsets rise.
func lineFinder(text []byte, skipped int) func(offset int) int {
	line, counted := skipped+1, 0
	return func(offset int) int {
		offset = min(offset, len(text))
		if offset < counted {
			line -= bytes.Count(text[offset:counted], []byte{'\n'})
		} else {
			line += bytes.Count(text[counted:offset], []byte{'\n'})
		}
		counted = offset
		return line
	}
}

var plainAccount = lazily(`^[\w.:\[\] -]{1,80}$`)

// service says what one of a file's values opens. The account is a task's text, so
// it is left out unless it is plain and shows no secret.
func (s *sink) service(tool, account string, values []credfile.Value) string {
	shows := func(v credfile.Value) bool {
		const byChance = 3 // bytes that a name and a password may share
		text := strings.TrimSpace(v.Text)
		return !v.Harmless && (account == text || len(text) > byChance && strings.Contains(account, text))
	}
	switch {
	case !plainAccount().MatchString(account), slices.ContainsFunc(values, shows), s.MaskPath(account) != account:
		return tool
	case tool == "":
		return account
	}
	return tool + ", " + account
}
