package tui

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// folderFrom is how many findings of one kind must share a folder for it to
// get a row of its own.
const folderFrom = 4

// order is a way to sort the outline.
type order int

const (
	bySeverity order = iota
	bySize
	byName
	byTime
	orders
)

func (o order) String() string {
	return [...]string{"worst first", "largest first", "by name", "newest first"}[o]
}

// query says which findings the outline holds, and in which order.
type query struct {
	filter string
	order  order
}

// level is a node's place in the outline.
type level int8

const (
	rootLevel level = iota
	kindLevel
	folderLevel
	findingLevel
)

// groupKey names a group in every outline that has it.
type groupKey struct {
	level  level
	kind   rules.Kind
	folder string
}

// node is one row of the outline.
type node struct {
	groupKey
	finding  *audit.Finding // at findingLevel
	id       int32          // the finding's index
	parent   *node
	children []*node
	place    int // among its siblings

	from, to int // its findings are outline.ids[from:to]
	worst    rules.Severity
	rank     int
	bytes    int64
	newest   int64
}

// outline is the findings that match a query, as a tree. It never changes once
// built, so it is built beside the interface rather than during a keypress.
type outline struct {
	query    query
	findings []audit.Finding
	root     *node
	ids      []int32 // in the order shown, so every group is one range
	leaves   []node  // by index; no parent means filtered out
	groups   map[groupKey]*node
}

func newOutline(findings []audit.Finding, q query) *outline {
	o := &outline{query: q, findings: findings, root: &node{}, leaves: make([]node, len(findings))}
	o.groups = map[groupKey]*node{{}: o.root}
	terms := strings.Fields(strings.ToLower(q.filter))
	folders, shown := map[groupKey][]*node{}, map[string]bool{}
	for i := range findings {
		f := &findings[i]
		if !matches(f, terms) {
			continue
		}
		o.leaves[i] = node{
			groupKey: groupKey{level: findingLevel, kind: f.Kind}, finding: f, id: int32(i),
			worst: f.Severity, rank: f.Severity.Rank(), bytes: f.Bytes, newest: f.At.Unix(),
		}
		at := groupKey{folderLevel, f.Kind, folderOf(f)}
		folders[at] = append(folders[at], &o.leaves[i])
		if f.Files > 0 {
			shown[f.Name] = true
		}
	}
	for at, leaves := range folders {
		parent := o.group(o.root, groupKey{level: kindLevel, kind: at.kind})
		if at.folder != "" && len(leaves) >= folderFrom {
			parent = o.group(parent, at)
		}
		parent.children = append(parent.children, leaves...)
	}
	o.root.arrange(q.order)
	o.number(o.root)
	o.total(shown)
	return o
}

// matches reports whether a finding has every term, and none of those with "!" in front.
func matches(f *audit.Finding, terms []string) bool {
	if len(terms) == 0 {
		return true
	}
	return hasTerms(strings.Join([]string{
		f.Name, f.Rule, f.By, string(f.Kind), string(f.Severity), string(f.Surface), string(f.Change), string(f.Outcome),
	}, " "), terms)
}

// hasTerms reports whether text, in any case, has each word of a filter and no !word.
func hasTerms(text string, terms []string) bool {
	text = strings.ToLower(text)
	for _, term := range terms {
		word, negated := strings.CutPrefix(term, "!")
		if word != "" && strings.Contains(text, word) == negated {
			return false
		}
	}
	return true
}

func folderOf(f *audit.Finding) string {
	if f.Surface != audit.File {
		return ""
	}
	folder, name := path.Split(f.Name)
	if name == "" {
		return ""
	}
	return folder
}

func (o *outline) group(parent *node, at groupKey) *node {
	if o.groups[at] == nil {
		o.groups[at] = &node{groupKey: at}
		parent.children = append(parent.children, o.groups[at])
	}
	return o.groups[at]
}

// arrange sums up a group and sorts everything in it.
func (n *node) arrange(by order) {
	for i, child := range n.children {
		child.arrange(by)
		if i == 0 || child.rank > n.rank {
			n.worst, n.rank = child.worst, child.rank
		}
		n.bytes += child.bytes
		n.newest = max(n.newest, child.newest)
	}
	slices.SortFunc(n.children, by.compare)
	for i, child := range n.children {
		child.parent, child.place = n, i
	}
}

func (o order) compare(a, b *node) int {
	first := 0
	switch o {
	case bySize:
		first = cmp.Compare(b.bytes, a.bytes)
	case byTime:
		first = cmp.Compare(b.newest, a.newest)
	case byName:
		first = cmp.Compare(a.name(), b.name())
	}
	first = cmp.Or(first, b.rank-a.rank)
	if first != 0 {
		return first
	}
	if a.level == kindLevel {
		first = slices.Index(rules.Kinds(), a.kind) - slices.Index(rules.Kinds(), b.kind)
	}
	return cmp.Or(first, cmp.Compare(a.name(), b.name()), cmp.Compare(a.id, b.id))
}

func (n *node) name() string {
	switch n.level {
	case findingLevel:
		return n.finding.Name
	case folderLevel:
		return n.folder
	}
	return string(n.kind)
}

func (o *outline) number(n *node) {
	n.from = len(o.ids)
	if n.finding != nil {
		o.ids = append(o.ids, n.id)
	}
	for _, child := range n.children {
		o.number(child)
	}
	n.to = len(o.ids)
}

// total corrects the root's size: a finding inside a tree that is shown too
// is counted with that tree.
func (o *outline) total(trees map[string]bool) {
	for _, id := range o.ids {
		if f := &o.findings[id]; f.Within != "" && trees[f.Within] {
			o.root.bytes -= f.Bytes
		}
	}
}

// size returns the number of findings at or under n.
func (n *node) size() int { return n.to - n.from }

// sibling returns the node that many places on in n's group, or nil.
func (n *node) sibling(step int) *node {
	if at := n.place + step; n.parent != nil && at >= 0 && at < len(n.parent.children) {
		return n.parent.children[at]
	}
	return nil
}
