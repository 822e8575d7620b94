package rules

import (
	"embed"
	"fmt"
	"slices"
	"sync"

	"github.com/pelletier/go-toml/v2"
)

//go:embed catalogue/*.toml
var catalogueFiles embed.FS

// catalogueData is the content of the embedded files.
type catalogueData struct {
	Rule  []Rule            `toml:"rule"`
	Plain []plain           `toml:"plain"`
	Roles map[Role][]string `toml:"roles"`
	// Moves maps a variable to the default paths that it stands in for.
	Moves map[string][]string `toml:"moves"`
}

// builtin reads the embedded files when the first name needs explaining, which
// on a clean machine is never. Tests hold them valid, so a fault is a bad build.
var builtin = sync.OnceValue(func() catalogueData {
	all := catalogueData{Moves: map[string][]string{}}
	entries, err := catalogueFiles.ReadDir("catalogue")
	if err != nil {
		panic(err)
	}
	for _, entry := range entries {
		var part catalogueData
		text, err := catalogueFiles.ReadFile("catalogue/" + entry.Name())
		if err == nil {
			err = toml.Unmarshal(text, &part)
		}
		if err != nil {
			panic(fmt.Errorf("embedded %s: %w", entry.Name(), err))
		}
		all.Rule = append(all.Rule, part.Rule...)
		all.Plain = append(all.Plain, part.Plain...)
		if part.Roles != nil {
			all.Roles = part.Roles
		}
		for variable, places := range part.Moves {
			all.Moves[variable] = append(all.Moves[variable], places...)
		}
	}
	return all
})

// Catalogue explains residue by its name. It is safe for concurrent use. One
// rule is always returned as the same pointer, and must not be modified.
type Catalogue struct {
	index, roles func() *index
}

// NewCatalogue returns the built-in rules and extra, for the user with the
// given home. An extra rule replaces the built-in rule with its ID. getenv,
// which may be nil, gives the variables that move a tool's state; the default
// places stay known too. The work is put off until the first question.
func NewCatalogue(home string, extra []Rule, getenv func(string) string) *Catalogue {
	if getenv == nil {
		getenv = func(string) string { return "" }
	}
	own := slices.Clip(slices.Clone(extra))
	roles := sync.OnceValue(func() *index { return newIndex(roleRules(), builtin().Moves, home, getenv) })
	return &Catalogue{roles: roles, index: sync.OnceValue(func() *index {
		all := own
		for _, rule := range builtin().Rule {
			if !slices.ContainsFunc(own, func(r Rule) bool { return r.ID == rule.ID }) {
				all = append(all, rule)
			}
		}
		x := newIndex(all, builtin().Moves, home, getenv)
		x.own = len(own)
		return x
	})}
}

// File returns the rule that names the clean absolute path or else its nearest
// ancestor, or nil. Of several, an extra rule wins, and then the glob that
// spells out the most.
func (c *Catalogue) File(absPath string) *Rule { return c.index().file(absPath) }

// Usual returns the path that a file would have if no variable had moved it.
func (c *Catalogue) Usual(absPath string) string { return c.index().usual(absPath) }

// Variable returns the rule for an environment variable's name, or nil.
func (c *Catalogue) Variable(name string) *Rule { return c.index().variable(name) }
