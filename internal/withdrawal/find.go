// Package withdrawal keeps a wipe from bringing back a credential or a login key that was
// removed or edited while no task was open, by taking it out of the baseline first.
//
// Who made the change is never certain, so the baseline only loses by it. What an edit has
// added is set aside like any other change, until a person accepts it.
package withdrawal

import (
	"bytes"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const (
	// largest bounds the files whose lines are compared. Under 1 MiB, a stored copy is the content itself.
	largest = 1<<20 - 1
	// deepest is how far below its root a login lies. Below that, keys are the fixtures of dependencies.
	deepest = 4
)

// Since says who may have been at work since the machine was last clean.
type Since int

// The cases. In all but the first a task may have made the change, so `baseline revert` takes a withdrawal back.
const (
	NoTask  Since = iota
	Unheard       // perhaps a task that scrub was not told of
	Unended       // a task that nobody has closed, and that may have stopped long ago
	Task          // the task that has just ended
)

// believes reports whether a change is taken for an admin's.
func (s Since) believes(w withdrawn) bool {
	// Tasks delete and overwrite whole files, but only an admin takes one key from a list.
	return s < Unended || s == Unended && w.left != nil
}

// withdrawn is a recorded file that must not come back as it was.
type withdrawn struct {
	path string
	left []byte // the recorded lines that it still has; if none, it leaves the baseline
}

// class says what a recorded file is to those who revoke.
type class int

const (
	ordinary  class = iota
	loginList       // each line lets someone in
	login           // a credential by its name
	settings        // holds a secret among other things
)

// finder compares the recorded credentials with what a look has found.
type finder struct {
	*enrolment.Enrolment
	catalogue *rules.Catalogue
	taskRoots []string
	since     Since
}

// Among returns the credentials that some findings show to be withdrawn, if no task made them.
func Among(e *enrolment.Enrolment, findings []audit.Finding) (paths []string) {
	for _, w := range finderOf(e, NoTask).among(findings) {
		paths = append(paths, w.path)
	}
	return paths
}

func finderOf(e *enrolment.Enrolment, since Since) finder {
	return finder{e, e.Catalogue(e.Baseline.Login), tree.Paths(e.TaskRoots(e.Baseline)), since}
}

func (f finder) among(findings []audit.Finding) (all []withdrawn) {
	for _, finding := range findings {
		if finding.Surface != audit.File || finding.Change == audit.Added || finding.Within != "" {
			continue
		}
		root := tree.Innermost(f.Baseline.Roots, finding.Name)
		if root == nil || root.Zone != tree.Restore {
			continue
		}
		switch node := root.Find(finding.Name); {
		case node == nil:
		case !node.IsDir():
			all = append(all, f.inFile(root, finding.Name, node)...)
		case tree.Lacks(finding.Name, node):
			all = append(all, f.inLostFolder(root, finding.Name, node)...)
		}
	}
	return all
}

func (f finder) inLostFolder(root *tree.Root, folder string, node *tree.Node) (all []withdrawn) {
	node.EachPath(folder, func(path string, n *tree.Node) bool {
		if strings.Count(path[len(root.Path):], "/") > deepest {
			return false
		}
		if class := f.classify(path, n); class == loginList || class != ordinary && !f.inCheckout(root, path) {
			all = append(all, f.judge(path, n, class)...)
		}
		return true
	})
	return all
}

func (f finder) inFile(root *tree.Root, path string, n *tree.Node) []withdrawn {
	class := f.classify(path, n)
	if class == ordinary || class != loginList && f.since != NoTask && f.inCheckout(root, path) {
		return nil
	}
	return f.judge(path, n, class)
}

func (f finder) classify(path string, n *tree.Node) class {
	switch {
	case n.IsDir():
		return ordinary
	case isLoginList(path):
		return loginList
	case f.since >= Unended:
		return ordinary
	case f.since != NoTask && f.ofSystem(path): // a task that nobody has heard of must not break the system for good
		return ordinary
	case path == "/etc/shadow":
		return login
	}
	rule := f.catalogue.File(path)
	named := rule != nil && rule.Kind == rules.Credential
	switch {
	case named && !rules.SometimesCredential(rule.ID):
		return login
	case named || slices.Contains(f.Baseline.Secrets, path):
		return settings
	}
	return ordinary
}

func isLoginList(path string) bool {
	return strings.HasSuffix(path, "/.ssh/authorized_keys") || strings.HasSuffix(path, "/.ssh/authorized_keys2")
}

// inCheckout does not take a home for one, although some keep their settings in git.
func (f finder) inCheckout(root *tree.Root, path string) bool {
	for folder := filepath.Dir(path); len(folder) >= len(root.Path) && folder != f.RealHome() && folder != "/"; folder = filepath.Dir(folder) {
		if root.Find(folder+"/.git") != nil {
			return true
		}
	}
	return false
}

// judge returns the file if it has lost what made it a credential.
func (f finder) judge(path string, n *tree.Node, class class) []withdrawn {
	gone := tree.Lacks(path, n)
	if gone && class != settings {
		return []withdrawn{{path: path}}
	}
	was, err := n.Content(f.Copies(), largest)
	if err != nil || n.Size > largest {
		return nil
	}
	var now []byte
	if !gone {
		now, err = start(path)
	}
	if err != nil {
		return nil
	}
	left, lost, gained := compareLines(was, now)
	// A task's tools rewrite their logins in passing, so only a gate takes every edit for a revocation.
	byLines := class == loginList || class == login && (f.since == NoTask || !gained)
	switch {
	case !lost, !byLines && !lostSecret(path, was, now):
		return nil
	case class != loginList && f.ofSystem(path) && len(now) <= largest: // it is the admin's, and half of /etc/shadow would lock them out
		left = now
	case class == login && gained: // half of such a file may not parse
		left = nil
	}
	return []withdrawn{{path, left}}
}

func (f finder) ofSystem(path string) bool {
	return !slices.Contains(f.taskRoots, tree.Innermost(f.Baseline.Roots, path).Path)
}

func start(path string) ([]byte, error) {
	file, err := tree.OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 2*largest))
}

