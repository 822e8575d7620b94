package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/loan"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/tree"
)

// restorer is one Restore.
type restorer struct {
	*lifecycle.Controller
	*extraction
	scope    *scope.Scope
	findings []audit.Finding // from before anything came back
	changed  map[string]bool // the paths at which something lies that the baseline lacks
	above    map[string]bool // and the folders above those
	outdated map[string]bool // for each borrowed file, whether the admin has changed it since it was held
	agree    func(path string) (bool, error)
	holder   *held.Holder
	changes  []audit.BaselineChange
	heldAt   time.Time // of the batch that is coming back
	aside    bool      // something has been set aside in turn
}

// Restore puts what a run holds back where it was. It replaces what is as the baseline has
// it, since the baseline keeps that. For anything else that lies in the way it asks replace,
// and then sets that aside in turn. What is held stays so.
func Restore(ctx context.Context, e *enrolment.Enrolment, asked Request, replace func(path string) (bool, error)) (*Result, error) {
	c := lifecycle.Of(e)
	open, err := c.MakeWay(ctx)
	if err != nil {
		return nil, err
	}
	if open != nil {
		return nil, fault.New("wait for it, or end it with `scrub end`; --to DIR copies what is held",
			"a task is open (run %s), and could read or redirect what comes back%s", open.Run, enrolment.NothingDone)
	}
	s, err := find(ctx, c, asked)
	if err != nil {
		return nil, err
	}
	if len(s.parts) == 0 {
		return nil, s.errNothing()
	}
	r := &restorer{Controller: c, extraction: newExtraction(s), agree: replace, changes: c.Log.Changes(), holder: c.Holder(strategy.Closing{AtGate: true})}
	r.target = func(path string, alone bool) (*tree.Target, error) { return r.place(ctx, path, alone) }
	if err := r.survey(ctx); err != nil {
		return nil, err
	}
	for _, p := range s.parts {
		r.heldAt = p.batch.At
		r.deleteAgain(ctx, p)
		err = errors.Join(err, r.extractPart(ctx, p))
	}
	r.restoreTimes()
	result := r.finish()
	result.Tasks = len(result.Done) > 0 && s.parts[0].batch.Whose != held.Another
	for _, path := range result.Done {
		if _, borrowed := r.outdated[path]; borrowed {
			result.Lasting = append(result.Lasting, path)
		}
	}
	result.Mixed = r.mixed()
	return result, errors.Join(err, r.file())
}

// mixed reports whether a folder that is done has a change in it that has not come from what is held.
func (r *restorer) mixed() bool {
	listed := r.coverage()
	inDone := func(path string) bool {
		return slices.ContainsFunc(r.result.Done, func(done string) bool { return pattern.Within(done, path) })
	}
	stray := func(f audit.Finding) bool { return !listed.Covers(f.Name, true) && inDone(f.Name) }
	return r.Mixed || slices.ContainsFunc(r.result.InTheWay, inDone) || slices.ContainsFunc(r.findings, stray)
}

func (r *restorer) coverage() held.Coverage {
	var items []held.Item
	for _, p := range r.parts {
		items = append(items, p.Items...)
	}
	return held.Covering(items)
}

func (r *restorer) survey(ctx context.Context) (err error) {
	r.scope, err = r.Scope()
	if err != nil {
		return err
	}
	v, err := r.Surveyor()
	if err != nil {
		return err
	}
	found, err := v.LookAtFiles(ctx)
	if err != nil {
		return err
	}
	r.findings, r.changed, r.above = found.Findings, map[string]bool{}, map[string]bool{}
	for _, f := range found.Findings {
		if f.Change != audit.Deleted {
			r.noteChange(f.Name)
		}
	}
	r.outdated = map[string]bool{}
	for _, p := range r.parts {
		for _, item := range p.Items {
			if item.Successor != "" {
				r.outdated[item.Path] = loan.Superseded(item)
			}
		}
	}
	for _, gap := range found.Gaps { // what could not be read may hold anything
		r.noteChange(gap.Name)
	}
	return nil
}

func (r *restorer) noteChange(path string) {
	r.changed[path] = true
	for folder := filepath.Dir(path); !r.above[folder]; folder = filepath.Dir(folder) {
		r.above[folder] = true
	}
}

func (r *restorer) deleteAgain(ctx context.Context, p part) {
	for _, item := range p.Items {
		if item.Kind != held.Absence || !r.wants(item.Path) {
			continue
		}
		var err error
		if _, absent := tree.Look(item.Path); absent == nil {
			err = r.clear(ctx, item.Path)
		}
		r.note(item.Path, err)
	}
}

// may also lets a path come back that the policy has begun to keep. What may not can still be copied.
func (r *restorer) may(path string) error {
	if r.outdated[path] {
		return errOutdated
	}
	if r.scope.Permit(scope.Commit)(path) == nil {
		return nil
	}
	if err := r.scope.Permit(scope.Wipe)(path); err != nil {
		return fmt.Errorf("%w; --to DIR copies what is held", err)
	}
	return nil
}

