package rules

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sysfolder"
	"github.com/scrub/scrub/internal/varname"
)

// index holds the globs of many rules as one tree of path parts, so that a
// look-up costs a few map reads for each part however many rules there are.
type index struct {
	rules  []Rule
	own    int             // how many of rules, from the start, are the policy's
	movers map[string]bool // the variables that move some rule's paths
	home   string
	getenv func(string) string
	root   node
	moves  []move // the innermost first
}

// move says that a variable has put a default place elsewhere.
type move struct{ from, to string }

// node is the state after some parts of a path have matched.
type node struct {
	exact    map[string]*node
	wild     []wildPart
	anywhere *node // after "**"
	repeats  bool  // this is such a node: it also takes any part, and stays
	ends     []ending
}

// wildPart is a part with wildcards. Its fixed ends reject most names cheaply.
type wildPart struct {
	glob, prefix, suffix string
	next                 *node
}

// ending is a glob that is complete at a node.
type ending struct {
	rule   int
	weight int  // how many characters it spells out
	vague  bool // it is one part with wildcards, in any folder
}

const wildcards = `*?[]\`

func newIndex(rules []Rule, moves map[string][]string, home string, getenv func(string) string) *index {
	x := &index{rules: rules, movers: map[string]bool{}, home: path.Clean(home), getenv: getenv}
	moved := map[string][]string{} // a default place, and where it also is
	for variable, places := range moves {
		for _, dir := range x.valuesOf(variable) {
			for _, place := range places {
				moved[place] = append(moved[place], dir)
				x.moves = append(x.moves, move{strings.Replace(place, "~", x.home, 1), dir})
			}
		}
	}
	slices.SortFunc(x.moves, func(a, b move) int { return cmp.Or(len(b.to)-len(a.to), strings.Compare(a.from, b.from)) })
	for i, rule := range rules {
		for _, braced := range rule.Paths {
			for _, glob := range pattern.Alternatives(braced) {
				x.addPath(i, glob, moved)
			}
		}
		for _, braced := range rule.Relocate {
			for _, glob := range pattern.Alternatives(braced) {
				variable, rest, _ := strings.Cut(strings.TrimPrefix(glob, "$"), "/")
				x.addMoved(i, x.valuesOf(variable), rest)
			}
		}
	}
	return x
}

// usual undoes the move by which a path has its rule.
func (x *index) usual(name string) string {
	for _, m := range x.moves {
		if !pattern.Within(m.to, name) || pattern.Within(m.to, x.home) {
			continue
		}
		if there := m.from + name[len(m.to):]; x.file(there) == x.file(name) {
			return there
		}
	}
	return name
}

// valuesOf notes a variable as a mover, and returns the absolute paths in it.
// Splitting at colons serves both lists, as in KUBECONFIG, and prefixes,
// as in KRB5CCNAME=FILE:/path.
func (x *index) valuesOf(variable string) []string {
	x.movers[variable] = true
	var paths []string
	for value := range strings.SplitSeq(x.getenv(variable), ":") {
		if pattern.Within("~", value) {
			value = x.home + value[1:]
		}
		if path.IsAbs(value) && value != "/dev/null" {
			paths = append(paths, path.Clean(value))
		}
	}
	return paths
}

func (x *index) addPath(rule int, glob string, moved map[string][]string) {
	switch {
	case !pattern.Within("~", glob):
		x.add(rule, "/", glob)
	case path.IsAbs(x.home):
		x.add(rule, x.home, glob[1:])
	}
	for place, dirs := range moved {
		if pattern.Within(place, glob) {
			x.addMoved(rule, dirs, glob[len(place):])
		}
	}
}

// addMoved adds a glob below each of dirs. A variable that points at the home
// or a top folder does not make everything in there one tool's state.
func (x *index) addMoved(rule int, dirs []string, glob string) {
	for _, dir := range dirs {
		if glob != "" || !pattern.Within(dir, x.home) && !sysfolder.Is(dir) && dir != "/tmp" {
			x.add(rule, dir, glob)
		}
	}
}

// add adds a glob without braces below dir, whose name is taken literally.
func (x *index) add(rule int, dir, glob string) {
	at := &x.root
	for part := range strings.FieldsFuncSeq(dir, isSlash) {
		at = at.exactChild(part)
	}
	// A match covers all below it, so a final "**" says nothing more.
	for part := range strings.FieldsFuncSeq(strings.TrimSuffix(glob, "/**"), isSlash) {
		at = at.child(part)
	}
	name, floats := strings.CutPrefix(glob, "**/")
	vague := floats && !strings.Contains(name, "/") && strings.Contains(name, "*")
	at.ends = append(at.ends, ending{rule, len(dir) + spelledOut(glob), vague})
}

func isSlash(r rune) bool { return r == '/' }

func spelledOut(glob string) int {
	return len(glob) - strings.Count(glob, "*") - strings.Count(glob, "?")
}

func (n *node) exactChild(part string) *node {
	if n.exact == nil {
		n.exact = map[string]*node{}
	}
	if n.exact[part] == nil {
		n.exact[part] = &node{}
	}
	return n.exact[part]
}

func (n *node) child(part string) *node {
	first, last := strings.IndexAny(part, wildcards), strings.LastIndexAny(part, wildcards)
	switch {
	case first < 0:
		return n.exactChild(part)
	case part == "**" && n.repeats:
		return n
	case part == "**":
		if n.anywhere == nil {
			n.anywhere = &node{repeats: true}
		}
		return n.anywhere
	}
	i := slices.IndexFunc(n.wild, func(w wildPart) bool { return w.glob == part })
	if i < 0 {
		i, n.wild = len(n.wild), append(n.wild, wildPart{part, part[:first], part[last+1:], &node{}})
	}
	return n.wild[i].next
}

// enter adds n to a set of states, and the "**" after it, which may match nothing.
func enter(states []*node, n *node) []*node {
	for ; n != nil && !slices.Contains(states, n); n = n.anywhere {
		states = append(states, n)
	}
	return states
}

// step adds the states that n reaches by one part of a path.
func (n *node) step(states []*node, part string) []*node {
	if n.repeats {
		states = enter(states, n)
	}
	for i := range n.wild {
		w := &n.wild[i]
		if strings.HasPrefix(part, w.prefix) && strings.HasSuffix(part, w.suffix) && pattern.Name(w.glob, part) {
			states = enter(states, w.next)
		}
	}
	return enter(states, n.exact[part])
}

func (x *index) file(name string) *Rule {
	var found *Rule
	var buffers [2][8]*node
	states, next := enter(buffers[0][:0], &x.root), buffers[1][:0]
	for name != "" {
		var part string
		part, name, _ = strings.Cut(name, "/")
		if part == "" {
			continue
		}
		for _, n := range states {
			next = n.step(next, part)
		}
		states, next = next, states[:0]
		best := none
		for _, n := range states {
			for _, end := range n.ends {
				best = x.better(best, end)
			}
		}
		if best != none && (found == nil || !x.belittles(best, found)) {
			found = &x.rules[best.rule]
		}
	}
	return found
}

// belittles reports whether a rule that goes by a mere ending, such as "*.log",
// would lower the severity that a file has from its folder.
func (x *index) belittles(end ending, folder *Rule) bool {
	return end.vague && end.rule >= x.own && x.rules[end.rule].Severity.Rank() < folder.Severity.Rank()
}

var none = ending{rule: -1, weight: -1}

// better prefers the policy's rule, then the more specific, then the earlier.
func (x *index) better(a, b ending) ending {
	aOwn, bOwn := a != none && a.rule < x.own, b.rule < x.own
	var bWins bool
	switch {
	case aOwn != bOwn:
		bWins = bOwn
	case a.weight != b.weight:
		bWins = b.weight > a.weight
	default:
		bWins = b.rule < a.rule
	}
	if bWins {
		return b
	}
	return a
}

func (x *index) variable(name string) *Rule {
	best := none
	for i, rule := range x.rules {
		for _, glob := range rule.Variables {
			if pattern.Name(glob, name) {
				best = x.better(best, ending{rule: i, weight: spelledOut(glob)})
			}
		}
	}
	// Two built-in rules match by more than globs.
	switch {
	case best != none && (best.rule < x.own || x.rules[best.rule].Kind == Credential):
	case varname.Secret(name) && x.byID(secretRule) != nil:
		return x.byID(secretRule)
	case best == none && x.movers[name]:
		return x.byID(movedRule)
	case best == none:
		return nil
	}
	return &x.rules[best.rule]
}

const (
	secretRule = "secret-variable"
	movedRule  = "relocating-variable"
)

func (x *index) byID(id string) *Rule {
	if i := slices.IndexFunc(x.rules, func(r Rule) bool { return r.ID == id }); i >= 0 {
		return &x.rules[i]
	}
	return nil
}

// A rule's examples are judged on an imaginary machine where every variable is set.
const exampleHome = "/home/example"

func exampleVariable(name string) string { return "/moved/" + name }

// example looks up a hit or spare: a path that starts with "/", "~" or "$NAME",
// or else the name of a variable.
func (x *index) example(text string) *Rule {
	switch {
	case pattern.Within("~", text):
		return x.file(x.home + text[1:])
	case strings.HasPrefix(text, "$"):
		return x.file(exampleVariable(text[1:]))
	case strings.HasPrefix(text, "/"):
		return x.file(text)
	}
	return x.variable(text)
}
