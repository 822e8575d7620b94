// Package secrets puts gitleaks' rules and detector behind a reader that
// nothing in the scanned data can configure. It returns where a secret is and
// a fingerprint of it, never the secret.
package secrets

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/zricethezav/gitleaks/v8/config"

	"github.com/scrub/scrub/internal/secrets/credfile"
)

// The limits on one file. Past any of them the answer is an Opaque error.
const (
	maxData      = 4 << 30  // bytes in a file, holes not counted
	maxUnpacked  = 1 << 30  // bytes that come out of its archives
	freeUnpacked = 32 << 20 // past this many, maxRatio applies too
	maxRatio     = 200      // unpacked bytes for each byte of the file
	maxNesting   = 8        // archives and compressors within each other
	maxMembers   = 250_000  // in all of its archives
	maxInnerZip  = 64 << 20 // a zip within an archive is held in memory
	maxWindow    = 128 << 20
	maxEncodings = 8 // layers of base64, hex, percent and Unicode escapes
	maxHits      = 1000
	maxGuessable = 100 // distinct secrets that need the slow fingerprint
)

// maxTime ends the scan of a file that was made to defeat the gate.
const maxTime = 5 * time.Minute

// readerVersion changes whenever the same rules could find something else in
// the same bytes, so that remembered results are dropped.
const readerVersion = 5

// Config adjusts a Scanner.
type Config struct {
	RulesFile string   // extra rules in gitleaks' format
	Accept    []string // fingerprints that are not reported
}

// Hit is one secret.
type Hit struct {
	Rule        string `json:"rule"`
	Line        int    `json:"line"` // from 1; 0 if the rule goes by the file's name
	Fingerprint string `json:"fingerprint"`
	Inside      string `json:"inside,omitempty"` // the member of an archive, with secrets masked

	// Guessable says that a reader could test guesses against Fingerprint, which is then not for showing.
	Guessable bool `json:"guessable,omitempty"`
	Nth       int  `json:"nth,omitempty"` // among the rule's matches on the line, from 0

	Confidence Confidence `json:"confidence,omitempty"`
	Service    string     `json:"service,omitempty"` // what it opens, if its file says so; it holds no secret
}

// Opaque is the error for content that is damaged or past a limit. Unlike a
// failure to read, it is the same whenever that content is scanned.
type Opaque string

func (o Opaque) Error() string { return string(o) }

func opaque(format string, args ...any) error { return Opaque(fmt.Sprintf(format, args...)) }

// Scanner finds secrets. It is safe for concurrent use. A rule is compiled
// when one of its keywords is first seen, so a Scanner is cheap to make.
type Scanner struct {
	rules     func() *ruleSet
	extraText []byte
	accept    []string

	mu   sync.Mutex                   // also bounds the memory that Argon2 takes
	slow map[[sha256.Size]byte]string // fingerprints of guessable secrets, by their SHA-256
}

// New returns a Scanner, or says what is wrong with the extra rules.
func New(c Config) (*Scanner, error) {
	s := &Scanner{rules: builtin, accept: slices.Sorted(slices.Values(c.Accept))}
	if c.RulesFile == "" {
		return s, nil
	}
	text, extra, err := readRules(c.RulesFile)
	if err != nil {
		return nil, err
	}
	s.extraText = text
	s.rules = sync.OnceValue(func() *ruleSet { return newRuleSet(slices.Concat(builtinRules(), extra)) })
	return s, nil
}

// Version identifies all that decides a scan's result, but for the content
// and its Class.
func (s *Scanner) Version() string {
	h := sha256.New()
	fmt.Fprintln(h, readerVersion, s.accept, len(s.extraText))
	h.Write(s.extraText)
	h.Write([]byte(ownRules + ownTokens + config.DefaultConfig))
	return fmt.Sprintf("%x", h.Sum(nil)[:16])
}

// Class is equal for two names if the same content has the same hits under both.
func (s *Scanner) Class(name string) string {
	var class []byte
	part := name
	if s.extraText == nil { // see rule.selects
		_, part = path.Split(name)
	}
	for _, pattern := range s.rules().paths() {
		class = append(class, '0')
		if pattern.MatchString(part) {
			class[len(class)-1] = '1'
		}
	}
	if bytes.IndexByte(class, '1') >= 0 {
		return string(class) + name // a policy may accept a file by its name
	}
	if format := credfile.ByName(name); format != nil {
		return fmt.Sprint(format.ID, path.Base(path.Dir(name)), "/", path.Base(name), format.Tool, InDependency(name))
	}
	return fmt.Sprint(roleByName(name), InDependency(name))
}

// Accepts reports whether the configuration lists the fingerprint.
func (s *Scanner) Accepts(fingerprint string) bool {
	_, found := slices.BinarySearch(s.accept, fingerprint)
	return found
}

// File scans a regular file, and the archives in it. The name only selects
// rules. An error means that there may be more than the hits returned with it.
func (s *Scanner) File(ctx context.Context, name string, f *os.File) ([]Hit, error) {
	file, err := survey(f)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, maxTime)
	defer cancel()
	return s.scan(ctx, name, file.dense(), file.whole, file.data)
}

// Text is File for bytes in memory.
func (s *Scanner) Text(name string, data []byte) ([]Hit, error) {
	whole := io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	return s.scan(context.Background(), name, bytes.NewReader(data), whole, whole.Size())
}

func (s *Scanner) scan(ctx context.Context, name string, dense io.Reader, whole *io.SectionReader, size int64) ([]Hit, error) {
	j := &job{Scanner: s, ctx: ctx, budget: min(maxUnpacked, max(freeUnpacked, maxRatio*size))}
	j.file(place{name: name, dependency: InDependency(name)}, dense, whole, size)
	j.hits = slices.DeleteFunc(j.hits, func(h Hit) bool { return h.Confidence == harmless })
	slices.SortFunc(j.hits, func(a, b Hit) int {
		return cmp.Or(cmp.Compare(a.Inside, b.Inside), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	return j.hits, cmp.Or(j.stopped, j.doubt)
}

// Mask returns data with every secret replaced by "[redacted]", accepted ones
// too. An encoded secret goes with the whole encoded word. Archives are not opened.
func (s *Scanner) Mask(data []byte) []byte {
	matches, _ := s.rules().everyMatch(context.Background(), "", data) // what is encoded too deeply cannot be read off either
	if len(matches) == 0 {
		return data
	}
	var secret []span
	for _, m := range matches {
		if m.rule.yields && m.end-m.start == len(m.secret) { // the match that it yields to may be only its start
			secret = append(secret, m.span)
		}
	}
	for _, m := range distinct(matches) {
		secret = append(secret, m.span)
	}
	var masked []byte
	done := 0
	for _, at := range merge(secret) {
		masked = append(append(masked, data[done:at.start]...), "[redacted]"...)
		done = at.end
	}
	return append(masked, data[done:]...)
}

// Control plants a synthetic token, and returns an error unless a scan finds it.
func (s *Scanner) Control() error {
	sum := sha256.Sum256([]byte("scrub's control"))
	hits, err := (&Scanner{rules: s.rules}).Text("control", fmt.Appendf(nil, "\n%s_%X%x\n", "ghp", sum[:9], sum[9:18]))
	if err == nil && !slices.ContainsFunc(hits, func(h Hit) bool { return h.Rule == "github-pat" && h.Line == 2 }) {
		return errors.New("a synthetic token went undetected")
	}
	return err
}
