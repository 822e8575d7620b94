package rules

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"pgregory.net/rapid"

	"github.com/scrub/scrub/internal/pattern"
)

func idOf(r *Rule) string {
	if r == nil {
		return ""
	}
	return r.ID
}

func TestEmbeddedFilesHaveOnlyKnownKeys(t *testing.T) {
	entries, err := catalogueFiles.ReadDir("catalogue")
	if err != nil || len(entries) == 0 {
		t.Fatal(entries, err)
	}
	for _, entry := range entries {
		text, _ := catalogueFiles.ReadFile("catalogue/" + entry.Name())
		if err := toml.NewDecoder(strings.NewReader(string(text))).DisallowUnknownFields().Decode(&catalogueData{}); err != nil {
			t.Errorf("%s: %v", entry.Name(), err)
		}
	}
}

// A hit must reach its own rule past all the others.
func TestEveryRuleIsTrueToItsExamples(t *testing.T) {
	x := NewCatalogue(exampleHome, nil, exampleVariable).index()
	if bad := unique("rule", "id", x.rules, func(r Rule) string { return r.ID }); bad != nil {
		t.Error(bad.cause)
	}
	for _, rule := range x.rules {
		bare := rule
		bare.Hits, bare.Spares = nil, nil
		if bad := checkRule("rule", bare); bad != nil {
			t.Errorf("%s: %s", rule.ID, bad.cause)
		}
		if len(rule.Hits) == 0 || len(rule.Spares) == 0 || !strings.HasSuffix(rule.Risk, ".") || strings.Contains(rule.Risk, ". ") {
			t.Errorf("%s needs hits, spares and a risk of one sentence", rule.ID)
		}
		for _, hit := range rule.Hits {
			if got := idOf(x.example(hit)); got != rule.ID {
				t.Errorf("%s: its hit %s goes to %q", rule.ID, hit, got)
			}
		}
		for _, spare := range rule.Spares {
			if idOf(x.example(spare)) == rule.ID {
				t.Errorf("%s matches its spare %s", rule.ID, spare)
			}
		}
	}
}

func TestEveryMoveTakesItsRuleAlong(t *testing.T) {
	unmoved := NewCatalogue(exampleHome, nil, nil).index()
	moved := NewCatalogue(exampleHome, nil, exampleVariable).index()
	for variable, places := range builtin().Moves {
		if moved.variable(variable) == nil {
			t.Errorf("no rule explains the variable %s", variable)
		}
		carried := false
		for _, rule := range moved.rules {
			for _, hit := range rule.Hits {
				if pattern.Within(places[0], hit) {
					there := "$" + variable + hit[len(places[0]):]
					carried = carried || idOf(moved.example(there)) == rule.ID && idOf(unmoved.example(there)) != rule.ID
				}
			}
		}
		if !carried {
			t.Errorf("%s moves no rule's hit", variable)
		}
	}
}

func TestFile(t *testing.T) {
	env := map[string]string{
		"KUBECONFIG": "/a/one:/b/two:relative", "KRB5CCNAME": "FILE:/x/ticket", "HISTFILE": "/dev/null",
		"CODEX_HOME": "/home/[ci]", "GNUPGHOME": "/tmp", "CLOUDSDK_CONFIG": "/", "AZURE_CONFIG_DIR": "~/az*/",
	}
	extra := []Rule{
		{ID: "mine", Paths: []string{"**/*.customers", "**/.npmrc", "~/exports/**"}},
		{ID: "vault-token", Paths: []string{"~/elsewhere"}},
	}
	c := NewCatalogue("/home/[ci]/", extra, func(name string) string { return env[name] })
	for name, want := range map[string]string{
		"/home/[ci]/.pypirc":          "python-index-login",
		"/home/c/.aws":                "", // the home is not a glob
		"/home/[ci]":                  "",
		"/":                           "",
		"":                            "",
		"/home/[ci]/.aws/deep/\xff\n": "aws-login",
		"/a/one":                      "kube-login",
		"/b/two":                      "kube-login",
		"/relative":                   "",
		"/home/[ci]/.kube/config":     "kube-login", // the default place stays known
		"/x/ticket":                   "kerberos-tickets",
		"/dev/null":                   "",
		"/home/[ci]/auth.json":        "codex-login",
		"/home/[ci]/notes":            "", // a variable that points at the home does not claim it all
		"/tmp/notes":                  "",
		"/home/[ci]/az*/token":        "azure-login",
		"/home/[ci]/azure/token":      "",
		"/w/2026.customers":           "mine",
		"/home/[ci]/.npmrc":           "mine",
		"/home/[ci]/exports/a":        "mine",
		"/home/[ci]/exports/.netrc":   "netrc",
		"/home/[ci]/.vault-token":     "",
		"/home/[ci]/elsewhere":        "vault-token",
		// The last name of an editor's backup or a log does not make a key harmless.
		"/home/[ci]/.ssh/deploy~":         "ssh-keys",
		"/home/[ci]/.config/gcloud/a.log": "gcloud-login",
		"/home/[ci]/.claude/debug/a.log":  "claude-records",
	} {
		if got := idOf(c.File(name)); got != want {
			t.Errorf("File(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestIndexAgreesWithDoublestar(t *testing.T) {
	parts := func(choices ...string) *rapid.Generator[[]string] {
		return rapid.SliceOfN(rapid.SampledFrom(choices), 1, 5)
	}
	rapid.Check(t, func(t *rapid.T) {
		glob := "/" + strings.Join(parts("a", "ab", "*", "**", "a*", "*b", "?", "[ab]", "[!a]b", "{a,b/a}", `\*`, "a{,b}").Draw(t, "glob"), "/") + "/b"
		x := newIndex([]Rule{{Paths: []string{glob}}}, nil, "/", nil)
		name, want := "", false
		for _, part := range append(parts("a", "b", "ab", "bb", "*").Draw(t, "name"), "b") {
			name += "/" + part
			want = want || pattern.Name(glob, name)
			if got := x.file(name) != nil; got != want {
				t.Fatalf("%s on %s: got %v", glob, name, got)
			}
		}
	})
}

func TestCatalogueIsSafeForConcurrentUse(t *testing.T) {
	c := NewCatalogue("/h", nil, nil)
	got := make([]*Rule, 8)
	var all sync.WaitGroup
	for i := range got {
		all.Go(func() { got[i] = c.File("/h/.netrc") })
	}
	all.Wait()
	if got[0] == nil || len(slices.Compact(got)) != 1 {
		t.Errorf("got %v, want one rule", got)
	}
}

func TestAPolicyRuleOutranksASecretLookingName(t *testing.T) {
	c := NewCatalogue("/h", []Rule{{ID: "mine", Variables: []string{"SORT_*"}}}, nil)
	if got := []string{idOf(c.Variable("SORT_KEY")), idOf(c.Variable("SHORT_KEY"))}; !reflect.DeepEqual(got, []string{"mine", secretRule}) {
		t.Error(got)
	}
}

func BenchmarkFile(b *testing.B) {
	c := NewCatalogue("/home/ci", nil, nil)
	c.File("/")
	for b.Loop() {
		c.File("/home/ci/work/project/internal/server/handler.go")
	}
}

func BenchmarkIndex(b *testing.B) {
	for b.Loop() {
		NewCatalogue("/home/ci", nil, nil).File("/")
	}
}
