package credfile

import (
	"bytes"
	"cmp"
	"iter"

	"go.yaml.in/yaml/v3"
)

// maxYAML bounds one document, since the parser builds all of it at once.
const maxYAML = 1 << 20

// parseYAML reads each document alone, so that a broken one hides no other.
// Each is a child of the root.
func parseYAML(text []byte) (*node, error) {
	return parseSomeYAML(text, func([]byte) bool { return true })
}

func parseSomeYAML(text []byte, wanted func(document []byte) bool) (root *node, err error) {
	b := &builder{}
	for start, document := range documents(text) {
		var top yaml.Node
		switch {
		case b.full():
			return &b.root, errTooMuch
		case !wanted(document):
		case len(document) > maxYAML:
			err = cmp.Or(err, errTooMuch)
		case yaml.Unmarshal(document, &top) != nil:
			b.count += 100 // a failure costs time too
			err = cmp.Or(err, errMalformed)
		case len(top.Content) > 0:
			b.addYAML(&b.root, "", top.Content[0], &cursor{text: document, base: start, line: 1, column: 1})
		}
	}
	return &b.root, err
}

// documents cuts a stream before each "---", and yields the parts with their offsets.
func documents(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		start, at := 0, 0
		for line := range bytes.Lines(text) {
			if rest, ok := bytes.CutPrefix(line, []byte("---")); ok && (len(rest) == 0 || rest[0] <= ' ') {
				if !yield(start, text[start:at]) {
					return
				}
				start = at
			}
			at += len(line)
		}
		yield(start, text[start:])
	}
}

// addYAML follows an alias only to a short scalar, so no document can multiply itself.
func (b *builder) addYAML(parent *node, key string, from *yaml.Node, c *cursor) {
	const longestAlias = 256
	n := b.add(parent, key, "", c.seek(from.Line, from.Column))
	if from.Alias != nil && from.Alias.Kind == yaml.ScalarNode && len(from.Alias.Value) <= longestAlias {
		from = from.Alias
	}
	switch from.Kind {
	case yaml.ScalarNode:
		if from.Tag != "!!null" && from.Tag != "!vault" {
			n.value = from.Value
		}
	case yaml.SequenceNode:
		for _, item := range from.Content {
			b.addYAML(n, "", item, c)
		}
	case yaml.MappingNode:
		for i := 0; i+1 < len(from.Content); i += 2 {
			b.addYAML(n, from.Content[i].Value, from.Content[i+1], c)
		}
	}
}

// cursor turns the parser's positions, which only move on, into offsets.
type cursor struct {
	text         []byte
	base, at     int
	line, column int
}

func (c *cursor) seek(line, column int) int {
	for ; c.at < len(c.text) && (c.line < line || c.line == line && c.column < column); c.at++ {
		if b := c.text[c.at]; b == '\n' {
			c.line, c.column = c.line+1, 1
		} else if b&0xc0 != 0x80 {
			c.column++
		}
	}
	return c.base + c.at
}
