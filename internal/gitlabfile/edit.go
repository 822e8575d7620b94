// Package gitlabfile edits the text of a GitLab runner's configuration, and knows what the runner writes there itself.
package gitlabfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// Name is the file's, in the runner's folder.
const Name = "config.toml"

// statement is a key with its value, a table's header or a comment.
type statement struct {
	start  int      // of its line
	runner int      // the [[runners]] table that it belongs to, or -1
	key    []string // below that table
}

func statements(text []byte) (all []statement, err error) {
	parser := unstable.Parser{KeepComments: true}
	parser.Reset(text)
	var table []string
	runners := 0
	for parser.NextExpression() {
		node := parser.Expression()
		s, at := statement{runner: -1}, node.Raw.Offset
		var path []string
		if node.Kind != unstable.Comment {
			for parts := node.Key(); parts.Next(); {
				path, at = append(path, string(parts.Node().Data)), parts.Node().Raw.Offset
			}
		}
		switch node.Kind {
		case unstable.KeyValue:
			path = slices.Concat(table, path)
		case unstable.Table, unstable.ArrayTable:
			table = path
			if slices.Equal(path, []string{"runners"}) {
				runners++
			}
		default:
		}
		if len(path) > 0 && path[0] == "runners" {
			s.runner, s.key = runners-1, path[1:]
		}
		s.start = bytes.LastIndexByte(text[:at], '\n') + 1
		all = append(all, s)
	}
	return all, parser.Error()
}

// SetKeys sets keys of one [[runners]] table, or deletes those that are nil, and leaves all other lines as they are.
func SetKeys(text []byte, runner int, keys map[string]any) ([]byte, error) {
	all, err := statements(text)
	if err != nil {
		return nil, err
	}
	added, err := runnerLines(keys, bytes.Contains(text, []byte("\r\n")))
	if err != nil {
		return nil, err
	}
	edited := bytes.Clone(text[:all[0].start])
	for i, s := range all {
		lines := text[s.start:]
		if i+1 < len(all) {
			lines = text[s.start:all[i+1].start]
		}
		switch {
		case s.runner == runner && len(s.key) == 0:
			edited = slices.Concat(edited, lines, added)
			added = nil
		case s.runner != runner || !slices.Contains(slices.Collect(maps.Keys(keys)), s.key[0]):
			edited = append(edited, lines...)
		}
	}
	if added != nil {
		return nil, errors.New("it has no table for the runner")
	}
	return edited, toml.Unmarshal(edited, &map[string]any{})
}

func runnerLines(keys map[string]any, crlf bool) ([]byte, error) {
	set := maps.Clone(keys)
	maps.DeleteFunc(set, func(_ string, value any) bool { return value == nil })
	var flat, indented bytes.Buffer
	if err := toml.NewEncoder(&flat).SetTablesInline(true).Encode(set); err != nil {
		return nil, err
	}
	for line := range strings.Lines(flat.String()) {
		if crlf {
			line = strings.Replace(line, "\n", "\r\n", 1)
		}
		fmt.Fprint(&indented, "  ", line)
	}
	return indented.Bytes(), nil
}