// compareLines returns the lines of was that now still has, whatever their spacing, and whether
// either text has a line that the other lacks.
func compareLines(was, now []byte) (left []byte, lost, gained bool) {
	before, after := lineSet(was), lineSet(now)
	for line := range bytes.Lines(was) {
		text := bare(line)
		if text == "" || after[text] {
			left = append(left, line...)
		} else {
			lost = true
		}
	}
	for text := range after {
		gained = gained || !before[text]
	}
	if len(after) == 0 {
		left = nil
	}
	return left, lost, gained
}

func lineSet(text []byte) map[string]bool {
	set := map[string]bool{}
	for line := range bytes.Lines(text) {
		set[bare(line)] = true
	}
	delete(set, "")
	return set
}

func bare(line []byte) string { return strings.TrimSpace(strings.TrimPrefix(string(line), "\ufeff")) }

// lostSecret reports whether a secret of the recorded text is gone from the present one, or commented out.
func lostSecret(path string, was, now []byte) bool {
	left := fingerprints(path, now)
	return slices.ContainsFunc(fingerprints(path, was), func(print string) bool { return !slices.Contains(left, print) })
}

func fingerprints(path string, text []byte) (prints []string) {
	var live []byte
	for line := range bytes.Lines(text) {
		if !strings.HasPrefix(bare(line), "#") && !strings.HasPrefix(bare(line), ";") {
			live = append(live, line...)
		}
	}
	hits, _ := secrets.Builtin().Text(path, live) // what cannot be scanned shows no secret, in either text
	for _, hit := range hits {
		prints = append(prints, hit.Fingerprint)
	}
	return prints
}
