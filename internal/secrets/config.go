package secrets

import (
	"bytes"
	_ "embed" // for scrub's own rules
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/bounded"

	"github.com/pelletier/go-toml/v2"
	"github.com/zricethezav/gitleaks/v8/config"

	"github.com/scrub/scrub/internal/fault"
)

const maxRulesFile = 1 << 20

//go:embed rules.toml
var ownRules string

//go:embed tokens.toml
var ownTokens string

// ruleFile is gitleaks' configuration format. Its own loader goes through a
// global viper, panics on a bad regex and compiles every rule up front.
type ruleFile struct {
	Title, Description, MinVersion string

	Extend struct {
		UseDefault    bool
		Path, URL     string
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

// parseRules returns a file's rules, each with every allowlist that applies to it.
func parseRules(text []byte) (*ruleFile, error) {
	if err := bounded.CheckTOML(text); err != nil {
		return nil, err
	}
	var file ruleFile
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&file); err != nil {
		return nil, err
	}
	if file.Allowlist != nil {
		file.Allowlists = append(file.Allowlists, *file.Allowlist)
	}
	for i := range file.Rules {
		r := &file.Rules[i]
		if r.Allowlist != nil {
			r.Allowlists = append(r.Allowlists, *r.Allowlist)
		}
		for _, a := range file.Allowlists {
			if len(a.TargetRules) == 0 || slices.Contains(a.TargetRules, r.ID) {
				r.Allowlists = append(r.Allowlists, a)
			}
		}
	}
	return &file, nil
}

var builtin = sync.OnceValue(func() *ruleSet { return newRuleSet(builtinRules()) })

// builtinRules are gitleaks' rules, hardened, and then ours.
var builtinRules = sync.OnceValue(func() []ruleSpec {
	stock, errStock := parseRules([]byte(config.DefaultConfig))
	own, errOwn := parseRules([]byte(ownRules))
	tokens, errTokens := parseRules([]byte(ownTokens))
	if err := errors.Join(errStock, errOwn, errTokens); err != nil {
		panic(err) // the texts are compiled in
	}
	for i := range own.Rules {
		own.Rules[i].Allowlists = append(own.Rules[i].Allowlists, *stock.Allowlist)
		own.Rules[i].yields = own.Rules[i].ID == "http-bearer-auth"
	}
	for i := range tokens.Rules {
		tokens.Rules[i].Entropy, tokens.Rules[i].yields = 3, true
	}
	all := slices.Concat(stock.Rules, own.Rules, tokens.Rules)
	for i := range all {
		all[i].builtin = true
		harden(&all[i])
	}
	return all
})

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

// readRules reads extra rules. They can only add findings: their allowlists
// apply to them alone, and they cannot replace or disable a built-in rule.
func readRules(path string) ([]byte, []ruleSpec, error) {
	const cure = "correct the file that `rules` names under [scan] in the policy"
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fault.New(cure, "read the scan's rules: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxRulesFile {
		return nil, nil, fault.New(cure, "%s: the scan's rules must be a regular file of at most 1 MiB", path)
	}
	text, err := io.ReadAll(io.LimitReader(f, maxRulesFile))
	if err != nil {
		return nil, nil, fault.New(cure, "read the scan's rules: %w", err)
	}
	text = bytes.ReplaceAll(bom.Decode(text), []byte("\r\n"), []byte("\n"))
	file, err := parseRules(text)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return nil, nil, fault.New(cure, "%s:%d: unknown key %q", path, line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return nil, nil, fault.New(cure, "%s:%d: %w", path, line, err)
	}
	if err == nil {
		err = file.validate()
	}
	if err != nil {
		return nil, nil, fault.New(cure, "%s: %w", path, err)
	}
	return text, file.Rules, nil
}

func (f *ruleFile) validate() error {
	if f.Extend.Path != "" || f.Extend.URL != "" || len(f.Extend.DisabledRules) > 0 {
		return errors.New("[extend] may only say useDefault; the built-in rules always apply")
	}
	if len(f.Rules) == 0 {
		return errors.New("it has no [[rules]]")
	}
	taken := map[string]bool{}
	for _, r := range builtinRules() {
		taken[r.ID] = true
	}
	for i, r := range f.Rules {
		if strings.TrimSpace(r.ID) == "" {
			return fmt.Errorf("rule %d has no id", i+1)
		}
		if taken[r.ID] {
			return fmt.Errorf("there is already a rule %q", r.ID)
		}
		taken[r.ID] = true
	}
	for _, r := range f.Rules {
		if err := r.validate(taken); err != nil {
			return fmt.Errorf("rule %q: %w", r.ID, err)
		}
	}
	return nil
}

func (r ruleSpec) validate(known map[string]bool) error {
	if r.Regex == "" && r.Path == "" {
		return errors.New("it needs a regex or a path")
	}
	patterns := []string{r.Regex, r.Path}
	for _, a := range r.Allowlists {
		if !slices.Contains([]string{"", "secret", "match", "line"}, a.RegexTarget) {
			return fmt.Errorf("regexTarget %q is not secret, match or line", a.RegexTarget)
		}
		if !slices.Contains([]string{"", "and", "&&", "or", "||"}, strings.ToLower(a.Condition)) {
			return fmt.Errorf("condition %q is not AND or OR", a.Condition)
		}
		if len(a.Commits)+len(a.Paths)+len(a.Regexes)+len(a.StopWords) == 0 {
			return errors.New("an allowlist is empty")
		}
		patterns = slices.Concat(patterns, a.Paths, a.Regexes)
	}
	for i, pattern := range patterns {
		re, err := regexp.Compile(pattern)
		if err != nil {
			return err
		}
		if i == 0 && (r.SecretGroup < 0 || r.SecretGroup > re.NumSubexp()) {
			return fmt.Errorf("its regex has no group %d", r.SecretGroup)
		}
		if i == 0 && pattern != "" && re.MatchString("") {
			return errors.New("its regex matches the empty text")
		}
	}
	if slices.Contains(r.Keywords, "") {
		return errors.New("a keyword is empty")
	}
	for _, required := range r.Required {
		if !known[required.ID] {
			return fmt.Errorf("it requires %q, which is no rule", required.ID)
		}
	}
	return nil
}
