package credfile

import (
	"iter"
	"strings"
)

// node is a value or a container in a document of any syntax.
type node struct {
	key      string // "" for an item of a list
	value    string
	at       int // the value's offset in the text
	parent   *node
	children []*node
}

// builder bounds a tree as it grows.
type builder struct {
	root  node
	count int
}

func (b *builder) add(parent *node, key, value string, at int) *node {
	n := &node{key: key, value: value, at: at, parent: parent}
	parent.children = append(parent.children, n)
	b.count++
	return n
}

func (b *builder) full() bool { return b.count > maxNodes }

// all yields n and everything below it, in order.
func (n *node) all() iter.Seq[*node] {
	return func(yield func(*node) bool) { n.walk(yield) }
}

func (n *node) walk(yield func(*node) bool) bool {
	if !yield(n) {
		return false
	}
	for _, child := range n.children {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}

// maxFields is how many of a container's keys a look-up tries, which keeps
// look-ups among siblings linear.
const maxFields = 128

// get follows keys, in any case. What is missing is an empty node.
func (n *node) get(keys ...string) *node {
	if len(keys) == 0 {
		return n
	}
	for _, child := range n.children[:min(len(n.children), maxFields)] {
		if len(child.key) == len(keys[0]) && strings.EqualFold(child.key, keys[0]) {
			return child.get(keys[1:]...)
		}
	}
	return &node{}
}
