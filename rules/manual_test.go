package rules

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/sysfolder"
)

func manual(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../docs/reference/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualHasEveryKeyUnderItsTable(t *testing.T) {
	text := manual(t)
	section := func(title string) string {
		_, rest, _ := strings.Cut(text, title)
		body, _, _ := strings.Cut(rest, "\n## ")
		return body
	}
	var check func(body string, table reflect.Type)
	check = func(body string, table reflect.Type) {
		keys, fields := keysOf(table)
		for _, key := range keys {
			inner := fields[key].Type
			heading := "[" + key + "]"
			if inner.Kind() == reflect.Slice {
				heading = "[" + heading + "]"
			}
			if inner.Kind() == reflect.Slice || inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			switch {
			case inner.Kind() == reflect.Struct && table == reflect.TypeFor[Policy]():
				check(section("## `"+heading+"`"), inner)
			case inner.Kind() == reflect.Struct:
				check(body, inner)
			case !strings.Contains(body, "`"+key+"`"):
				t.Errorf("docs/reference/policy.md lacks the key %s of %s", key, table.Name())
			}
		}
	}
	check(section("## Top-level keys"), reflect.TypeFor[Policy]())
	for _, folder := range sysfolder.Names {
		if !strings.Contains(text, "`"+folder+"`") {
			t.Errorf("docs/reference/policy.md lacks the system folder %s", folder)
		}
	}
}

func TestTheManualsExamplesParse(t *testing.T) {
	examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(manual(t), -1)
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, example := range examples {
		text := example[1]
		if strings.HasPrefix(text, "[") {
			text = "restore = ['~']\n" + text
		}
		if _, err := Parse("example", []byte(text)); err != nil {
			t.Errorf("%v\n%s", err, text)
		}
	}
}
