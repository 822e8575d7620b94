package credfile

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/scrub/scrub/internal/bounded"
)

// parseJSON reads any number of documents. Each is a child of the root.
func parseJSON(text []byte) (*node, error) {
	text = withoutComments(text)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	type container struct {
		*node
		object bool
	}
	b := &builder{}
	open := []container{{node: &b.root}}
	key, keyed := "", false
	for !b.full() && len(open) < maxDepth {
		from := int(decoder.InputOffset())
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) && len(open) == 1 {
			return &b.root, nil
		}
		if err != nil {
			return &b.root, errMalformed
		}
		top := open[len(open)-1]
		word, isWord := token.(string)
		switch {
		case token == json.Delim('}'), token == json.Delim(']'):
			open = open[:len(open)-1]
		case token == json.Delim('{'), token == json.Delim('['):
			open = append(open, container{b.add(top.node, key, "", from), token == json.Delim('{')})
		case top.object && !keyed:
			key, keyed = word, true
			continue
		case isWord:
			b.add(top.node, key, word, from+bytes.IndexByte(text[from:], '"')+1)
		case token == true:
			b.add(top.node, key, "true", from)
		default:
			b.count++ // a number takes no memory, but time
		}
		key, keyed = "", false
	}
	return &b.root, errTooMuch
}

// withoutComments blanks the lines of comment that some agents put in their JSON.
func withoutComments(text []byte) []byte {
	text = bytes.Clone(text)
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")) {
			copy(line, bytes.Repeat([]byte{' '}, len(line)))
		}
	}
	return text
}

// maxXML bounds the attributes of one element, which the decoder reads at once.
const maxXML = 1 << 20

// parseXML makes a child of each element and each attribute.
func parseXML(text []byte) (*node, error) {
	if len(text) > maxXML {
		return &node{}, errTooMuch
	}
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.Strict = false
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // it is decoded already
	b := &builder{}
	top, depth := &b.root, 0
	for !b.full() && depth < maxDepth {
		from := int(decoder.InputOffset())
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return &b.root, nil
		}
		if err != nil {
			return &b.root, errMalformed
		}
		raw := text[from:decoder.InputOffset()]
		offset := func(value string) int { return from + max(0, bytes.LastIndex(raw, []byte(value))) }
		switch t := token.(type) {
		case xml.StartElement:
			top, depth = b.add(top, t.Name.Local, "", from), depth+1
			for _, a := range t.Attr[:min(len(t.Attr), maxFields)] {
				b.add(top, a.Name.Local, a.Value, offset(a.Value))
			}
		case xml.EndElement:
			top, depth = top.parent, depth-1
		case xml.CharData:
			if value := strings.TrimSpace(string(t)); value != "" && top.value == "" {
				top.value, top.at = value, max(offset(value), offset(string(bytes.TrimSpace(raw))))
			}
		}
	}
	return &b.root, errTooMuch
}

// maxTOML bounds how deep the parser, which recurses, can be led.
const maxTOML = 256 << 10

// parseTOML makes a child of each table, under the last part of its name.
func parseTOML(text []byte) (*node, error) {
	b := &builder{}
	if len(text) > maxTOML || bounded.CheckTOML(text) != nil {
		return &b.root, errTooMuch
	}
	var parser unstable.Parser
	parser.Reset(text)
	for table := &b.root; parser.NextExpression(); {
		switch e := parser.Expression(); e.Kind {
		case unstable.Table, unstable.ArrayTable:
			table = b.add(&b.root, lastKey(e), "", 0)
		case unstable.KeyValue:
			b.addTOML(table, "", e, 0)
		}
	}
	if parser.Error() != nil {
		return &b.root, errMalformed
	}
	return &b.root, nil
}

func (b *builder) addTOML(parent *node, key string, value *unstable.Node, depth int) {
	switch {
	case depth > maxDepth:
	case value.Kind == unstable.KeyValue:
		b.addTOML(parent, lastKey(value), value.Value(), depth)
	case value.Kind == unstable.String:
		b.add(parent, key, string(value.Data), int(value.Raw.Offset)+1)
	default:
		container := b.add(parent, key, "", 0)
		for items := value.Children(); items.Next(); {
			b.addTOML(container, "", items.Node(), depth+1)
		}
	}
}

func lastKey(n *unstable.Node) (key string) {
	for parts := n.Key(); parts.Next(); {
		key = string(parts.Node().Data)
	}
	return key
}
