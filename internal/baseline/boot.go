package baseline

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/system"
	"github.com/scrub/scrub/rules"
)

// Boot records what this boot has in place of the baseline's processes, mounts,
// variables and volatile files, and returns the enrolment with that, or nil if the
// boot is recorded already. The warnings say what it would not vouch for.
func Boot(ctx context.Context, e *enrolment.Enrolment) (booted *enrolment.Enrolment, warnings []string, err error) {
	if err := cmp.Or(e.MayChange(), e.CheckReach()); err != nil || e.ThisBoot() != nil {
		return nil, nil, err
	}
	use, err := lifecycle.Of(e).BootUse()
	if err != nil {
		return nil, nil, err
	}
	if use.Task {
		return nil, nil, fault.New("reboot, and run it before the first task", "a task has already run in this boot, so what it left could be taken for the boot's own")
	}
	if err := source.AwaitManager(ctx, e); err != nil {
		return nil, nil, err
	}
	r, err := newRecording(e.Setup, e.Links())
	if err != nil {
		return nil, nil, err
	}
	r.record.Base, r.record.Key = e.Baseline.Digest, e.Baseline.Key
	r.record.Login, r.record.Privileges = e.Baseline.Login, e.Baseline.Privileges
	if _, err := r.readItems(ctx); err != nil {
		return nil, nil, err
	}
	warnings, err = r.recordVolatile(ctx, e)
	if err != nil {
		return nil, nil, err
	}
	booted = e.With(e.Baseline, r.record)
	doubt, err := mayHoldResidue(ctx, booted, use)
	if err == nil && doubt != "" {
		warnings = append(warnings, doubt+", so this boot's processes, IPC objects, keys and temp files are not recorded; name the real services under [[keep]]")
		err = r.forgetWhatTasksMake()
	}
	if err == nil {
		err = r.save(ctx, state.Boot, e.Boot)
	}
	if err != nil {
		return nil, nil, err
	}
	_, _ = booted.Rediscover(ctx, true) // only so that the first gate need not
	return booted, warnings, system.Booted(ctx, booted)
}

// recordVolatile reduces the record to the roots that this boot made afresh. A
// temp folder on a disk may still hold the last boot's residue, so it is not one.
func (r *recording) recordVolatile(ctx context.Context, e *enrolment.Enrolment) (warnings []string, err error) {
	record := r.record
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	added, err := r.newMounts(ctx, e)
	if err != nil {
		return nil, err
	}
	fresh := func(root tree.Root) bool {
		mount := mounts.Of(visible, root.Path)
		if mount == nil || !discover.Volatile(root) {
			return false
		}
		return root.InPlace || mount.FSType == "tmpfs" || mount.FSType == "ramfs"
	}
	others := tree.Paths(slices.DeleteFunc(slices.Clone(record.Roots), fresh))
	record.Roots = slices.DeleteFunc(record.Roots, func(root tree.Root) bool { return !fresh(root) })
	// Even an empty tmpfs may be the host's or another container's too.
	for _, path := range added {
		record.Roots = append(record.Roots, tree.Root{Path: path, Zone: tree.Guard})
		warnings = append(warnings, "tasks can write to "+path+", on a mount that no root names, so it is under guard in this boot; make it a root, or keep it")
	}
	var nested []string
	for _, path := range others {
		if tree.Innermost(record.Roots, path) != nil {
			nested = append(nested, pattern.Quote(path))
		}
	}
	_, err = r.readFiles(ctx, nested)
	for i := range record.Roots {
		record.Roots[i].SetApart()
	}
	return warnings, err
}

// newMounts searches what this boot has mounted inside the roots, which no scrub
// enters. It returns where tasks can write, and notes in the record what cannot
// be compared. It leaves out what the policy waives, or is known to lack.
func (r *recording) newMounts(ctx context.Context, e *enrolment.Enrolment) (writable []string, err error) {
	record, byPolicy := r.record, e.WaivedMounts()
	waived := func(path string) bool { return byPolicy(path) || slices.Contains(e.Baseline.Uncovered, path) }
	points := slices.DeleteFunc(slices.Clone(record.Mounts), waived)
	within := func(path string) bool {
		return slices.ContainsFunc(points, func(point string) bool { return pattern.Within(point, path) })
	}
	now, err := r.scope()
	if err != nil {
		return nil, err
	}
	places, err := r.Search(ctx, now, func(path string) bool { return !within(path) || waived(path) })
	if err != nil {
		return nil, err
	}
	for _, gap := range places.Gaps {
		if within(gap.Name) {
			record.Uncovered = append(record.Uncovered, gap.Name)
		}
	}
	return slices.DeleteFunc(tree.Paths(places.Roots), func(path string) bool { return !within(path) }), nil
}

// mayHoldResidue says why a boot's record may hold a task's work, or returns "".
func mayHoldResidue(ctx context.Context, booted *enrolment.Enrolment, use lifecycle.BootUse) (string, error) {
	if use.Scrub {
		return "a scrub has run in this boot, and so a task may have", nil
	}
	surveyor, err := lifecycle.Of(booted).Surveyor()
	if err != nil {
		return "", err
	}
	survey, err := surveyor.Look(ctx, source.How{Quiet: true})
	if err != nil {
		return "", err
	}
	if survey.Learned {
		_ = booted.Store.SaveStamps(state.Baseline, booted.Baseline) // only a saving
	}
	if i := slices.IndexFunc(survey.Findings, func(f audit.Finding) bool { return f.Kind == rules.Persistence && f.Rule != audit.SystemRule }); i >= 0 {
		return survey.Findings[i].Name + " is residue that can start programs", nil
	}
	return "", nil
}

// forgetWhatTasksMake leaves a boot's record with what a scrub cannot do
// without: its mounts, its variables and the system's own files.
func (r *recording) forgetWhatTasksMake() (err error) {
	record := r.record
	items := map[string][]surface.Item{}
	if err := json.Unmarshal(record.Surfaces, &items); err != nil {
		return err
	}
	for _, name := range []audit.Surface{audit.Process, audit.IPC, audit.Keyring} {
		delete(items, string(name))
	}
	// Where tasks are root, /dev and /run are roots too, and they are the system's.
	record.Roots = slices.DeleteFunc(record.Roots, func(root tree.Root) bool {
		return root.Zone == tree.Shared || root.Zone == tree.Restore && !root.InPlace && !r.Policy.WholeSystem
	})
	record.Surfaces, err = json.Marshal(items)
	return err
}
