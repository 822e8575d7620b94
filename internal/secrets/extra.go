package secrets

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/mitchellh/mapstructure"
	"github.com/pelletier/go-toml/v2"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/fault"
)

const (
	maxRulesFile = 1 << 20
	maxExtends   = 2 // gitleaks ignores the [extend] of a file that is this far down
	rulesCure    = "correct the file that `rules` names under [scan] in the policy"
)

// extraFile is one of an operator's files of rules.
type extraFile struct {
	ruleFile
	text []byte
}

// RulesFiles returns the path of a file of extra rules, and those that it extends, as far as they can be read.
func RulesFiles(path string) []string {
	paths := []string{path}
	files, _ := readChain(path) // New explains it
	for _, f := range files[:min(len(files), maxExtends)] {
		if f.Extend.Path != "" {
			paths = append(paths, f.Extend.Path)
		}
	}
	return paths
}

// readRules reads extra rules as gitleaks would, and returns all their text too. They can only add
// findings: their allowlists apply to them alone, and the built-in rules stay as they are.
func readRules(path string) ([]byte, []ruleSpec, error) {
	files, err := readChain(path)
	if err != nil {
		return nil, nil, err
	}
	var text []byte
	var all ruleFile
	for _, f := range slices.Backward(files) {
		text = fmt.Appendf(text, "%d\n%s", len(f.text), f.text)
		all.extendWith(f.ruleFile)
	}
	all.Rules = slices.DeleteFunc(all.Rules, func(r ruleSpec) bool { return r.repeatsStock() })
	all.spreadAllowlists()
	if err := all.validate(); err != nil {
		return nil, nil, fault.New(rulesCure, "%s: %w", path, err)
	}
	return text, all.Rules, nil
}

// readChain returns a file, and then each that the one before extends. With an error come those that were read.
func readChain(path string) (files []extraFile, err error) {
	for path != "" && len(files) <= maxExtends {
		file, err := readFile(path)
		if err != nil {
			return files, err
		}
		files, path = append(files, file), file.Extend.Path
	}
	return files, nil
}

func readFile(path string) (extraFile, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return extraFile{}, fault.New(rulesCure, "read the scan's rules: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxRulesFile {
		return extraFile{}, fault.New(rulesCure, "%s: the scan's rules must be a regular file of at most 1 MiB", path)
	}
	text, err := io.ReadAll(io.LimitReader(f, maxRulesFile))
	if err != nil {
		return extraFile{}, fault.New(rulesCure, "read the scan's rules: %w", err)
	}
	file := extraFile{text: bytes.ReplaceAll(bom.Decode(text), []byte("\r\n"), []byte("\n"))}
	err = file.decode()
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return extraFile{}, fault.New(rulesCure, "%s:%d: %w", path, line, err)
	}
	if err != nil {
		return extraFile{}, fault.New(rulesCure, "%s: %w", path, err)
	}
	// gitleaks starts from the working directory, which a task may have chosen.
	if filepath.IsAbs(file.Extend.Path) {
		file.Extend.Path = filepath.Clean(file.Extend.Path)
	} else if file.Extend.Path != "" {
		file.Extend.Path = filepath.Join(filepath.Dir(path), file.Extend.Path)
	}
	return file, nil
}

var quotedKey = lazily(`'([\w.\[\]]+)'`)

// decode is as lenient as viper, which gitleaks reads with: keys may have any case or be unknown,
// one value stands for a list, and a number may be quoted.
func (f *extraFile) decode() error {
	err := bounded.CheckTOML(f.text)
	if err != nil {
		return err
	}
	var tree map[string]any
	err = toml.Unmarshal(f.text, &tree)
	if err != nil {
		return err
	}
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: &f.ruleFile, WeaklyTypedInput: true, DecodeHook: mapstructure.StringToSliceHookFunc(",")})
	if err != nil {
		return err
	}
	err = decoder.Decode(tree)
	if err == nil {
		return nil
	}
	key := "a key"
	if m := quotedKey().FindStringSubmatch(err.Error()); m != nil { // the rest of it speaks of Go's types
		key = strings.ToLower(m[1])
	}
	return fmt.Errorf("%s has the wrong kind of value", key)
}

// extendWith lays a file over the ones that it extends. A rule that has no base among them, and
// no pattern of its own, is taken to extend the built-in rule with its id.
func (f *ruleFile) extendWith(top ruleFile) {
	base := slices.DeleteFunc(f.Rules, func(r ruleSpec) bool { return slices.Contains(top.Extend.DisabledRules, r.ID) })
	f.Rules = slices.Clone(base)
	for _, r := range top.Rules {
		parents := base
		if r.indexIn(base) < 0 && (top.Extend.UseDefault || r.Regex == "" && r.Path == "") {
			parents = stockRules()
		}
		if i := r.indexIn(parents); i >= 0 {
			r = r.over(parents[i])
		}
		f.Rules = append(slices.DeleteFunc(f.Rules, func(old ruleSpec) bool { return old.ID == r.ID }), r) // of two, the later counts
	}
	f.Allowlists = slices.Concat(f.Allowlists, top.Allowlists, listOf(top.Allowlist))
}

func (r ruleSpec) indexIn(rules []ruleSpec) int {
	return slices.IndexFunc(rules, func(other ruleSpec) bool { return other.ID == r.ID })
}

// over returns base with r's changes.
func (r ruleSpec) over(base ruleSpec) ruleSpec {
	base.Regex, base.Path = cmp.Or(r.Regex, base.Regex), cmp.Or(r.Path, base.Path)
	base.SecretGroup, base.Entropy = cmp.Or(r.SecretGroup, base.SecretGroup), cmp.Or(r.Entropy, base.Entropy)
	base.Keywords = slices.Concat(base.Keywords, r.Keywords)
	base.Allowlists = slices.Concat(base.Allowlists, r.Allowlists, listOf(r.Allowlist))
	return base
}

// repeatsStock reports whether a rule finds no more than gitleaks' of that id, which is built in and graded.
func (r ruleSpec) repeatsStock() bool {
	i := r.indexIn(stockRules())
	if i < 0 {
		return false
	}
	stock := stockRules()[i]
	newWord := func(word string) bool { return !slices.Contains(stock.Keywords, strings.ToLower(word)) }
	return r.Regex == stock.Regex && r.Path == stock.Path && r.SecretGroup == stock.SecretGroup && r.Entropy >= stock.Entropy && !slices.ContainsFunc(r.Keywords, newWord)
}

func (f *ruleFile) validate() error {
	known := slices.Concat(builtinRules(), f.Rules)
	for _, r := range f.Rules {
		if strings.TrimSpace(r.ID) == "" {
			return errors.New("a rule has no id")
		}
		err := r.validate(known)
		if err != nil {
			return fmt.Errorf("rule %q: %w", r.ID, err)
		}
	}
	return nil
}

func (r ruleSpec) validate(known []ruleSpec) error {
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
		if i == 0 && pattern != "" && r.SecretGroup > re.NumSubexp() {
			return fmt.Errorf("its regex has no group %d", r.SecretGroup)
		}
	}
	for _, required := range r.Required {
		if (ruleSpec{ID: required.ID}).indexIn(known) < 0 {
			return fmt.Errorf("it requires %q, which is no rule", required.ID)
		}
	}
	return nil
}
