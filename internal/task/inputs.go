package task

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
)

func resolveInputs(given []string) (inputs []string, err error) {
	for _, input := range given {
		path, err := filepath.Abs(input)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil || input == "" {
			return nil, fault.New("give --input a folder that exists", "cannot use the input %q: %w", input, orMissing(err))
		}
		inputs = append(inputs, path)
	}
	return inputs, nil
}

func orMissing(err error) error {
	if err == nil {
		return os.ErrNotExist
	}
	return err
}

// inputGuard returns a check that keeps the gate from wiping the inputs, or
// nil if they are out of its reach.
func (r *command) inputGuard() func([]audit.Finding) error {
	overlap := func(a, b string) bool { return pattern.Within(a, b) || pattern.Within(b, a) }
	var names []string
	for _, input := range r.Inputs {
		names = append(names, r.scope.Names(input)...)
	}
	inReach := func(path string) bool {
		return slices.ContainsFunc(names, func(input string) bool { return overlap(input, path) })
	}
	if !slices.ContainsFunc(r.e.Roots(), inReach) {
		return nil
	}
	return func(findings []audit.Finding) error {
		for _, f := range findings {
			atStake := f.Surface == audit.File && r.inWipedRoot(f.Name) && inReach(f.Name)
			if atStake && (f.Change == audit.Added || !isFolder(f.Name)) {
				return fault.New("put the inputs outside the roots; or, if the difference is residue, run `scrub --verify` first",
					"an input is not as in the baseline, so the gate would wipe it; nothing was touched")
			}
		}
		return nil
	}
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// gather reads from the clean machine what the task is to be given.
func (r *command) gather(ctx context.Context) error {
	for _, path := range r.Inputs {
		input, err := handover.HashInput(ctx, path)
		if err != nil {
			return err
		}
		r.receipt.Inputs = append(r.receipt.Inputs, input)
	}
	for _, c := range r.carries {
		r.receipt.Carried = append(r.receipt.Carried, audit.Carried{Name: c.Name})
	}
	return r.store.CheckCarries(ctx, r.carries, r.Labels())
}
