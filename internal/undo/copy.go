package undo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Copy puts what a run holds into a folder, each path under its whole name, and without
// paths its outputs too. It replaces nothing, and needs no lock.
func Copy(ctx context.Context, e *enrolment.Enrolment, asked Request, folder string) (*Result, error) {
	c := lifecycle.Of(e)
	s, err := find(ctx, c, asked)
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
	folder, err = makeFolder(e, folder)
	if err != nil {
		return nil, fault.New("name a folder that can be made, and that no task can write", "%w", err)
	}
	x := newExtraction(s)
	x.where = func(path string) string { return filepath.Join(folder, path) }
	x.target = func(path string, alone bool) (*tree.Target, error) {
		if alone {
			return nil, nil
		}
		first, _, nested := strings.Cut(path[1:], "/")
		if nested { // where others can write the folder, a task may have made this one
			if err := makeOwn(e, filepath.Join(folder, first)); err != nil {
				return nil, err
			}
		}
		if err := makePrivate(filepath.Dir(x.where(path))); err != nil {
			return nil, err
		}
		return &tree.Target{Path: x.where(path)}, nil
	}
	for _, p := range s.parts {
		err = errors.Join(err, x.extractPart(ctx, p))
	}
	if outputs {
		err = errors.Join(err, c.Log.Outputs(ctx, s.run, x.reader(ctx, func(string, bool) bool { return true })))
	}
	return x.finish(), err
}

// makeFolder returns the real path of the folder for the copies, which no task has chosen.
func makeFolder(e *enrolment.Enrolment, given string) (string, error) {
	folder, err := filepath.Abs(given)
	if err != nil {
		return "", err
	}
	folder, err = outfile.TasksAt(e.Site).Resolve(folder)
	if err != nil {
		return "", err
	}
	return folder, makeOwn(e, folder)
}

// makeOwn refuses a folder that is there already and is the task user's, unless that is the caller.
func makeOwn(e *enrolment.Enrolment, folder string) error {
	if err := makePrivate(folder); err != nil {
		return err
	}
	seen, err := tree.Look(folder)
	if err == nil && seen.UID != uint32(os.Geteuid()) && e.User.Owns(seen.UID) {
		return fmt.Errorf("%s is the task user's", folder)
	}
	return err
}

func makePrivate(folder string) error {
	return tree.MakeFolders(folder, 0o700, uint32(os.Geteuid()), uint32(os.Getegid()))
}

// withNewestOutputs prefers a later run that has outputs to an earlier one that holds files.
func withNewestOutputs(c *lifecycle.Controller, s selection) selection {
	runs, _ := state.Runs(c.StateDir()) // there may be none
	for _, run := range slices.Backward(runs) {
		if run <= s.run {
			break
		}
		if c.Log.HasOutputs(run) {
			return selection{store: s.store, run: run}
		}
	}
	return s
}
