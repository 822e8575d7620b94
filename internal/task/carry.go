package task

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
)

// carry is one --carry. The receipt's Carried has the same order.
type carry struct {
	name, path string
	revision   int              // 0 for the newest
	bundle     *handover.Bundle // nil if none was ever saved
}

func (r *run) readCarries() error {
	for _, text := range r.Carry {
		name, path, _ := strings.Cut(text, "=")
		name, version, pinned := strings.Cut(name, "@")
		revision, err := strconv.Atoi(version)
		if path == "" || !handover.ValidName(name) || pinned && (err != nil || revision < 1) {
			return fault.New("write NAME=PATH or NAME@VERSION=PATH, with a name of up to 64 letters, digits, dots, dashes and underscores",
				"cannot read --carry %q", text)
		}
		if path = r.store.User.Expand(path); !filepath.IsAbs(path) {
			path = filepath.Join(r.Dir, path)
		}
		c := carry{name: name, path: r.scope.Real(path), revision: revision}
		switch {
		case slices.ContainsFunc(r.carries, func(other carry) bool { return other.name == name }):
			return fault.New("give each --carry its own name", "bundle %s is named twice", name)
		case pattern.Within(c.path, r.e.StateDir()) || pattern.Within(r.e.StateDir(), c.path):
			return fault.New("carry a narrower path", "cannot carry %s: it overlaps scrub's own state", c.path)
		case !r.inWipedRoot(c.path):
			return fault.New("carry a path under restore or shared in the policy", "cannot carry %s: scrub does not wipe there", c.path)
		}
		r.carries = append(r.carries, c)
	}
	return nil
}

func (r *run) findBundles(ctx context.Context) (err error) {
	for i := range r.carries {
		c := &r.carries[i]
		if c.bundle, err = r.store.Find(ctx, c.name, r.Labels(), c.revision); err != nil {
			return err
		}
		r.receipt.Carried = append(r.receipt.Carried, audit.Carried{Name: c.name})
	}
	return nil
}

func (r *run) restoreBundles(ctx context.Context) error {
	for i, c := range r.carries {
		if c.bundle == nil {
			continue
		}
		warnings, err := r.store.Restore(ctx, c.bundle, c.path)
		if err != nil {
			return err
		}
		r.note(warnings...)
		r.receipt.Carried[i].Restored, r.receipt.Carried[i].Digest = c.bundle.Revision, c.bundle.Digest
	}
	return nil
}

// saveBundles saves nothing from a task that was cut off, perhaps in mid-write.
func (r *run) saveBundles(ctx context.Context) {
	for i, c := range r.carries {
		if r.receipt.CutOff != "" {
			r.note(fmt.Sprintf("bundle %s was not saved: the task was cut off", c.name))
			continue
		}
		bundle, warnings, err := r.store.Save(ctx, c.name, c.path, r.receipt)
		r.note(warnings...)
		if err != nil {
			r.note(fmt.Sprintf("bundle %s was not saved: %v", c.name, err))
			continue
		}
		r.receipt.Carried[i].Saved, r.receipt.Carried[i].Digest = bundle.Revision, bundle.Digest
	}
}
