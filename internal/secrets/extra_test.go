package secrets

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/viper"
	"github.com/zricethezav/gitleaks/v8/config"
)

// loadsInGitleaks goes the way of its command.
func loadsInGitleaks(text string) error {
	v := viper.New()
	v.SetConfigType("toml")
	err := v.ReadConfig(strings.NewReader(text))
	if err != nil {
		return err
	}
	var file config.ViperConfig
	err = v.Unmarshal(&file)
	if err != nil {
		return err
	}
	_, err = file.Translate()
	return err
}

func TestRulesThatGitleaksLoadsAreLoaded(t *testing.T) {
	const acme = "[[rules]]\nid = 'acme'\nregex = 'acme-(\\d{6})'\n"
	text := "acme-123456\nacme-000000\n" + token(1)
	for rules, want := range map[string]string{
		"":                                      "",
		"title = 'ours'\nminVersion = '8.20.0'": "",
		"[allowlist]\npaths = '.*'":             "",
		acme + "[[rules.allowlists]]\nregexes = '^0+$'":                                                                           "acme:1",
		acme + "[rules.allowlists]\nstopwords = 123456":                                                                           "acme:2",
		acme + "[rules.allowlist]\nRegexTarget = 'match'\nregexes = 'e-0'":                                                        "acme:1",
		acme + "keywords = 'other,acme'\ntags = 'basic'\nseverity = 'high'":                                                       "acme:1 acme:2",
		acme + "secretGroup = '1'\nentropy = '1.5'":                                                                               "acme:1",
		acme + "keywords = ['']\nentropy = 1":                                                                                     "acme:1",
		acme + "[[allowlists]]\ntargetRules = 'acme'\nregexes = '6$'":                                                             "acme:2",
		acme + "[[rules]]\nid = 'acme'\nregex = 'acme-0+'":                                                                        "acme:2",
		"[rules]\nID = 7\nRegex = '(?:acme-1\\d+)?'":                                                                              "7:1",
		"[[rules]]\nid = 'github-pat'\nregex = 'acme-1\\d+'":                                                                      "github-pat:1",
		"[extend]\nuseDefault = 'true'\ndisabledRules = 'github-pat'\n[[rules]]\nid = 'jwt'\n[[rules.allowlists]]\npaths = ['a']": "",
		config.DefaultConfig: "",
	} {
		err := loadsInGitleaks(rules)
		if err != nil {
			t.Fatalf("%.200q: gitleaks says %v", rules, err)
		}
		want = strings.TrimSpace(want + " github-pat:3")
		if got := found(t, scanner(t, Config{RulesFile: write(t, rules)}), "a", text); got != want {
			t.Errorf("%.200q: found %q, want %q", rules, got, want)
		}
	}
}

func TestACopyOfGitleaksRulesChangesNoGrade(t *testing.T) {
	s := scanner(t, Config{RulesFile: write(t, config.DefaultConfig)})
	if got := len(s.rules().rules); got != len(builtinRules()) {
		t.Errorf("it has %d rules, and %d are built in", got, len(builtinRules()))
	}
}

func TestAFileOfRulesExtendsOthers(t *testing.T) {
	top := write(t, "[extend]\npath = 'base.toml'\ndisabledRules = ['b']\n[[rules]]\nid = 'a'\n[[rules.allowlists]]\nregexes = ['2']")
	base := filepath.Join(filepath.Dir(top), "base.toml")
	if _, err := New(Config{RulesFile: top}); err == nil || !slices.Equal(RulesFiles(top), []string{top, base}) {
		t.Errorf("with its base missing: %v, and the files %q", err, RulesFiles(top))
	}
	versions := map[string]bool{}
	for _, more := range []string{"", "[extend]\npath = 'file'"} { // the second is a cycle
		err := os.WriteFile(base, []byte("[[rules]]\nid = 'a'\nregex = 'left\\d'\n[[rules]]\nid = 'b'\nregex = 'right\\d'\n"+more), 0o600)
		if err != nil {
			t.Fatal(err)
		}
		s := scanner(t, Config{RulesFile: top})
		versions[s.Version()] = true
		if got := found(t, s, "a", "left1\nleft2\nright1"); got != "a:1" {
			t.Errorf("found %q", got)
		}
	}
	if len(versions) != 2 {
		t.Error("a change to the base left the version alone")
	}
}
