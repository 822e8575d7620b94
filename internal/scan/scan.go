// Package scan walks files and environments for secrets, and gives them as findings.
package scan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// Options says what Run looks at.
type Options struct {
	// Paths are files and folders. No link is followed, and no mount is
	// entered that is not itself listed. A path that is missing is unproven.
	Paths []string
	// Texts are environments, by name, with a NUL after each variable.
	Texts  map[string][]byte
	Policy rules.Scan
	// Key is the enrolment's, for the fingerprints of guessable secrets. Without one they name a place in a file.
	Key []byte
	// Portable asks for fingerprints that hold on any machine, although guesses can be tested against them.
	Portable bool
	// Memo is that of an earlier result, or nil. A damaged one is ignored.
	Memo []byte
	// Remember asks for the result's Memo, which takes memory for each file.
	Remember bool
	// Skip leaves out a path and all below it. Several goroutines call it.
	Skip func(path string) bool
	// KnownAs, if not nil, gives the name by which a file's format is known, for
	// one that a variable has moved. Several goroutines call it.
	KnownAs func(path string) string
	// Holder, if not nil, hears the path of each entry that has a finding. It is not masked, so
	// it is for acting on, and never for showing. Calls come one at a time.
	Holder func(path string)
}

// Result is what Run learned.
type Result struct {
	Findings []audit.Finding
	// Hints are the matches of low severity, which are probably no secrets. See Finding.Hint.
	Hints []audit.Finding
	// Unread are the paths, masked, that were not scanned in full.
	Unread []string
	Check  audit.Check
	// Memo lets the next scan of the same paths read only what has changed.
	Memo []byte
}

// maxScanRows bounds the rows for what could not be scanned.
const maxScanRows = 200

// Run looks for secrets in content, names, link targets and extended
// attributes. Its check passes only if a synthetic token was detected, all was
// read, and nothing but hints was found. The error is for bad extra rules, or it is ctx's,
// and then comes with the findings so far and no check.
func Run(ctx context.Context, o Options) (Result, error) {
	config := secrets.Config{RulesFile: o.Policy.Rules}
	for _, accept := range o.Policy.Accept {
		config.Accept = append(config.Accept, accept.Fingerprint)
	}
	scanner, err := secrets.New(config)
	if err != nil {
		return Result{}, err
	}
	s := &secretScan{ctx: ctx, scanner: scanner, memo: secrets.OpenMemo(o.Memo, scanner.Version()), remember: o.Remember, skip: o.Skip, knownAs: o.KnownAs, holder: o.Holder}
	s.key, s.portable = o.Key, o.Portable
	control := audit.Row{Name: "control", Result: audit.CheckPassed, Detail: "a synthetic token was detected"}
	if err := scanner.Control(); err != nil {
		control.Result, control.Detail = audit.CheckUnproven, err.Error()
	}
	for name, text := range o.Texts {
		s.environment(name, text)
	}
	s.walk(o.Paths)
	slices.SortFunc(s.findings, func(a, b audit.Finding) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Detail, b.Detail), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	var result Result
	for _, f := range slices.Compact(s.findings) {
		if f.Hint() {
			result.Hints = append(result.Hints, f)
		} else {
			result.Findings = append(result.Findings, f)
		}
	}
	for _, doubt := range s.doubts {
		result.Unread = append(result.Unread, doubt.Name)
	}
	if err := ctx.Err(); err != nil {
		return result, err
	}
	result.Check = s.check(control, result, len(o.Texts))
	if o.Remember {
		result.Memo = s.memo.Bytes()
	}
	return result, nil
}

type secretScan struct {
	ctx     context.Context
	scanner *secrets.Scanner
	memo    *secrets.Memo
	skip    func(string) bool
	knownAs func(string) string
	holder  func(string)
	key     []byte

	portable bool
	remember bool // files are also noted by their state, for the next scan

	read, remembered atomic.Int64 // files

	mu       sync.Mutex
	findings []audit.Finding
	doubts   []audit.Row
}

