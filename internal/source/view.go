package source

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// InView returns the sources of a fresh task, for a process that has its view mounted.
// The layers stand in for the roots, and nothing runs in them. The scope is the machine's.
func (s *Set) InView(mounted []tree.Layer, mountPoints []string, now *scope.Scope) *Set {
	inside := *s
	inside.Running, inside.Stores = nil, []Source{caches{Set: s}}
	inside.Files = layers{s, mounted, mountPoints, now}
	return &inside
}

// layers is the source for what a fresh task has written. It all goes when they are dropped,
// so its findings come with no Residue.
type layers struct {
	*Set
	mounted     []tree.Layer
	mountPoints []string
	scope       *scope.Scope
}

func (s layers) Look(ctx context.Context, how How) (*Observation, error) {
	subject, seen := s.subject, &Observation{}
	subject.Files = s.scope.Walk()
	subject.Files.Skip, subject.Files.Layers = append(subject.Files.Skip, s.mountPoints...), s.mounted
	for _, entry := range s.scope.Entries() {
		subject.KeepWhy = append(subject.KeepWhy, entry.Why)
	}
	found, err := subject.FindFiles(ctx, seen, tree.Comparison{}, how.Found)
	if err != nil {
		return nil, err
	}
	for _, gap := range seen.Gaps { // it goes with the layer all the same
		seen.Warnings = append(seen.Warnings, "the findings leave out "+gap.Name+", since "+gap.Why)
	}
	seen.Gaps, seen.Rows = nil, nil
	seen.Findings = found.Findings
	return seen, nil
}

// UndoneAtDaemon returns the finding for something that a fresh task has made or changed at its container daemon.
func UndoneAtDaemon(name string, restored bool) audit.Finding {
	f := audit.Finding{Surface: audit.Container, Name: name, Change: audit.Added}
	if restored {
		f.Change = audit.Modified
	}
	return Settle(verdict.Explain(f, bySurface[audit.Container]), nil)
}
