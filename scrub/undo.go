package scrub

import (
	"context"
	"time"

	"github.com/scrub/scrub/internal/undo"
)

// UndoOptions say what to bring back of all that scrubs have set aside.
type UndoOptions struct {
	Run   string   // a number, or "last"; by default the newest that holds the paths
	Paths []string // files and folders, also inside what is held; by default all
	// To, if set, is a folder that gets copies, each under its whole path. Without Paths it gets
	// the run's outputs too. The machine is left alone, so it may be open read-only.
	To string
	// Replace, if set, is asked before something newer gives way at a path. That is then
	// set aside in turn.
	Replace func(path string) (bool, error)
}

// UndoResult says how each path has fared. The paths are a task's text.
type UndoResult struct {
	Run      string
	Done     []string
	Lasting  []string // those of Done that are the runner's registration, which no scrub sets aside again
	Failed   map[string]error
	InTheWay []string // something else lies there, and was left alone
	Aside    string   // the run that holds what was replaced, if anything was
	Tasks    bool     // some of what is done may be a task's work
	Mixed    bool     // the paths that are done also have other changes in them, which AcceptPaths would record
}

// Undo brings back content, owner, mode, times and attributes. The next scrub sets them aside
// again, unless AcceptPaths has recorded them. An error may come with a result.
func (m *Machine) Undo(ctx context.Context, o UndoOptions) (*UndoResult, error) {
	r, err := m.undo(ctx, o)
	if r == nil {
		return nil, err
	}
	result := &UndoResult{Run: r.Run, Done: r.Done, Lasting: r.Lasting, Failed: map[string]error{}, InTheWay: r.InTheWay, Aside: r.Aside, Tasks: r.Tasks, Mixed: r.Mixed}
	for _, failure := range r.Failed {
		result.Failed[failure.Path] = failure.Err
	}
	return result, err
}

func (m *Machine) undo(ctx context.Context, o UndoOptions) (*undo.Result, error) {
	asked := undo.Request{Run: o.Run, Paths: o.Paths}
	if o.To != "" {
		return undo.Copy(ctx, m.e, asked, o.To)
	}
	if o.Replace == nil {
		o.Replace = func(string) (bool, error) { return false, nil }
	}
	return undo.Restore(ctx, m.e, asked, o.Replace)
}

// HeldPath is one that a scrub has set aside.
type HeldPath struct {
	Run   string    `json:"run"`
	At    time.Time `json:"at"`
	Whose string    `json:"whose"` // task, another, or unknown
	Path  string    `json:"path"`  // a task's text
	Kind  string    `json:"kind"`  // whole; attributes, of a folder; or absence, if it had been deleted
	Files int64     `json:"files"`
	Bytes int64     `json:"bytes"`
}

// Held lists what Undo could bring back, newest first: of one run or, for "", of all. With
// paths it lists only what holds any of them.
func (m *Machine) Held(run string, paths ...string) ([]HeldPath, error) {
	entries, err := undo.List(m.e, undo.Request{Run: run, Paths: paths})
	all := make([]HeldPath, len(entries))
	for i, e := range entries {
		all[i] = heldPath(e)
	}
	return all, err
}
