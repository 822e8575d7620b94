package rules

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/pattern"
)

// plain is what a file of a credential rule is when it holds no secret. See catalogue/plain.toml.
type plain struct {
	Rule     string   `toml:"rule"`
	Paths    []string `toml:"paths"`
	Inert    string   `toml:"inert"`
	Kind     Kind     `toml:"kind"`
	Severity Severity `toml:"severity"`
	Risk     string   `toml:"risk"`
}

var inertLines = sync.OnceValue(func() map[string]*regexp.Regexp {
	compiled := map[string]*regexp.Regexp{}
	for _, p := range builtin().Plain {
		compiled[p.Inert] = regexp.MustCompile(`^(?:[#;].*|` + p.Inert + `|)$`)
	}
	return compiled
})

// SometimesCredential reports whether the built-in rule with an ID names files
// that are credentials only if they hold a secret.
func SometimesCredential(id string) bool {
	return slices.ContainsFunc(builtin().Plain, func(p plain) bool { return p.Rule == id })
}

// WithoutSecret explains a file of the rule with an ID, given that the file holds
// no secret. It returns nil if the rule holds all the same, as a policy's rule
// always does. content returns all of the file, or false; few rules call it.
func (c *Catalogue) WithoutSecret(id, absPath string, content func() ([]byte, bool)) *Rule {
	x := c.index()
	if slices.ContainsFunc(x.rules[:x.own], func(r Rule) bool { return r.ID == id }) {
		return nil
	}
	usual := c.Usual(absPath)
	for _, p := range builtin().Plain {
		if p.Rule == id && p.names(usual) && (p.Inert == "" || p.allInert(content)) {
			return x.placed(Rule{ID: id, Kind: p.Kind, Severity: p.Severity, Risk: p.Risk}, path.Dir(usual))
		}
	}
	return nil
}

// placed adjusts what a plain file is to its folder, whose severity it never lowers.
func (x *index) placed(r Rule, folder string) *Rule {
	if above := x.file(folder); above != nil && above.Kind != Credential && above.Severity.Rank() > r.Severity.Rank() {
		r.Kind, r.Severity, r.Risk = above.Kind, above.Severity, above.Risk
	}
	if r.Kind == Workspace && (folder == x.home || pattern.Within(x.home+"/.config", folder)) {
		r.Kind = Home
	}
	return &r
}

func (p plain) names(absPath string) bool {
	return len(p.Paths) == 0 || slices.ContainsFunc(p.Paths, func(glob string) bool { return pattern.Path(glob, absPath) })
}

func (p plain) allInert(content func() ([]byte, bool)) bool {
	text, whole := content()
	for line := range bytes.Lines(bom.Decode(text)) {
		if !inertLines()[p.Inert].Match(bytes.TrimSpace(line)) {
			return false
		}
	}
	return whole
}
