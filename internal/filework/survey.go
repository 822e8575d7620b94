package filework

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/gitignore"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	// The origin bounds the old entries of a survey. These bound the new ones, and their paths together.
	mostNew, mostNewBytes = handover.MaxEntries, 32 << 20
	mostRemarks           = 10
)

// gaps is where a survey may have missed a change.
type gaps struct {
	Blind   map[string]string // why nothing is known at or below each path
	Crowded string            // the first new entry for which there was no room, or ""
}

// hide reports whether that may be so at a path. old says that the origin has it.
func (g gaps) hide(path string, old bool) bool {
	for ; len(g.Blind) > 0 && path != "/"; path = filepath.Dir(path) {
		if g.Blind[path] != "" {
			return true
		}
	}
	return !old && g.Crowded != ""
}

// survey is how every workspace differs from the origin, but for what the origin's ignore files ignore.
type survey struct {
	*runner
	origin origin
	// apart are the folders that no trace enters from outside.
	apart   []string
	partial bool // a workspace could not be compared

	mu      sync.Mutex
	changed map[string]bool // whether the origin has it, for each file and link
	gaps
	newCount, newBytes int
	remarks            []string
}

// survey takes the order's workspace first, so that no other can crowd it out.
func (r *runner) survey(ctx context.Context) (*survey, error) {
	from, err := r.origin()
	if err != nil {
		return nil, err
	}
	s := &survey{runner: r, origin: from, changed: map[string]bool{}, gaps: gaps{Blind: map[string]string{}}}
	workspaces, roots := []string{r.Workspace}, tree.Paths(r.scope.Walk().Roots)
	for _, folder := range r.e.Policy.Workspaces {
		workspaces = append(workspaces, r.scope.Real(folder))
	}
	s.apart = slices.Concat(workspaces, roots, r.scope.WarmFolders(), []string{r.Output})
	traced := map[string]bool{}
	for _, workspace := range workspaces {
		if d := r.scope.Decide(workspace); d.Treatment != scope.Restore && !traced[workspace] {
			s.partial = true
			s.remark(fmt.Sprintf("the diff does not cover the workspace %s: %s", workspace, d.Why))
		}
		rules := gitignore.Top(workspace, gitignore.Files{Read: s.readOrigin, Doubt: s.doubt})
		for _, top := range slices.Concat(workspaces, roots) {
			if traced[top] || !pattern.Within(workspace, top) {
				continue
			}
			traced[top] = true
			if err := s.trace(ctx, guide{s, workspace, rules}, top); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

// trace starts from the guide of a workspace around top.
func (s *survey) trace(ctx context.Context, g guide, top string) error {
	warm := slices.ContainsFunc(s.scope.WarmFolders(), func(folder string) bool { return pattern.Within(folder, top) })
	if warm || !s.covers(top) {
		return nil
	}
	for _, name := range pattern.Names(top[len(g.path):]) {
		g.rules = g.rules.Enter(name, true)
		if g.rules == nil || name == gitFolder {
			return nil
		}
	}
	g.path = top
	return s.origin.trace(ctx, top, g)
}

func (s *survey) covers(path string) bool { return s.scope.Decide(path).Treatment == scope.Restore }

func (s *survey) readOrigin(path string, limit int64) ([]byte, error) {
	return readFile(s.origin, path, limit)
}

func (s *survey) doubt(err error) {
	s.remark("the diff may hold files that git ignores: " + err.Error())
}

func (s *survey) remark(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.remarks) < mostRemarks {
		s.remarks = append(s.remarks, text)
	}
}

// note makes an entry for a path, if there is room.
func (s *survey) note(path string, old bool, enter func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, again := s.changed[path]; !old && !again {
		s.newCount++
		s.newBytes += len(path)
	}
	switch {
	case old || s.newCount <= mostNew && s.newBytes <= mostNewBytes:
		enter()
	case s.Crowded == "":
		s.Crowded = path
	}
}

func (s *survey) isCrowded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Crowded != ""
}

// gitFolder is git's own, which no patch can hold.
const gitFolder = ".git"

// guide is a survey in one folder.
type guide struct {
	survey *survey
	path   string
	rules  *gitignore.Folder
}

func (g guide) Enter(name string, old bool) tree.Guide {
	s, path := g.survey, filepath.Join(g.path, name)
	if name == gitFolder || slices.Contains(s.apart, path) || !old && s.isCrowded() || !s.covers(path) {
		return nil
	}
	rules := g.rules.Enter(name, old)
	if rules == nil {
		return nil
	}
	return guide{s, path, rules}
}

func (g guide) Wants(name string, old bool) bool {
	return name != gitFolder && g.survey.covers(filepath.Join(g.path, name)) && !g.rules.Ignores(name, old)
}

func (g guide) Found(name string, old bool) {
	path := filepath.Join(g.path, name)
	g.survey.note(path, old, func() { g.survey.changed[path] = old })
}

func (g guide) Fail(name string, old bool, err error) {
	path := filepath.Join(g.path, name)
	g.survey.note(path, old, func() { g.survey.Blind[path] = err.Error() })
}
