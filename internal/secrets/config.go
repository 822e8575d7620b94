package secrets

import (
	_ "embed" // for scrub's own rules
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	"github.com/zricethezav/gitleaks/v8/config"
)

//go:embed rules.toml
var ownRules string

//go:embed tokens.toml
var ownTokens string

// ruleFile is gitleaks' configuration format. Its own loader goes through a
// global viper, panics on a bad regex and compiles every rule up front.
type ruleFile struct {
	Extend struct {
		UseDefault    bool
		Path          string
		DisabledRules []string
	}
	Rules      []ruleSpec
	Allowlist  *allowSpec
	Allowlists []allowSpec
}

type ruleSpec struct {
	ID, Description, Path, Regex string
	SecretGroup                  int
	Entropy                      float64
	Keywords, Tags               []string
	Allowlist                    *allowSpec
	Allowlists                   []allowSpec
	SkipReport                   bool
	Required                     []struct {
		ID                         string
		WithinLines, WithinColumns *int
	}

	valueAt func(text []byte, keyword int) (span, bool) // in place of a regex
	builtin bool
	yields  bool // to any other rule's match within its own, whose fingerprint a policy may hold
}

type allowSpec struct {
	Description, Condition, RegexTarget             string
	Commits, Paths, Regexes, StopWords, TargetRules []string
}

func (a allowSpec) needsAll() bool {
	return strings.EqualFold(a.Condition, "and") || a.Condition == "&&"
}

func listOf(a *allowSpec) []allowSpec {
	if a == nil {
		return nil
	}
	return []allowSpec{*a}
}

// spreadAllowlists gives each rule every allowlist that applies to it.
func (f *ruleFile) spreadAllowlists() {
	for i := range f.Rules {
		r := &f.Rules[i]
		r.Allowlists, r.Allowlist = slices.Concat(r.Allowlists, listOf(r.Allowlist)), nil
		for _, a := range slices.Concat(f.Allowlists, listOf(f.Allowlist)) {
			if len(a.TargetRules) == 0 || slices.Contains(a.TargetRules, r.ID) {
				r.Allowlists = append(r.Allowlists, a)
			}
		}
	}
}

// parseBuiltin reads a file of rules that is compiled in.
func parseBuiltin(text string) *ruleFile {
	var file ruleFile
	err := toml.Unmarshal([]byte(text), &file)
	if err != nil {
		panic(err)
	}
	file.spreadAllowlists()
	return &file
}

var (
	stockFile = sync.OnceValue(func() *ruleFile { return parseBuiltin(config.DefaultConfig) })
	builtin   = sync.OnceValue(func() *ruleSet { return newRuleSet(builtinRules()) })
)

// stockRules are gitleaks' rules as it has them.
func stockRules() []ruleSpec { return stockFile().Rules }

// builtinRules are gitleaks' rules, hardened, and then ours.
var builtinRules = sync.OnceValue(func() []ruleSpec {
	own, tokens := parseBuiltin(ownRules).Rules, parseBuiltin(ownTokens).Rules
	for i := range own {
		own[i].Allowlists = append(own[i].Allowlists, *stockFile().Allowlist)
		own[i].yields = own[i].ID == "http-bearer-auth"
	}
	for i := range tokens {
		tokens[i].Entropy, tokens[i].yields = 3, true
	}
	all := slices.Concat(stockRules(), own, tokens, []ruleSpec{assignmentRule})
	for i := range all {
		all[i].builtin = true
		harden(&all[i])
		takeWholeKey(&all[i])
	}
	return all
})

// takeWholeKey mends the rules of gitleaks whose secret is a part that many keys share.
// With that, one fingerprint would accept them all, and a mask would leave the key.
func takeWholeKey(r *ruleSpec) {
	switch r.ID {
	case "aws-amazon-bedrock-api-key-short-lived":
		r.Regex += `[A-Za-z0-9+/]*={0,2}`
	case "jwt-base64", "microsoft-teams-webhook":
		r.Regex = "(" + r.Regex + ")"
	}
}

// harden makes a rule find more, and never less.
func harden(r *ruleSpec) {
	// In a binary file or an environment, a control byte ends a token too.
	end := `(?:[\x00-\x20\x60'";]|\\[nr]|$)`
	if hasPrefix(r) {
		// In JSON, XML or a transcript, so do punctuation and an escaped quote; and an escape may come before it.
		end = `(?:\\[nr]|[\x00-\x20\x60'";,)\]}<>&\\]|$)`
		r.Regex = strings.Replace(r.Regex, `\b(`, `(?:\b|\\[nrt])(`, 1)
	}
	r.Regex = strings.ReplaceAll(r.Regex, `(?:[\x60'"\s;]|\\[nr]|$)`, end)
	var kept []allowSpec
	for _, a := range r.Allowlists {
		if len(a.Paths) > 0 && a.needsAll() {
			continue
		}
		a.Paths = nil // a file's name excuses nothing
		if !r.generic() {
			a.StopWords = nil // they only lower the confidence; see madeUp
		}
		if i := slices.Index(a.Regexes, `(?i)^true|false|null$`); i >= 0 {
			a.Regexes = slices.Clone(a.Regexes)
			a.Regexes[i] = `(?i)^(?:true|false|null)$` // as written, it excuses any token that contains "false"
		}
		kept = append(kept, a)
	}
	r.Allowlists = kept
}

// hasPrefix reports whether one of gitleaks' rules starts with a prefix too long to be met by chance.
func hasPrefix(r *ruleSpec) bool {
	const shortest = 3
	return strings.HasPrefix(strings.TrimPrefix(r.Regex, "(?i)"), `\b(`) &&
		!slices.Contains([]string{"facebook-access-token", "sourcegraph-access-token"}, r.ID) && // these also match bare digits
		!slices.ContainsFunc(r.Keywords, func(word string) bool { return len(word) < shortest })
}