func (s *secretScan) check(control audit.Row, found Result, texts int) audit.Check {
	summary := audit.Row{Name: "secrets", Result: audit.CheckPassed}
	summary.Detail = fmt.Sprintf("%d found; files read: %d, known from before: %d", len(found.Findings), s.read.Load(), s.remembered.Load())
	if texts > 0 {
		summary.Detail += fmt.Sprintf("; environments: %d", texts)
	}
	if len(found.Hints) > 0 {
		summary.Detail += fmt.Sprintf("; low-confidence matches: %d", len(found.Hints))
	}
	if len(found.Findings) > 0 {
		summary.Result = audit.CheckFailed
	}
	slices.SortFunc(s.doubts, func(a, b audit.Row) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Detail, b.Detail)) })
	doubts := slices.Compact(s.doubts)
	if more := len(doubts) - maxScanRows; more > 0 {
		doubts = append(doubts[:maxScanRows], audit.Row{Name: fmt.Sprintf("%d more", more), Result: audit.CheckUnproven, Detail: "not scanned in full"})
	}
	check := verdict.Check(audit.GitleaksCheck, append([]audit.Row{control, summary}, doubts...))
	check.Detail = "secrets: " + summary.Detail
	return check
}

func (s *secretScan) environment(name string, text []byte) {
	for variable := range bytes.SplitSeq(text, []byte{0}) {
		hits, err := s.scanner.Text("", variable)
		if len(hits) > 0 || err != nil {
			key, _, _ := bytes.Cut(s.scanner.Mask(variable), []byte("="))
			if len(key) > 256 || bytes.ContainsAny(key, " \n") || !bytes.Contains(variable, []byte("=")) {
				key = []byte(name) // this is no variable's name, and may be anything
			}
			s.report(audit.Variable, string(key), fleeting(), "in "+name, hits)
			s.doubt(name, err)
		}
	}
}

func (s *secretScan) walk(paths []string) {
	roots := map[string]bool{}
	for _, path := range paths {
		abs, err := filepath.Abs(path)
		s.doubt(path, err)
		if err == nil {
			roots[abs] = true
		}
	}
	for root := range roots {
		// A root within another has its own turn, which may be on another mount.
		elsewhere := func(path string) bool { return path != root && roots[path] || s.skip != nil && s.skip(path) }
		visit := func(e *tree.Entry) bool {
			path := e.Path()
			if elsewhere(path) {
				return false
			}
			if path == root && !e.IsDir() && !e.IsRegular() && !e.IsLink() {
				s.doubt(path, errors.New("not a file, a folder or a link"))
			}
			s.entry(path, e)
			return true
		}
		s.doubt(root, tree.Walk(s.ctx, root, visit, func(path string, err error) {
			if !elsewhere(path) {
				s.doubt(path, err)
			}
		}))
	}
}

func (s *secretScan) entry(path string, e *tree.Entry) {
	var state secrets.Key
	if e.IsRegular() {
		state = secrets.NewKey(fmt.Append(nil, path, "\x00", e.Ino, e.Ctime, e.Size, e.Mtime.Sec, e.Mtime.Nsec))
		if result, ok := s.memo.ByState(state); ok {
			s.remembered.Add(1)
			s.result(path, e, result)
			return
		}
	}
	nameClean := s.label(path, e, "in its name", []byte(e.Name))
	if !s.attributes(path, e) || !nameClean {
		state = secrets.Key{} // the memo only knows content, so these must be seen again
	}
	switch {
	case e.IsLink():
		target, err := e.Readlink()
		s.doubt(path, err)
		s.label(path, e, "in the link's target", []byte(target+"\n"+strings.ReplaceAll(target, "/", "\n")))
	case e.IsRegular():
		if err := s.file(path, e, state); !errors.Is(err, fs.ErrNotExist) {
			s.doubt(path, err)
		}
	}
}

// label scans text that belongs to an entry, and reports whether it is clean.
func (s *secretScan) label(path string, e *tree.Entry, where string, text []byte) bool {
	hits, err := s.scanner.Text("", text)
	for i := range hits {
		hits[i].Line, hits[i].Nth = 0, i
	}
	if len(hits) > 0 {
		s.report(audit.File, path, versionOf(path, e), where, hits)
	}
	s.doubt(path, err)
	return len(hits) == 0 && err == nil
}

