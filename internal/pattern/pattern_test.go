package pattern

import (
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"
)

func TestAGlobCoversWhatItMatchesAndAllBelow(t *testing.T) {
	path := func(names ...string) *rapid.Generator[[]string] {
		return rapid.SliceOfN(rapid.SampledFrom(names), 1, 5)
	}
	rapid.Check(t, func(t *rapid.T) {
		pattern := "/" + strings.Join(path("a", "b", "*", "**", "a*", "{a,b/c}", "{c,{a,ab}}", "[ab]", `\*`).Draw(t, "pattern"), "/")
		names := path("a", "b", "c", "ab", "*").Draw(t, "path")
		want := false
		for i := range names {
			prefix := "/" + strings.Join(names[:i+1], "/")
			for _, plain := range Alternatives(pattern) {
				for strings.HasSuffix(plain, "/**") && plain != "/**" {
					plain = strings.TrimSuffix(plain, "/**") // a folder is kept with what is in it
				}
				want = want || doublestar.MatchUnvalidated(plain, prefix)
			}
		}
		if got := Compile(pattern).At(strings.Join(names, "/")).Covered(); got != want {
			t.Fatalf("%v, want %v", got, want)
		}
	})
}

func TestBracesAreSpeltOut(t *testing.T) {
	if got, want := strings.Join(Alternatives(`/{a,b/{c,d}}\{x,y\}{,.z}`), " "), `/a\{x,y\} /a\{x,y\}.z /b/c\{x,y\} /b/c\{x,y\}.z /b/d\{x,y\} /b/d\{x,y\}.z`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestSpellingDoesNotMatter(t *testing.T) {
	for _, glob := range []string{"/a/logs", "/a/./logs", "//a//logs", "/a/logs/", "/a/logs/.", "/a/{x,./logs/}", "/./a/logs/**/"} {
		if !Path(glob, "/a/logs") || Path(glob, "/a") || Path(glob, "/a/logs2") {
			t.Errorf("%s does not match just /a/logs", glob)
		}
	}
}

func TestBasesEndAtTheFirstWildcard(t *testing.T) {
	if got := strings.Join(Bases(`/a/{b\*/./c,d/*/e}/`), " "); got != "/a/b*/c /a/d" {
		t.Errorf("got %s", got)
	}
}
