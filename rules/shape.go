package rules

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// The decoder folds the case of keys, takes a bare number as nanoseconds and
// speaks of Go types. So a document's shape is checked here first, against the
// same struct tags.

// keysOf returns a table's keys in order, and the field behind each.
func keysOf(table reflect.Type) (keys []string, fields map[string]reflect.StructField) {
	fields = map[string]reflect.StructField{}
	for field := range table.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("toml"), ","); key != "" && key != "-" {
			keys, fields[key] = append(keys, key), field
		}
	}
	return keys, fields
}

// below extends a key such as "keep.2" by one part.
func below(key, part string) string {
	if key == "" {
		return part
	}
	return key + "." + part
}

func item(key string, index int) string { return below(key, strconv.Itoa(index)) }

// shown drops the indexes from a key: the line says which item is meant.
func shown(key string) string {
	parts := slices.DeleteFunc(strings.Split(key, "."), func(part string) bool { return strings.Trim(part, "0123456789") == "" })
	return strings.Join(parts, ".")
}

func checkTable(at string, table map[string]any, want reflect.Type) *problem {
	keys, fields := keysOf(want)
	for _, key := range slices.Sorted(maps.Keys(table)) {
		field, ok := fields[key]
		if !ok {
			return unknownKey(at, key, keys)
		}
		if bad := checkValue(below(at, key), table[key], field.Type); bad != nil {
			return bad
		}
	}
	return nil
}

func checkValue(at string, value any, want reflect.Type) *problem {
	if want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	unit, isUnit := reflect.New(want).Interface().(encoding.TextUnmarshaler)
	fits := false
	switch value := value.(type) {
	case string:
		if isUnit {
			if err := unit.UnmarshalText([]byte(value)); err != nil {
				return problemf(at, "write "+expected(at, want), "%s: %v", shown(at), err)
			}
		}
		if strings.Contains(value, "\x00") {
			return problemf(at, "remove it", "%s holds a NUL character", shown(at))
		}
		fits = isUnit || want.Kind() == reflect.String
	case bool:
		fits = want.Kind() == reflect.Bool
	case int64:
		fits = !isUnit && reflect.Zero(want).CanInt() && value >= 0
	case map[string]any:
		if want.Kind() == reflect.Struct {
			return checkTable(at, value, want)
		}
	case []any:
		fits = want.Kind() == reflect.Slice
		for i := 0; fits && i < len(value); i++ {
			if bad := checkValue(item(at, i), value[i], want.Elem()); bad != nil {
				return bad
			}
		}
	}
	if !fits {
		return problemf(at, "write "+expected(at, want), "%s has the wrong sort of value", shown(at))
	}
	return nil
}

// expected describes a type as the policy's author knows it.
func expected(at string, want reflect.Type) string {
	switch kind := want.Kind(); {
	case want == reflect.TypeFor[Duration]():
		return `a duration in quotes, such as "90m", "24h" or "30d"`
	case want == reflect.TypeFor[Size]():
		return `a size in quotes, such as "512MiB" or "2GB"`
	case kind == reflect.String:
		return "text in quotes"
	case kind == reflect.Bool:
		return "true or false, without quotes"
	case kind == reflect.Struct:
		return fmt.Sprintf("a table, under the heading [%s]", shown(at))
	case kind == reflect.Slice && want.Elem().Kind() == reflect.Struct:
		return fmt.Sprintf("each entry under its own heading [[%s]]", shown(at))
	case kind == reflect.Slice:
		return "a list in square brackets, each item " + expected(at, want.Elem())
	}
	return "a whole number from 0 up, without quotes"
}

func unknownKey(at, key string, keys []string) *problem {
	where, cure := "", "the keys here are "+strings.Join(keys, ", ")
	if at != "" {
		where = " in " + shown(at)
	}
	if near := nearest(key, keys); near != "" {
		cure = fmt.Sprintf("did you mean %q?", near)
	} else if home := homeOf(key); home != "" {
		cure = fmt.Sprintf("move %s %s", key, home)
	}
	return problemf(below(at, key), cure, "unknown key %.60q%s", key, where)
}

// homeOf says where a misplaced key belongs, or "" if no one place takes it.
func homeOf(key string) string {
	tables, fields := keysOf(reflect.TypeFor[Policy]())
	if slices.Contains(tables, key) {
		return "above the first [heading]"
	}
	var homes []string
	for _, name := range tables {
		table, heading := fields[name].Type, "["+name+"]"
		if table.Kind() == reflect.Slice {
			heading = "[" + heading + "]"
		}
		if table.Kind() == reflect.Slice || table.Kind() == reflect.Pointer {
			table = table.Elem()
		}
		if table.Kind() != reflect.Struct {
			continue
		}
		if keys, _ := keysOf(table); slices.Contains(keys, key) {
			homes = append(homes, heading)
		}
	}
	if len(homes) == 0 {
		return ""
	}
	return "under " + strings.Join(homes, " or ")
}

// nearest returns the choice that word is most likely a slip for, or "".
func nearest(word string, choices []string) string {
	if len(word) > 60 {
		return ""
	}
	best, least := "", min(len(word)/2, 2)+1
	for _, choice := range choices {
		if d := distance(strings.ToLower(word), choice); d < least {
			best, least = choice, d
		}
	}
	return best
}

// distance counts the insertions, deletions and substitutions from a to b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