// attributes scans the extended attributes that a user can fill with text.
func (s *secretScan) attributes(path string, e *tree.Entry) (clean bool) {
	all, err := e.Xattrs()
	if !errors.Is(err, fs.ErrNotExist) {
		s.doubt(path, err)
	}
	var text []byte
	for _, x := range all {
		if strings.HasPrefix(x.Name, "user.") || strings.HasPrefix(x.Name, "trusted.") {
			text = fmt.Appendf(text, "%s=%s\n", x.Name, x.Value)
		}
	}
	clean = text == nil || s.label(path, e, "in an extended attribute", text)
	return clean && err == nil
}

func (s *secretScan) file(path string, e *tree.Entry, state secrets.Key) error {
	f, err := e.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	digest, err := secrets.Digest(s.ctx, f)
	if err != nil {
		return err
	}
	name := path
	if s.knownAs != nil {
		name = s.knownAs(path)
	}
	content := secrets.NewKey(append(digest[:], s.scanner.Class(name)...))
	result, known := s.memo.ByContent(content)
	if known {
		s.remembered.Add(1)
	} else {
		s.read.Add(1)
		result.Hits, err = s.scanner.File(s.ctx, name, f)
		if opaque, ok := errors.AsType[secrets.Opaque](err); ok {
			result.Opaque, result.Fingerprint, err = opaque, fmt.Sprintf("%x", digest[:16]), nil
			result.Guessable = secrets.IsCredentialFile(name, nil)
		}
	}
	s.result(path, e, result)
	if _, trusted := e.Stamp(f); !trusted || !s.remember {
		state = secrets.Key{}
	}
	if err == nil && unchangedSince(e, f) {
		s.memo.Put(state, content, result)
	}
	return err
}

// unchangedSince reports whether the digest and the scan saw the same content.
func unchangedSince(e *tree.Entry, f *os.File) bool {
	var now unix.Stat_t
	return unix.Fstat(int(f.Fd()), &now) == nil && now.Ino == e.Ino && now.Ctim.Nano() == e.Ctime && now.Size == e.Size
}

func (s *secretScan) result(path string, e *tree.Entry, result secrets.Result) {
	if len(result.Hits) == 0 && result.Opaque == "" {
		return
	}
	s.report(audit.File, path, versionOf(path, e), "", result.Hits)
	if result.Opaque == "" {
		return
	}
	fingerprint, accepted := s.fingerprint(secrets.Hit{Fingerprint: result.Fingerprint, Guessable: result.Guessable}, versionOf(path, e), "")
	if !accepted {
		s.doubt(path, fmt.Errorf("%w (fingerprint %s)", result.Opaque, fingerprint))
	}
}

func (s *secretScan) report(surface audit.Surface, name string, in version, where string, hits []secrets.Hit) {
	if len(hits) == 0 {
		return
	}
	masked := s.scanner.MaskPath(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, hit := range hits {
		fingerprint, accepted := s.fingerprint(hit, in, where)
		if accepted {
			continue
		}
		f := audit.Finding{
			Surface: surface, Name: masked, Change: audit.Added, Kind: rules.Credential, Severity: rules.Critical, Rule: hit.Rule, Outcome: audit.Found,
			Risk: "The next task can read this secret and act as its owner.", Detail: where, Line: hit.Line, Fingerprint: fingerprint,
			Service: hit.Service,
		}
		switch hit.Confidence {
		case secrets.Likely:
			f.Severity, f.Risk = rules.High, "This looks like a secret, and the next task can read it."
		case secrets.Possible:
			f.Severity, f.Risk = rules.Low, "This has the look of a secret, but lies in source, documentation or test data."
		}
		if hit.Inside != "" {
			f.Detail = strings.TrimSpace(where + " inside " + hit.Inside)
		}
		s.findings = append(s.findings, f)
		if s.holder != nil && surface == audit.File && !f.Hint() {
			s.holder(name)
		}
	}
}

// doubt records that name was not scanned in full, if err is not nil.
func (s *secretScan) doubt(name string, err error) {
	if err == nil {
		return
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err // its path is not masked
	}
	row := audit.Row{Name: s.scanner.MaskPath(name), Result: audit.CheckUnproven, Detail: "not scanned in full: " + err.Error()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doubts = append(s.doubts, row)
}
