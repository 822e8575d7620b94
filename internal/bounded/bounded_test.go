package bounded

import (
	"fmt"
	"strings"
	"testing"
)

func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestOnlyTOMLThatIsSlowToDecodeIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		text    string
		refused bool
	}{
		"keys":                {numbered("k%d=1\n", 20_000), true},
		"tables":              {numbered("[k%d]\n", 20_000), true},
		"lists":               {numbered("[[k%d]]\n", 20_000), true},
		"keys in an entry":    {"[[a]]\n" + numbered("k%d=1\n", 20_000), true},
		"an inline table":     {"a={" + numbered("k%d=1,", 20_000) + "z=1}", true},
		"a dotted key":        {strings.Repeat("a.", 20_000) + "a=1", true},
		"entries after keys":  {numbered("k%d=1\n", 3000) + strings.Repeat("[[a]]\n", 20_000), true},
		"a long list":         {"a=[" + strings.Repeat("1,", 2<<20) + "]", true},
		"a large lockfile":    {numbered("[[package]]\nname='p%d'\nversion='1.0.0'\n", 30_000), false},
		"alternating entries": {numbered("[[keep]]\npath='/%d'\n[[rule]]\nid='a'\n", 20_000), false},
		"inline entries":      {"keep=[" + numbered("{path='/%d',why='a'},", 20_000) + "]", false},
		"many features":       {"[features]\n" + numbered("f%d=[]\n", 3000), false},
		"bad syntax":          {"a=[", false},
	} {
		if err := CheckTOML([]byte(c.text)); (err != nil) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestJSONIsCountedOutsideItsStrings(t *testing.T) {
	for text, refused := range map[string]bool{
		`{"a":[1,2,3],"b":"\",,,,[[{{::"}`: false,
		`{"a":[1,2,3,4]}`:                  true,
		`{"a":"\\","b":[{},{}]}`:           true,
		`{"a":1,"b":2,"c":3}`:              true,
	} {
		if err := CheckJSON([]byte(text), JSONLimits{Items: 3, Members: 2}); (err != nil) != refused {
			t.Errorf("%s: %v", text, err)
		}
	}
}
