package enrolment

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
	"github.com/scrub/scrub/rules"
)

// Setup is a site with its policy.
type Setup struct {
	Site
	Policy *rules.Policy
	// Texts are the policy's file and then its drop-ins, as they were read.
	Texts []rules.File
	// FilesOnly limits a scrub to the files of the roots.
	FilesOnly bool
}

// ReadPolicy reads the site's policy. It does not check who may have written it.
func (s Site) ReadPolicy() (Setup, error) {
	texts, err := s.policyTexts()
	if err != nil {
		return Setup{}, err
	}
	policy, err := rules.Merge(texts[0], texts[1:]...)
	if err != nil {
		return Setup{}, err
	}
	if other, err := s.otherUser(policy.User); err != nil {
		return Setup{}, err
	} else if other != nil {
		return Setup{}, s.notFor(policy.User)
	}
	setup := Setup{Site: s, Policy: policy, Texts: texts, FilesOnly: policy.FilesOnly}
	if policy.SystemState == nil {
		policy.SystemState = setup.UsualSystemState()
	}
	var extra []string
	for _, path := range setup.RulesFiles() {
		extra = append(extra, path, Resolved(path))
	}
	return setup, s.checkNotTaskWritable(extra...)
}

func (s Site) policyTexts() ([]rules.File, error) {
	if len(s.Options.Texts) > 0 {
		return s.Options.Texts, nil
	}
	text, err := PolicyText(s.PolicyFile)
	if err != nil {
		return nil, err
	}
	dropIns, err := s.dropIns()
	return append([]rules.File{{Name: s.PolicyFile, Text: text}}, dropIns...), err
}

// PolicyText returns a policy's file, or enough of it for Parse to refuse.
func PolicyText(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, rules.MaxPolicySize+1))
}

func parsePolicy(path string) (*rules.Policy, error) {
	text, err := PolicyText(path)
	if err != nil {
		return nil, err
	}
	return rules.Parse(path, text)
}

// Observing reports whether the policy forbids acting on residue.
func (s Setup) Observing() bool { return s.Policy.Mode == rules.Observe }

// ScanPolicy returns the policy's [scan], with its path made absolute.
func (s Setup) ScanPolicy() rules.Scan {
	scan := s.Policy.Scan
	scan.Rules = s.User.Expand(scan.Rules)
	return scan
}

// RulesFiles returns the files that the scan's extra rules are read from.
func (s Setup) RulesFiles() []string {
	if s.Policy.Scan.Rules == "" {
		return nil
	}
	return secrets.RulesFiles(filepath.Clean(s.ScanPolicy().Rules))
}

// RealHome returns the task user's home as a walk meets it.
func (s Setup) RealHome() string {
	// Where the home is a root, it was no link when it was recorded, and a task may have made it one.
	if slices.ContainsFunc(s.Policy.Restore, func(root string) bool { return s.User.Expand(root) == s.User.Home }) {
		return s.User.Home
	}
	return Resolved(s.User.Home)
}

// Catalogue returns the rules that explain residue, given a login environment.
func (s Setup) Catalogue(login []string) *rules.Catalogue {
	return rules.NewCatalogue(s.RealHome(), s.Policy.Rule, func(name string) string {
		for _, entry := range slices.Concat(login, s.Options.Environ) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return value
			}
		}
		return ""
	})
}

// PolicyRoots returns the roots that the policy names, in order of path.
func (s Setup) PolicyRoots() ([]tree.Root, error) {
	var roots []tree.Root
	for zone, paths := range map[tree.Zone][]string{tree.Restore: s.Policy.Restore, tree.Shared: s.Policy.Shared, tree.Guard: s.Policy.Guard} {
		for _, path := range paths {
			roots = append(roots, tree.Root{Path: filepath.Clean(s.User.Expand(path)), Zone: zone})
		}
	}
	slices.SortFunc(roots, func(a, b tree.Root) int { return strings.Compare(a.Path, b.Path) })
	roots = slices.Compact(roots)
	for i, root := range roots {
		if i > 0 && roots[i-1].Path == root.Path {
			return nil, fault.New("keep it in one of them", "%s: %s is in two lists of roots", s.PolicyFile, root.Path)
		}
		if root.Zone != tree.Guard && !s.Policy.WholeSystem && sysfolder.Is(root.Path) {
			return nil, fault.New("name a narrower folder, or enrol a disposable sandbox with --whole-system",
				"%s is a system folder, which scrub will not wipe", root.Path)
		}
	}
	return roots, nil
}

// Facts gathers what the scope of some roots rests on. It is usable even with an
// error, which says that the mounts are missing from it.
func (s Setup) Facts(roots []tree.Root, links map[string]string) (f scope.Facts, err error) {
	f = scope.Facts{User: s.User, Policy: s.Policy, Roots: roots, Job: s.Options.Job, Links: links}
	f.Own = []string{s.StateDir(), s.PolicyFile}
	if folder := DropInFolder(s.PolicyFile); s.Policy.Own() != s.Policy {
		f.Own = append(f.Own, folder)
	}
	for _, folder := range s.OtherStateDirs() { // other enrolments are not this one's to reset
		f.Own = append(f.Own, folder, Resolved(filepath.Join(SystemPolicies, filepath.Base(folder)+".toml")))
	}
	f.RuntimeFlags = runtimeFlags()
	f.Mounts, err = mounts.All()
	return f, err
}

// runtimeFlags returns what a runtime adds to each container, as long as it holds nothing.
func runtimeFlags() (paths []string) {
	for _, flag := range []string{"/.dockerenv", "/run/.containerenv"} {
		if info, err := os.Lstat(flag); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			paths = append(paths, flag)
		}
	}
	if target, _ := os.Readlink("/etc/mtab"); target == "/proc/mounts" { // Podman's
		paths = append(paths, "/etc/mtab")
	}
	return paths
}

// ScopeOf is the scope that Facts gives.
func (s Setup) ScopeOf(roots []tree.Root, links map[string]string) (*scope.Scope, error) {
	facts, err := s.Facts(roots, links)
	return scope.Build(facts), err
}
