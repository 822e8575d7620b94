package secrets

import (
	"bytes"
	"context"
	"encoding/base64"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rs/zerolog"
	"github.com/zricethezav/gitleaks/v8/config"
	"github.com/zricethezav/gitleaks/v8/detect"
	"github.com/zricethezav/gitleaks/v8/logging"
)

// ruleSet is a list of rules with the index of their keywords.
type ruleSet struct {
	rules    []*rule
	keywords *keywords
	paths    func() []*regexp.Regexp // every pattern that looks at a file's name
	compiled sync.Map                // *regexp.Regexp by its text; rules share allowlists
}

// rule compiles each of its parts on first use.
type rule struct {
	ruleSpec
	path     func() *regexp.Regexp
	gate     func() *gate
	literals func() []literal // its keywords
	detector func() *detect.Detector
}

// silence stops gitleaks' global logger, which prints secrets at debug level.
var silence = sync.OnceFunc(func() { logging.Logger = zerolog.Nop() })

func newRuleSet(specs []ruleSpec) *ruleSet {
	silence()
	set := &ruleSet{}
	var paths []string
	words := make([][]string, len(specs))
	for i, spec := range specs {
		r := &rule{ruleSpec: spec}
		r.path = sync.OnceValue(func() *regexp.Regexp { return set.compile(r.Path) })
		r.gate = sync.OnceValue(func() *gate { return newGate(r.ruleSpec, set.keywords) })
		r.literals = sync.OnceValue(func() (all []literal) {
			for _, word := range r.Keywords {
				all = append(all, set.keywords.literal([]byte(word)))
			}
			return all
		})
		r.detector = sync.OnceValue(func() *detect.Detector { return set.newDetector(r.ruleSpec, specs) })
		set.rules, words[i] = append(set.rules, r), spec.Keywords
		if spec.Path != "" {
			paths = append(paths, spec.Path)
		}
		for _, a := range spec.Allowlists {
			paths = append(paths, a.Paths...)
		}
		if spec.Regex == "" && spec.valueAt == nil || spec.SkipReport {
			words[i] = nil
		} else if len(spec.Keywords) == 0 {
			words[i] = []string{""}
		}
	}
	set.keywords = newKeywords(words)
	set.paths = sync.OnceValue(func() []*regexp.Regexp { return set.compileAll(paths) })
	return set
}

func (set *ruleSet) compile(pattern string) *regexp.Regexp {
	if pattern == "" {
		return nil
	}
	re, ok := set.compiled.Load(pattern)
	if !ok {
		re, _ = set.compiled.LoadOrStore(pattern, regexp.MustCompile(pattern)) // extra rules were validated
	}
	return re.(*regexp.Regexp)
}

func (set *ruleSet) compileAll(patterns []string) (all []*regexp.Regexp) {
	for _, pattern := range patterns {
		if pattern != "" {
			all = append(all, set.compile(pattern))
		}
	}
	return all
}

// newDetector returns gitleaks' detector for one rule, and any that it requires.
func (set *ruleSet) newDetector(spec ruleSpec, all []ruleSpec) *detect.Detector {
	main := set.translate(spec)
	main.RuleID = "" // "generic" in it would start a search for better findings, in quadratic time
	rules := map[string]config.Rule{}
	for _, required := range spec.Required {
		main.RequiredRules = append(main.RequiredRules, &config.Required{RuleID: required.ID, WithinLines: required.WithinLines, WithinColumns: required.WithinColumns})
		var last ruleSpec // an operator's rule may have the id of a built-in one
		for _, r := range all {
			if r.ID == required.ID {
				last = r
			}
		}
		part := set.translate(last)
		part.SkipReport = true
		rules[required.ID] = part
	}
	rules[""] = main
	d := detect.NewDetector(config.Config{Rules: rules})
	d.IgnoreGitleaksAllow = true
	return d
}

