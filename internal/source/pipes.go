package source

import (
	"context"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// pipes is the source for the bytes that wait in the baseline's named pipes. A pipe
// keeps them for as long as any process holds it open.
type pipes struct{ *Set }

// recordPipes lists the pipes of the roots that hold bytes.
func recordPipes(of *surface.Scope) (filled []string) {
	handles, _ := process.Handles(of) // a pipe whose holder is hidden is never emptied
	seen := map[string]bool{}
	for _, h := range handles {
		if !h.IsPipe() || h.Deleted || seen[h.Path] || !of.Wipes(h.Path) {
			continue
		}
		seen[h.Path] = true
		if waiting, err := tree.Unread(h.Path); waiting > 0 || err != nil {
			filled = append(filled, h.Path)
		}
	}
	return filled
}

// recorded returns the recorded pipes that a task could write to, and scrub may empty.
func (s pipes) recorded(now *scope.Scope) (paths []string) {
	access := s.e.Access()
	for _, root := range s.e.PresentRoots() {
		for path, node := range root.Pipes() {
			decision := now.Decide(path)
			tasksOwn := decision.Treatment == scope.Restore || decision.Treatment == scope.Shared && s.e.User.Owns(node.UID)
			if tasksOwn && access.Enters(path) && access.Writes(path) {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	return paths
}

// excuse says why the bytes in a pipe need not be a task's, or returns "".
func (s pipes) excuse(path string) string {
	for _, record := range s.e.Records() {
		if !record.LookedAt(aspect.Pipes) {
			return "the baseline has not looked into it; `scrub baseline update -- true` does"
		}
		if slices.Contains(record.FilledPipes, path) {
			return "it held bytes when the baseline was recorded"
		}
	}
	return ""
}

func (s pipes) Look(ctx context.Context, how How) (*Observation, error) {
	now, err := s.e.Scope()
	if err != nil {
		return nil, err
	}
	paths := s.recorded(now)
	if len(paths) == 0 {
		return &Observation{Residue: pipeResidue(nil)}, nil
	}
	seen := &Observation{}
	var residue pipeResidue
	handles, complete := process.Handles(s.subject.Others)
	for _, path := range paths {
		holders := slices.DeleteFunc(slices.Clone(handles), func(h proc.Handle) bool { return !h.IsPipe() || h.Deleted || h.Path != path })
		why := s.excuse(path)
		switch {
		case len(holders) == 0 && complete:
			continue
		case len(holders) == 0: // to open it could wake a writer that waits for its reader
			why = "scrub cannot see whether a process holds it open"
		case holders[0].Links > 1:
			why = "it has another name"
		case slices.ContainsFunc(holders, func(h proc.Handle) bool { return h.PID == os.Getpid() }):
			why = "scrub's own input or output goes through it"
		}
		if why != "" {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: path, Why: "a pipe that tasks can write to, and that is not emptied: " + why})
			continue
		}
		switch waiting, err := tree.Unread(path); {
		case err != nil:
			seen.Gaps = append(seen.Gaps, s.Gap(path, "the pipe could not be looked into: "+err.Error()))
		case waiting > 0:
			item := &surface.Item{ID: path, Name: "pipe " + path, Detail: "it holds bytes that nobody reads"}
			finding := s.subject.ItemFinding(string(audit.IPC), surface.Change{Was: item, Now: item})
			finding.Bytes = int64(waiting)
			seen.Findings, residue = append(seen.Findings, finding), append(residue, path)
			if how.Found != nil {
				how.Found(finding)
			}
		}
	}
	if len(residue) > 0 {
		seen.Rows = []audit.Row{{Name: "pipes", Result: audit.CheckFailed, Detail: "bytes wait in " + residue[0]}}
	}
	seen.Residue = residue
	return seen, ctx.Err()
}

// pipeResidue holds the path of each finding.
type pipeResidue []string

func (r pipeResidue) Undo(_ context.Context, chosen []int) (Undone, error) {
	failed := map[int]error{}
	for _, i := range chosen {
		failed[i] = step.Do(func() error { return tree.Drain(r[i]) })
	}
	return Undone{Failed: failed}, nil
}

func (r pipeResidue) Accept(i int, into *Amendment) error {
	into.FilledPipes = append(into.FilledPipes, r[i])
	return nil
}
