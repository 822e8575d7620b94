package undo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Result says how each path has fared.
type Result struct {
	Run      string
	Done     []string
	Lasting  []string // those of Done that tasks only borrow
	Failed   []tree.Failure
	InTheWay []string // something newer lies there, which was left alone
	Aside    string   // the run that holds what was replaced, if anything was
	Tasks    bool     // some of what is done may be a task's work
	Mixed    bool     // the paths that are done also have other changes in them
}

// extraction takes entries of a selection to their targets.
type extraction struct {
	selection
	tree.Extractor
	result Result
	around map[string]bool // the folders above what is done, which a later batch may hold as they were by then
	// target returns where an entry that is wanted goes, or nil.
	target func(path string, alone bool) (*tree.Target, error)
	where  func(path string) string // the name of that place
}

func newExtraction(s selection) *extraction {
	x := &extraction{selection: s, result: Result{Run: s.run}, around: map[string]bool{}, where: func(path string) string { return path }}
	x.Done = x.note
	for _, path := range s.missing {
		x.note(path, fmt.Errorf("run %s does not hold it; `scrub undo --list PATH` shows which does", s.run))
	}
	return x
}

func (x *extraction) note(path string, err error) {
	switch {
	case errors.Is(err, tree.ErrInTheWay):
		x.result.InTheWay = append(x.result.InTheWay, x.where(path))
	case err != nil:
		x.result.Failed = append(x.result.Failed, tree.Failure{Path: path, Err: err})
	default:
		x.result.Done = append(x.result.Done, path)
		for folder := filepath.Dir(path); !x.around[folder]; folder = filepath.Dir(folder) {
			x.around[folder] = true
		}
	}
}

// extractPart offers the entries of a part that are wanted, and the held folders around those.
func (x *extraction) extractPart(ctx context.Context, p part) error {
	listed := held.Covering(p.Items)
	return x.store.Read(ctx, p.batch, p.Items, x.omits, x.reader(ctx, listed.Covers))
}

func (x *extraction) reader(ctx context.Context, listed func(path string, alone bool) bool) func(io.Reader) error {
	refused := "" // the last that has got no target, and so nor does anything in it
	x.Choose = func(path string, alone bool) *tree.Target {
		unwanted := x.omits(path) || alone && !x.wants(path)
		if unwanted || !listed(path, alone) || refused != "" && pattern.Within(refused, path) {
			return nil
		}
		to, err := x.target(path, alone)
		if err != nil {
			x.note(path, err)
		}
		if to != nil {
			to.Around = !x.wants(path) || x.around[path]
		} else if !alone {
			refused = path
		}
		return to
	}
	return func(archive io.Reader) error { return x.Extract(ctx, archive) }
}

// finish returns the result, in which each path comes once, and only the uppermost are done.
// A folder that stands for its attributes hides none.
func (x *extraction) finish() *Result {
	trees := map[string]bool{}
	for _, path := range x.result.Done {
		trees[path] = true
	}
	x.Finish()
	r := &x.result
	r.Done = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(r.Done))), func(path string) bool {
		for path != "/" {
			path = filepath.Dir(path)
			if trees[path] {
				return true
			}
		}
		return false
	})
	r.InTheWay = slices.Compact(slices.Sorted(slices.Values(r.InTheWay)))
	return r
}
