package dockerproxy

import (
	"bytes"
	"encoding/json"
	"strings"
)

// document is a JSON object that is edited with no loss of the members that are unknown here.
// As in the daemons, a member's name matches in any case.
type document map[string]any

func decode(data []byte, into any) error {
	in := json.NewDecoder(bytes.NewReader(data))
	in.UseNumber()
	return in.Decode(into)
}

func asDocument(value any) document {
	members, _ := value.(map[string]any)
	return members
}

// key returns a name as the document spells it.
func (d document) key(name string) string {
	if d[name] != nil {
		return name
	}
	for key, value := range d {
		if strings.EqualFold(key, name) && value != nil {
			return key
		}
	}
	return name
}

func (d document) get(name string) any { return d[d.key(name)] }

// set leaves no other spelling to overrule the value.
func (d document) set(name string, value any) {
	d.drop(name)
	d[name] = value
}

func (d document) drop(name string) {
	for key := range d {
		if strings.EqualFold(key, name) {
			delete(d, key)
		}
	}
}

func (d document) text(name string) string {
	text, _ := d.get(name).(string)
	return text
}

func (d document) list(name string) []any {
	list, _ := d.get(name).([]any)
	return list
}

// child returns nil if there is no such object.
func (d document) child(name string) document { return asDocument(d.get(name)) }

// ensure is child, but makes the object if need be.
func (d document) ensure(name string) document {
	if d.child(name) == nil {
		d.set(name, map[string]any{})
	}
	return d.child(name)
}

func (d document) children(name string) (all []document) {
	for _, item := range d.list(name) {
		if child := asDocument(item); child != nil {
			all = append(all, child)
		}
	}
	return all
}

func (d document) texts(name string) (all []string) {
	for _, item := range d.list(name) {
		if text, ok := item.(string); ok {
			all = append(all, text)
		}
	}
	return all
}
