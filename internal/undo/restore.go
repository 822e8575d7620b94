package undo

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/tree"
)

// restorer is one Restore.
type restorer struct {
	*lifecycle.Controller
	selection
	scope   *scope.Scope
	changed map[string]bool // the paths that differ from the baseline
	above   map[string]bool // and the folders above those
	alone   map[string]bool // the folders of which only the attributes have come back
	replace func(path string) (bool, error)
	holder  *held.Holder
	result  *Result
}

// Restore puts what a run holds back where it was. It replaces what is as the baseline has
// it, since the baseline keeps that. For anything else that lies in the way it asks replace,
// and then sets that aside in turn. What is held stays so.
func Restore(ctx context.Context, e *enrolment.Enrolment, asked Request, replace func(path string) (bool, error)) (*Result, error) {
	c := lifecycle.Of(e)
	if _, err := c.MakeWay(ctx); err != nil {
		return nil, err
	}
	s, err := find(c, asked)
	if err != nil {
		return nil, err
	}
	if len(s.parts) == 0 {
		return nil, s.errNothing()
	}
	r := &restorer{Controller: c, selection: s, alone: map[string]bool{}, replace: replace, holder: c.Holder(strategy.Closing{AtGate: true}), result: &Result{Run: s.run}}
	if err := r.survey(ctx); err != nil {
		return nil, err
	}
	for _, p := range s.parts {
		err = errors.Join(err, r.restore(ctx, p))
	}
	for _, p := range s.parts {
		r.restoreTimes(p)
	}
	return r.result, errors.Join(err, r.file(ctx))
}

func (r *restorer) survey(ctx context.Context) (err error) {
	if r.scope, err = r.Scope(); err != nil {
		return err
	}
	v, err := r.Surveyor()
	if err != nil {
		return err
	}
	found, err := v.LookAtFiles(ctx)
	r.changed, r.above = map[string]bool{}, map[string]bool{}
	for _, f := range found.Findings {
		r.changed[f.Name] = true
		for folder := filepath.Dir(f.Name); !r.above[folder]; folder = filepath.Dir(folder) {
			r.above[folder] = true
		}
	}
	return err
}

func (r *restorer) restore(ctx context.Context, p part) error {
	before := len(r.result.Done)
	for _, item := range p.Items {
		if item.Kind != held.Absence || !r.wants(item.Path) {
			continue
		}
		clear, err := r.clearing(ctx, item.Path)
		if clear != nil {
			err = clear()
		}
		if clear != nil || err != nil {
			r.result.note(item.Path, err)
		}
	}
	err := r.extract(ctx, held.Of(r.Enrolment), p, func(path string, alone bool) (*tree.Target, error) { return r.target(ctx, path, alone) }, r.result)
	r.result.Tasks = r.result.Tasks || p.batch.Whose != held.Another && len(r.result.Done) > before
	return err
}

func (r *restorer) target(ctx context.Context, path string, alone bool) (*tree.Target, error) {
	if err := r.scope.Permit(scope.Wipe)(path); err != nil {
		return nil, err
	}
	if alone {
		r.alone[path] = true
		return &tree.Target{Path: path}, nil
	}
	if _, err := tree.Look(path); err != nil {
		if err := tree.MakeFolders(filepath.Dir(path), 0o755, r.User.UID, r.User.GID); err != nil {
			return nil, err
		}
		return &tree.Target{Path: path}, nil
	}
	if slices.ContainsFunc(r.result.Done, func(done string) bool { return pattern.Within(done, path) && !r.alone[done] }) { // it has just come back with the folder around it
		return nil, nil
	}
	clear, err := r.clearing(ctx, path)
	if clear == nil {
		return nil, err
	}
	return &tree.Target{Path: path, Replace: clear}, nil
}

// clearing returns how to take away what lies at a path, or nil if nothing does or it must stay.
func (r *restorer) clearing(ctx context.Context, path string) (clear func() error, err error) {
	seen, err := tree.Look(path)
	if err != nil {
		return nil, nil //nolint:nilerr // nothing is there
	}
	may := r.scope.Permit(scope.Wipe)
	remove := func() error { return tree.Remove(ctx, may, path) }
	if seen.IsDir() && r.scope.Walk().MayShelter(path) {
		return nil, errors.New("the folder that lies there may hold what the policy keeps; move it away first")
	}
	recorded := r.scope.Root(path) != nil && r.scope.Root(path).Find(path) != nil
	if recorded && !r.changed[path] && !r.above[path] {
		return remove, nil
	}
	if agreed, err := r.replace(path); !agreed {
		r.result.InTheWay = append(r.result.InTheWay, path)
		return nil, err
	}
	return func() error {
		doomed := held.Doomed{Item: held.Item{Path: path, Kind: held.Whole}, Seen: seen, Foreign: true}
		doomed.Files, doomed.Bytes = tree.Measure(path)
		if stay := r.holder.Hold(ctx, held.Wipe{Doomed: []held.Doomed{doomed}, May: may}); stay[path] != nil {
			return stay[path]
		}
		return remove()
	}, nil
}

// restoreTimes gives the folders around what has come back the times that they had.
func (r *restorer) restoreTimes(p part) {
	touched := map[string]bool{}
	for _, path := range r.result.Done {
		touched[path], touched[filepath.Dir(path)] = true, true
	}
	for path, time := range p.Times {
		if (touched[path] || len(r.paths) == 0) && r.scope.Decide(path).Treatment == scope.Restore {
			_ = tree.SetTime(path, time) // it may have gone since
		}
	}
}

// file gives the undo a run of its own, which also holds whatever it has replaced.
func (r *restorer) file(ctx context.Context) error {
	if len(r.result.Done) == 0 {
		return nil
	}
	replaced := held.Of(r.Enrolment).Pending()
	run, err := r.Log.FileAct(ctx, audit.UndoCommand, fmt.Sprintf("brought back %d paths of run %s", len(r.result.Done), r.run))
	if replaced {
		r.result.Aside = run
	}
	return err
}
