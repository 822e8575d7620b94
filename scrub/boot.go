package scrub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Boot records what this boot has in place of the baseline's processes, mounts,
// variables and volatile files. It does so once a boot, before the first task,
// and reports whether it did. The warnings say what it would not vouch for.
func (m *Machine) Boot(ctx context.Context) (recorded bool, warnings []string, err error) {
	if err := errors.Join(m.mayChange(), m.checkRoots()); err != nil || m.thisBoot() != nil {
		return false, nil, err
	}
	task, err := state.ReadTask(m.StateDir())
	if err != nil {
		return false, nil, err
	} else if task.Boot == surface.Boot() && task.Count > 0 {
		return false, nil, fault.New("reboot, and run it before the first task", "a task has run in this boot, so recording it now could bless residue")
	}
	next, err := m.newRecord()
	if err != nil {
		return false, nil, err
	}
	next.Base, next.Key, next.Login, next.Privileges = m.baseline.Digest, m.baseline.Key, m.baseline.Login, m.baseline.Privileges
	if _, err := m.recordSurfaces(ctx, next); err != nil {
		return false, nil, err
	}
	if warnings, err = m.recordVolatile(ctx, next); err != nil {
		return false, nil, err
	}
	doubt, err := m.doubtAbout(ctx, next, task)
	if err == nil && doubt != "" {
		warnings = append(warnings, doubt+", so this boot's processes, IPC objects, keys and temp files are not recorded; name the real services under [[keep]]")
		err = m.forgetWhatTasksMake(next)
	}
	if err == nil {
		err = m.save(ctx, state.Boot, next, m.boot)
	}
	if err != nil {
		return false, nil, err
	}
	m.boot = next
	return true, warnings, nil
}

// recordVolatile reduces the record to the roots that this boot made afresh. A
// temp folder on a disk may still hold the last boot's residue, so it is not one.
func (m *Machine) recordVolatile(ctx context.Context, record *state.Manifest) (warnings []string, err error) {
	mounts, err := audit.VisibleMounts()
	if err != nil {
		return nil, err
	}
	added, err := m.newMounts(ctx, record)
	if err != nil {
		return nil, err
	}
	fresh := func(root tree.Root) bool {
		mount := audit.MountOf(mounts, root.Path)
		return mount != nil && audit.Volatile(root) && (root.InPlace || mount.FSType == "tmpfs" || mount.FSType == "ramfs")
	}
	others := rootPaths(slices.DeleteFunc(slices.Clone(record.Roots), fresh))
	record.Roots = slices.DeleteFunc(record.Roots, func(root tree.Root) bool { return !fresh(root) })
	// Even an empty tmpfs may be the host's or another container's too.
	for _, path := range added {
		record.Roots = append(record.Roots, tree.Root{Path: path, Zone: tree.Guard})
		warnings = append(warnings, "tasks can write to "+path+", on a mount that no root names, so it is under guard in this boot; make it a root, or keep it")
	}
	var nested []string
	for _, path := range others {
		if tree.Innermost(record.Roots, path) != nil {
			nested = append(nested, rules.QuoteGlob(path))
		}
	}
	_, err = m.recordFiles(ctx, record, nested)
	for i := range record.Roots {
		record.Roots[i].SetApart()
	}
	return warnings, err
}

// waivedMounts returns a function that reports whether the policy keeps the
// mount that holds a path, or acknowledges it as a gap.
func (m *Machine) waivedMounts() func(path string) bool {
	var patterns []string
	for _, keep := range m.policy.Keep {
		if pattern := cmp.Or(keep.Mount, keep.Gap); filepath.IsAbs(m.user.Expand(pattern)) {
			patterns = append(patterns, pattern)
		}
	}
	return m.matcher(patterns)
}

// newMounts searches what this boot has mounted inside the roots, which no scrub
// enters. It returns where tasks can write, and notes in the record what cannot
// be compared. It leaves out what the policy waives, or is known to lack.
func (m *Machine) newMounts(ctx context.Context, record *state.Manifest) (writable []string, err error) {
	byPolicy := m.waivedMounts()
	waived := func(path string) bool { return byPolicy(path) || slices.Contains(m.baseline.Uncovered, path) }
	points := slices.DeleteFunc(slices.Clone(record.Mounts), waived)
	within := func(path string) bool {
		return slices.ContainsFunc(points, func(point string) bool { return tree.Contains(point, path) })
	}
	places, err := m.search(ctx, record.Roots, func(path string) bool { return !within(path) || waived(path) })
	if err != nil {
		return nil, err
	}
	for _, gap := range places.Gaps {
		if within(gap.Name) {
			record.Uncovered = append(record.Uncovered, gap.Name)
		}
	}
	return slices.DeleteFunc(rootPaths(places.Roots), func(path string) bool { return !within(path) }), nil
}

// doubtAbout says why a boot's record may hold a task's work, or returns "".
func (m *Machine) doubtAbout(ctx context.Context, next *state.Manifest, task *state.Task) (string, error) {
	if task.Scrubbed == next.Boot {
		return "a scrub has run in this boot, and so a task may have", nil
	}
	earlier := m.boot
	m.boot = next
	defer func() { m.boot = earlier }()
	s, err := m.subject()
	if err != nil {
		return "", err
	}
	seen, err := m.look(ctx, s, tree.Comparison{Learn: true}, nil)
	if err != nil {
		return "", err
	}
	if seen.Learned {
		_ = m.store.SaveStamps(state.Baseline, m.baseline) // only a saving
	}
	if i := slices.IndexFunc(seen.Residue, func(r audit.Residue) bool { return r.Kind == rules.Persistence }); i >= 0 {
		return seen.Residue[i].Name + " is residue that can start programs", nil
	}
	return "", nil
}

// forgetWhatTasksMake leaves a boot's record with what a scrub cannot do
// without: its mounts, its variables and the system's own files.
func (m *Machine) forgetWhatTasksMake(record *state.Manifest) (err error) {
	items := map[string][]surface.Item{}
	if err := json.Unmarshal(record.Surfaces, &items); err != nil {
		return err
	}
	for _, name := range []audit.Surface{audit.Process, audit.IPC, audit.Keyring} {
		delete(items, string(name))
	}
	// Where tasks are root, /dev and /run are roots too, and they are the system's.
	record.Roots = slices.DeleteFunc(record.Roots, func(root tree.Root) bool {
		return root.Zone == tree.Shared || root.Zone == tree.Restore && !root.InPlace && !m.policy.WholeSystem
	})
	record.Surfaces, err = json.Marshal(items)
	return err
}
