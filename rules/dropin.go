package rules

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// File is the text of a policy or of a drop-in, with the name that errors give it.
type File struct {
	Name string
	Text []byte
}

// commandKeys hold lists that are one value.
var commandKeys = []string{"on_retire", "check", "on_end", "jit_config", "approve"}

// Merge is Parse for a policy with drop-ins. Each in turn adds to the lists, and
// replaces the other values that it sets. The digest covers them all.
func Merge(policy File, dropIns ...File) (*Policy, error) {
	own, table, err := parseWhole(policy.Name, policy.Text)
	if err != nil || len(dropIns) == 0 {
		return own, err
	}
	merged := own
	for _, file := range dropIns {
		_, more, err := parsePart(file.Name, file.Text, &Policy{Mode: Enforce, WholeSystem: merged.WholeSystem})
		if err != nil {
			return nil, err
		}
		mergeTables(table, more)
		text, err := toml.Marshal(table)
		if err != nil {
			return nil, fmt.Errorf("merge %s: %w", file.Name, err)
		}
		merged, err = parseMerged(policy.Name+" together with "+file.Name, text)
		if err != nil {
			return nil, err
		}
	}
	merged.own = own
	return merged, nil
}

// parseMerged names no line, since no file has this text.
func parseMerged(name string, text []byte) (*Policy, error) {
	var p Policy
	if toml.Unmarshal(text, &p) == nil {
		p.Mode = cmp.Or(p.Mode, Enforce)
		if bad := p.validate(); bad != nil {
			return nil, policyError(name, 0, bad.cause, bad.cure)
		}
	}
	return Parse(name, text)
}

// mergeTables takes two tables of a policy's shape.
func mergeTables(into, from map[string]any) {
	for key, value := range from {
		table, isTable := into[key].(map[string]any)
		list, isList := into[key].([]any)
		switch {
		case isTable:
			mergeTables(table, value.(map[string]any))
		case isList && !slices.Contains(commandKeys, key):
			for _, entry := range value.([]any) {
				if !slices.ContainsFunc(list, func(old any) bool { return reflect.DeepEqual(old, entry) }) {
					list = append(list, entry)
				}
			}
			into[key] = list
		default:
			into[key] = value
		}
	}
}

// Own returns the policy as its own file has it, without the drop-ins.
func (p *Policy) Own() *Policy { return cmp.Or(p.own, p) }