var errRevives = errors.New("a credential or login key has been withdrawn from it since, and would work again; --to DIR copies it")

var errOutdated = errors.New("the runner's registration has been changed or removed since, and stays so; --to DIR copies what is held")

func (r *restorer) predatesWithdrawal(path string) bool {
	return slices.ContainsFunc(r.changes, func(c audit.BaselineChange) bool {
		return c.At.After(r.heldAt) && slices.ContainsFunc(c.Withdrawn, func(file string) bool { return pattern.Within(path, file) })
	})
}

func (r *restorer) place(ctx context.Context, path string, alone bool) (*tree.Target, error) {
	if err := r.may(path); err != nil {
		return nil, err
	}
	if alone {
		return &tree.Target{Path: path, Replace: func() error { return r.giveWay(ctx, path, held.Attributes) }}, nil
	}
	if r.predatesWithdrawal(path) {
		return nil, errRevives
	}
	if err := tree.MakeFolders(filepath.Dir(path), 0o755, r.User.UID, r.User.GID); err != nil {
		return nil, err
	}
	return &tree.Target{Path: path, Replace: func() error { return r.clear(ctx, path) }}, nil
}

// clear takes away what lies at a path, unless that must stay.
func (r *restorer) clear(ctx context.Context, path string) error {
	if err := r.may(path); err != nil {
		return err
	}
	if seen, _ := tree.Look(path); seen.IsDir() && r.shelters(ctx, path) {
		return errors.New("the folder that lies there holds what the policy keeps; move it away first")
	}
	if err := r.giveWay(ctx, path, held.Whole); err != nil {
		return err
	}
	relock := tree.Unlock(filepath.Dir(path))
	defer relock()
	return tree.Remove(ctx, r.may, path)
}

// shelters reports whether anything lies in a folder that no comparison with the baseline has looked at.
func (r *restorer) shelters(ctx context.Context, folder string) bool {
	walk := r.scope.Walk()
	if !walk.MayShelter(folder) {
		return false
	}
	var found atomic.Bool
	protected := walk.Protected()
	visit := func(e *tree.Entry) bool {
		if protected(e.Path()) {
			found.Store(true)
		}
		return !found.Load()
	}
	err := tree.Walk(ctx, folder, visit, func(string, error) { found.Store(true) })
	return err != nil || found.Load()
}

// giveWay returns nil once nothing would be lost with what lies at a path.
func (r *restorer) giveWay(ctx context.Context, path string, kind held.Kind) error {
	root := r.scope.Root(path)
	recorded := root != nil && root.Find(path) != nil && r.scope.Permit(scope.Wipe)(path) == nil
	differs := r.changed[path] || kind == held.Whole && r.above[path]
	if recorded && !differs && !r.othersFile(root, path) {
		r.noteChange(path) // what comes there now is no longer the baseline's
		return nil
	}
	agreed, err := r.agree(path)
	if !agreed {
		return cmp.Or(err, tree.ErrInTheWay)
	}
	doomed := &held.Doomed{Item: held.Item{Path: path, Kind: kind}, Foreign: true}
	doomed.Seen, err = tree.Look(path)
	if err != nil {
		return err
	}
	doomed.Measure(ctx, nil)
	err = r.holder.Hold(ctx, held.Wipe{Doomed: []*held.Doomed{doomed}, May: r.may})[path]
	r.aside = r.aside || err == nil
	return err
}

// othersFile reports whether a path in a shared folder is another user's, whose changes are no findings.
func (r *restorer) othersFile(root *tree.Root, path string) bool {
	seen, _ := tree.Look(path) // the caller has just seen it
	if root.Zone != tree.Shared {
		return false
	}
	want := root.Find(path)
	return seen.IsDir() && path != root.Path || want.Foreign || seen.UID != want.UID
}

// restoreTimes gives the folders around what has come back the times that they had. After a
// killed wipe only the oldest batch knows those.
func (r *restorer) restoreTimes() {
	touched := map[string]bool{}
	for _, path := range r.result.Done {
		touched[path], touched[filepath.Dir(path)] = true, true
	}
	whole := r.coverage()
	newestFirst := slices.SortedFunc(slices.Values(r.parts), func(a, b part) int { return b.batch.At.Compare(a.batch.At) })
	for _, p := range newestFirst {
		for path, time := range p.Times {
			own := r.scope.Decide(path).Treatment == scope.Restore || whole.Covers(path, false) // a shared folder's time is everybody's
			if own && (touched[path] || r.wants(path)) {
				_ = tree.SetTime(path, time) // it may have gone since
			}
		}
	}
}

// file gives the undo a run of its own, which also holds whatever it has replaced.
func (r *restorer) file() error {
	if len(r.result.Done) == 0 && !r.aside {
		return nil
	}
	run, err := r.Log.FileAct(audit.UndoCommand, fmt.Sprintf("put back what run %s held; paths: %d", r.run, len(r.result.Done)))
	if r.aside {
		r.result.Aside = run
	}
	return err
}