// translate leaves out the keywords, which were looked for in the whole text.
// It does not call Validate, whose index of stop words takes longer to build
// than most scans do.
func (set *ruleSet) translate(spec ruleSpec) config.Rule {
	r := config.Rule{RuleID: spec.ID, Regex: set.compile(spec.Regex), Path: set.compile(spec.Path), SecretGroup: spec.SecretGroup, Entropy: spec.Entropy}
	for _, a := range spec.Allowlists {
		list := &config.Allowlist{Commits: a.Commits, RegexTarget: a.RegexTarget, Paths: set.compileAll(a.Paths), Regexes: set.compileAll(a.Regexes)}
		if a.needsAll() {
			list.MatchCondition = config.AllowlistMatchAnd
		}
		for _, word := range a.StopWords {
			list.StopWords = append(list.StopWords, strings.ToLower(word))
		}
		r.Allowlists = append(r.Allowlists, list)
	}
	return r
}

// confirm has gitleaks' detector judge one part of text.
func (r *rule) confirm(ctx context.Context, name string, text []byte, part span) (matches []match) {
	excerpt := string(text[part.start:part.end])
	if part.end < len(text) {
		excerpt += "\x7f" // so that "$" does not match at the cut
	}
	at, line := 0, 0
	for _, f := range r.detector().DetectContext(ctx, detect.Fragment{Raw: excerpt, FilePath: name}) { //nolint:staticcheck // Detect takes no other type
		// The detector's columns are unreliable, so find the match again from its line on.
		for ; line < f.StartLine; line++ {
			at += strings.IndexByte(excerpt[at:], '\n') + 1
		}
		at += max(0, strings.Index(excerpt[at:], f.Match))
		start := at + max(0, strings.LastIndex(f.Match, f.Secret))
		if f.Secret != "" && r.admits(f.Secret) {
			where := span{min(part.start+start, part.end), min(part.start+start+len(f.Secret), part.end)}
			matches = append(matches, match{span: where, rule: r, secret: f.Secret, rest: restOfWord(text, where.end), random: r.assigns()})
		}
		at = min(len(excerpt), at+len(f.Match))
		line = f.StartLine + strings.Count(f.Match, "\n")
	}
	return matches
}

// admits applies the test that a built-in rule's tag names, and that no regex can make.
func (r *rule) admits(secret string) bool {
	switch {
	case !r.builtin:
		return true
	case slices.Contains(r.Tags, "basic"):
		return isBasic(secret)
	case slices.Contains(r.Tags, "scattered"):
		return scattered(secret)
	}
	return !r.assigns() || randomPassword(secret)
}

// restOfWord returns what follows an offset that lies in the middle of a word.
func restOfWord(text []byte, at int) string {
	const longest = 4096
	inWord := func(b byte) bool { return isBase64(b) && b != '+' && b != '/' && b != '=' }
	if at == 0 || !inWord(text[at-1]) {
		return ""
	}
	rest := text[at:min(len(text), at+longest)]
	return string(bytes.TrimRight(rest[:leading(rest, inWord)], "-_"))
}

// selects reports whether a file's path matches the rule's. The built-in patterns look
// at the last part alone, and a regex is slow to pass over the rest.
func (r *rule) selects(name string) bool {
	if r.builtin {
		_, name = path.Split(name)
	}
	return r.path().MatchString(name)
}

// names reports whether the rule, having no regex, finds a file by its name.
func (r *rule) names(name string) bool {
	return r.Regex == "" && r.Path != "" && !r.SkipReport && r.selects(name) &&
		len(r.detector().Detect(detect.Fragment{FilePath: name})) > 0 //nolint:staticcheck // Detect takes no other type
}

// isBasic reports whether text is "user:password" in base64.
func isBasic(text string) bool {
	plain := fromBase64(text)
	colon := bytes.IndexByte(plain, ':')
	return colon >= 0 && colon < len(plain)-1
}

// fromBase64 returns the text that encoded stands for, or nil if that is not text.
func fromBase64(encoded string) []byte {
	plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil || bytes.ContainsFunc(plain, func(r rune) bool { return r < '\t' || r == '\uFFFD' }) {
		return nil
	}
	return plain
}
