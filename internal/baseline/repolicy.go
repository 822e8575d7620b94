package baseline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/tree"
)

// policyChange is a baseline that has taken on another policy, and as little else as it can: the
// old record, and what the policy reaches that the old record has never looked at.
type policyChange struct {
	*recording
	old   *enrolment.Enrolment
	boot  *state.Manifest // this boot's record under the policy, if it has one
	files *carrier
}

// changePolicy fills an empty record in that way. since is when a task that has not been
// scrubbed began, or zero.
func changePolicy(ctx context.Context, old *enrolment.Enrolment, next *recording, since time.Time) (*policyChange, error) {
	p := &policyChange{recording: next, old: old}
	record, was := next.record, old.Baseline
	record.Recorded, record.Boot, record.Machine = was.Recorded, was.Boot, was.Machine
	record.Key, record.Login, record.FilledPipes = was.Key, was.Login, was.FilledPipes
	if err := next.discover(ctx); err != nil {
		return nil, err
	}
	if err := p.carryFiles(ctx, since); err != nil {
		return nil, err
	}
	if err := p.carryItems(ctx); err != nil {
		return nil, err
	}
	next.replaced = was.Roots
	if err := next.leaveOut(p.files.tally); err != nil {
		return nil, err
	}
	record.LeftOut = union(was.LeftOut, record.LeftOut)
	return p, next.checkSpace(p.files.tally, nil)
}

func (p *policyChange) carryFiles(ctx context.Context, since time.Time) error {
	now, err := p.scope()
	if err != nil {
		return err
	}
	gone, err := p.old.MissingDisks()
	if err != nil {
		return err
	}
	template := carrier{now: now, omit: p.omitted(now), gone: gone, was: p.old.Former().User, user: p.User, tally: &tree.Tally{}}
	if !since.IsZero() {
		template.since = since.UnixNano()
	}
	defer p.ShowProgress("reading", &template.tally.Files, &template.tally.Bytes)()
	p.files = new(template)
	p.files.old, p.files.roots = p.old.Baseline, p.record.Roots
	if err := p.files.carry(ctx, enrolment.Unrecorded(ctx, p.old.Baseline, p.old.Baseline.Roots, now)); err != nil {
		return err
	}
	p.record.Unrecorded = p.keptNow(ctx, now)
	p.carryMounts()
	if boot := p.old.ThisBoot(); boot != nil && boot != p.old.Baseline {
		return p.carryBoot(ctx, template, boot)
	}
	return nil
}

// carryBoot takes over a boot's record. A root of its own that the policy now names is left to the baseline.
func (p *policyChange) carryBoot(ctx context.Context, files carrier, was *state.Manifest) error {
	p.boot = new(*was)
	p.boot.Policy, p.boot.Reach, p.boot.Unrecorded = p.record.Policy, p.record.Reach, nil
	p.boot.Roots = nil
	var guarded []tree.Root
	for _, root := range was.Roots {
		named := tree.Innermost(p.record.Roots, root.Path)
		switch ofBaseline := slices.Contains(p.old.Roots(), root.Path); {
		case named == nil:
		case named.Path == root.Path && ofBaseline:
			files.roots = append(files.roots, tree.Root{Path: root.Path, Zone: named.Zone, InPlace: root.InPlace})
		case named.Path != root.Path && !ofBaseline:
			guarded = append(guarded, root)
		}
	}
	files.old = was
	if err := files.carry(ctx, enrolment.Unrecorded(ctx, was, was.Roots, files.now)); err != nil {
		return err
	}
	p.boot.Roots = slices.Concat(files.roots, guarded)
	for i := range p.boot.Roots {
		p.boot.Roots[i].SetApart()
	}
	p.files.gained = append(p.files.gained, files.gained...)
	return nil
}

// omitted returns globs for what lies in the roots, and belongs in no record.
func (p *policyChange) omitted(now *scope.Scope) []string {
	globs := append(now.Lasting(), now.Globs(now.Excluded()...)...)
	for _, cache := range now.MachineCaches() {
		globs = append(globs, pattern.Quote(now.Real(cache.Path)))
	}
	return globs
}

// keptNow returns the paths in the roots that the policy keeps.
func (p *policyChange) keptNow(ctx context.Context, now *scope.Scope) []string {
	var globs []string
	for _, keep := range p.Policy.Keep {
		if keep.Path != "" {
			globs = append(globs, now.Globs(keep.Path)...)
		}
	}
	return slices.DeleteFunc(enrolment.Matching(ctx, p.record.Roots, globs), func(path string) bool { return now.Root(path) == nil })
}

// carryMounts leaves out the mount points that have appeared where the old record has looked.
func (p *policyChange) carryMounts() {
	was, places, kept := p.old.Baseline, tree.Paths(p.files.gained), p.old.WaivedMounts()
	known := slices.Concat(was.Mounts, was.Disks, p.old.Roots())
	mayBeResidue := func(point string) bool {
		return !slices.Contains(known, point) && !kept(point) && !mountedFor(point, places, was.Roots)
	}
	p.record.Mounts = slices.DeleteFunc(p.record.Mounts, mayBeResidue)
	p.record.Disks = slices.DeleteFunc(p.record.Disks, func(point string) bool {
		return !slices.Contains(was.Disks, point) && !mountedFor(point, places, was.Roots)
	})
}

func (p *policyChange) carryItems(ctx context.Context) (err error) {
	p.takesOnly, p.record.Looked, err = p.gainedItems(ctx, p.old, tree.Paths(p.files.gained))
	if err != nil {
		return err
	}
	p.record.Looked = p.record.Looked.With(aspect.Reach)
	lasting, err := itemsOf(p.old.Baseline)
	if err != nil {
		return err
	}
	if p.old.Former().Policy.Containers.Socket != p.Policy.Containers.Socket { // another daemon's
		delete(lasting, audit.Container)
	}
	booted := lasting
	if p.boot != nil {
		booted, err = itemsOf(p.boot)
		if err != nil {
			return err
		}
	}
	for _, on := range slices.Sorted(maps.Keys(p.takesOnly)) {
		into := lasting
		if source.TraitsOf(on).PerBoot {
			into = booted
		}
		p.takesOnly[on] = items{on: p.takesOnly[on]}.without(into)[on]
		into[on] = append(into[on], p.takesOnly[on]...)
	}
	if p.boot != nil {
		if err := booted.storeIn(p.boot); err != nil {
			return err
		}
	}
	return lasting.storeIn(p.record)
}
