package undo

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Copy puts what a run holds into a folder, each path under its whole name, and without
// paths its outputs too. It replaces nothing, and needs no lock.
func Copy(ctx context.Context, e *enrolment.Enrolment, asked Request, folder string) (*Result, error) {
	c := lifecycle.Of(e)
	s, err := find(c, asked)
	if err != nil {
		return nil, err
	}
	if len(asked.Paths) == 0 && asked.Run == "" {
		s = withNewestOutputs(c, s)
	}
	outputs := len(s.paths) == 0 && s.run != "" && c.Log.HasOutputs(s.run)
	if len(s.parts) == 0 && !outputs {
		return nil, s.errNothing()
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, fault.New("name a folder that can be made", "%w", err)
	}
	folder = enrolment.Resolved(folder)
	r := &Result{Run: s.run}
	target := func(path string, alone bool) (*tree.Target, error) {
		to := filepath.Join(folder, path)
		if _, err := tree.Look(to); err == nil && !alone {
			r.InTheWay = append(r.InTheWay, to)
		}
		if _, err := tree.Look(to); err == nil || alone {
			return nil, nil
		}
		if err := tree.MakeFolders(filepath.Dir(to), 0o700, uint32(os.Geteuid()), uint32(os.Getegid())); err != nil {
			return nil, err
		}
		return &tree.Target{Path: to}, nil
	}
	for _, p := range s.parts {
		err = errors.Join(err, s.extract(ctx, held.Of(e), p, target, r))
	}
	if outputs {
		err = errors.Join(err, copyOutputs(ctx, c, s.run, target, r))
	}
	return r, err
}

// withNewestOutputs prefers a later run that has outputs to an earlier one that holds files.
func withNewestOutputs(c *lifecycle.Controller, s selection) selection {
	runs, _ := state.Runs(c.StateDir()) // there may be none
	for _, run := range slices.Backward(runs) {
		if run <= s.run {
			break
		}
		if c.Log.HasOutputs(run) {
			return selection{run: run}
		}
	}
	return s
}

func copyOutputs(ctx context.Context, c *lifecycle.Controller, run string, target func(string, bool) (*tree.Target, error), r *Result) error {
	choose := func(path string, _ bool) *tree.Target {
		if filepath.Dir(path) != "/" {
			return nil
		}
		to, err := target(path, false)
		if err != nil {
			r.note(path, err)
		}
		return to
	}
	return c.Log.Outputs(ctx, run, func(archive io.Reader) error { return tree.Extract(ctx, archive, choose, r.note) })
}
