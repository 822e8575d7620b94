package tree

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Scope is the part of a machine that is recorded, compared and restored.
type Scope struct {
	Roots  []Root
	Who    Access
	Keep   []string // absolute globs: what matches is left alone, with all below it
	Holes  []string // absolute paths that are not looked at
	Pinned []string // folders that stay, though their entries do not
	Lapsed []string // absolute paths that are not kept, though a glob matches them
}

// place is a node in the tree of the scope's literal paths.
type place struct {
	below                map[string]*place
	hole, pinned, lapsed bool
}

// glob is the rest of a pattern, a name at a time.
type glob struct {
	names []string
	index int // in Scope.Keep
}

// cursor says what the scope has to do with one path. For nearly every path it
// is the zero value, which costs nothing to carry down.
type cursor struct {
	place *place
	globs []glob
	kept  int // 1 + the index of the glob that matches, or 0
}

func (c cursor) hole() bool      { return c.place != nil && c.place.hole }
func (c cursor) pinned() bool    { return c.place != nil && c.place.pinned }
func (c cursor) protected() bool { return c.kept != 0 || c.hole() }
func (c cursor) special() bool   { return c.place != nil || c.globs != nil }

// top returns the cursor for "/". Roots are holes in one another.
func (s *Scope) top() cursor {
	c := cursor{place: &place{}}
	for _, root := range s.Roots {
		c.place.add(root.Path).hole = true
	}
	for _, hole := range s.Holes {
		c.place.add(hole).hole = true
	}
	for _, pinned := range s.Pinned {
		c.place.add(pinned).pinned = true
	}
	for _, lapsed := range s.Lapsed {
		c.place.add(lapsed).lapsed = true
	}
	for i, pattern := range s.Keep {
		for _, plain := range expandBraces(pattern) {
			c.advance(glob{splitPath(plain), i})
		}
	}
	return c
}

func splitPath(abs string) []string {
	return strings.FieldsFunc(abs, func(r rune) bool { return r == '/' })
}

func (p *place) add(abs string) *place {
	for _, name := range splitPath(abs) {
		if p.below[name] == nil {
			if p.below == nil {
				p.below = map[string]*place{}
			}
			p.below[name] = &place{}
		}
		p = p.below[name]
	}
	return p
}

func (c cursor) step(name string) (next cursor) {
	if c.place != nil {
		next.place = c.place.below[name]
	}
	if next.kept = c.kept; next.place != nil && next.place.lapsed {
		return next
	}
	for _, g := range c.globs {
		if g.names[0] == "**" {
			next.advance(g)
		} else if doublestar.MatchUnvalidated(g.names[0], name) {
			next.advance(glob{g.names[1:], g.index})
		}
	}
	return next
}

func (c *cursor) advance(g glob) {
	if len(g.names) == 0 {
		c.kept = g.index + 1
		return
	}
	if slices.ContainsFunc(c.globs, func(have glob) bool { return &have.names[0] == &g.names[0] }) {
		return
	}
	c.globs = append(c.globs, g)
	if g.names[0] == "**" {
		c.advance(glob{g.names[1:], g.index})
	}
}

func (c cursor) at(abs string) cursor {
	for _, name := range splitPath(abs) {
		c = c.step(name)
	}
	return c
}

// expandBraces spells out {a,b}, since an alternative may hold a slash.
func expandBraces(pattern string) []string {
	var cuts []int
	for i, depth := 0, 0; i < len(pattern); i++ {
		switch char := pattern[i]; {
		case char == '\\':
			i++
		case char == '{':
			if depth++; depth == 1 {
				cuts = append(cuts, i)
			}
		case char == ',' && depth == 1:
			cuts = append(cuts, i)
		case char == '}' && depth > 1:
			depth--
		case char == '}' && depth == 1:
			var all []string
			for j, from := range cuts {
				to := append(cuts, i)[j+1]
				all = append(all, expandBraces(pattern[:cuts[0]]+pattern[from+1:to]+pattern[i+1:])...)
			}
			return all
		}
	}
	return []string{pattern}
}

// Ignores returns a function that tells whether a path is kept or in a hole.
func (s *Scope) Ignores() func(abs string) bool {
	top := s.top()
	return func(abs string) bool {
		return slices.ContainsFunc(s.Holes, func(hole string) bool { return Contains(hole, abs) && !s.rootBetween(hole, abs) }) ||
			top.at(abs).kept != 0
	}
}

func (s *Scope) rootBetween(hole, abs string) bool {
	root := Innermost(s.Roots, abs)
	return root != nil && root.Path != hole && Contains(hole, root.Path)
}
