package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

var errStale = errors.New("it has changed since it was shown, so it was left alone; audit again")

// match looks at the machine afresh, and returns for each finding the present
// residue that it stands for, or nil if that has gone. A secret stands for the
// finding that holds it.
func (m *Machine) match(ctx context.Context, findings []audit.Finding) (s *audit.Subject, seen *audit.Observation, present []*audit.Residue, err error) {
	if err := errors.Join(m.checkRoots(), m.mayAct()); err != nil {
		return nil, nil, nil, err
	}
	if s, err = m.subject(); err != nil {
		return nil, nil, nil, err
	}
	if seen, err = m.look(ctx, s, tree.Comparison{}, nil); err != nil {
		return nil, nil, nil, err
	}
	byName := map[[2]string]*audit.Residue{}
	for i, r := range seen.Residue {
		byName[[2]string{string(r.Surface), r.Name}] = &seen.Residue[i]
	}
	for _, f := range findings {
		r := byName[[2]string{string(f.Surface), f.Name}]
		if f.Fingerprint != "" && r == nil {
			r = byName[[2]string{string(f.Surface), f.Within}]
		}
		present = append(present, r)
	}
	return s, seen, present, nil
}

// stale reports whether residue is no longer what a finding showed. A secret has
// no identity of its own, so its holder must be among the findings as well.
func stale(f audit.Finding, r *audit.Residue, all []audit.Finding) bool {
	if f.Fingerprint != "" {
		return !slices.ContainsFunc(all, func(holder audit.Finding) bool {
			return holder.Fingerprint == "" && holder.Name == r.Name && holder.Identity == r.Identity
		})
	}
	return f.Identity != r.Identity
}

// Apply undoes the given findings of an audit, and only those that are still
// what was seen. The report has each with its outcome, and proves nothing.
func (m *Machine) Apply(ctx context.Context, findings []audit.Finding) (*audit.Report, error) {
	if m.observing() {
		return nil, errObserving
	}
	s, seen, present, err := m.match(ctx, findings)
	if err != nil {
		return nil, err
	}
	report := m.newReport("apply")
	chosen := map[*audit.Residue]bool{}
	for i, f := range findings {
		if r := present[i]; r != nil && !stale(f, r, findings) {
			chosen[r] = true
		}
	}
	if err := m.applyChosen(ctx, s, seen, chosen, report); err != nil {
		return nil, err
	}
	for i, f := range slices.Backward(findings) {
		switch r := present[i]; {
		case r == nil:
			f = settle(f, outOfSight(f, seen))
		case !chosen[r]:
			f = settle(f, errStale)
		default:
			f.Outcome, f.Error = r.Outcome, r.Error
		}
		report.Findings = append(report.Findings, f)
	}
	slices.Reverse(report.Findings)
	if err := m.fileReceipt(ctx, nil, report); err != nil {
		report.Warnings = append(report.Warnings, "the receipt was not written: "+err.Error())
	}
	return report, nil
}

// outOfSight returns nil if a finding that a new look lacks has really gone.
func outOfSight(f audit.Finding, seen *audit.Observation) error {
	switch {
	case f.Fingerprint != "" && f.Within == "":
		return errors.New("the secret lies in what a scrub leaves alone; remove it by hand")
	case slices.ContainsFunc(seen.Gaps, func(g audit.Gap) bool { return g.Name == string(f.Surface) || tree.Contains(g.Name, f.Name) }):
		return errors.New("scrub can no longer look there; audit again")
	}
	return nil
}

// applyChosen sets the outcome of each chosen residue, and adds to the report
// the paths inside them that are left.
func (m *Machine) applyChosen(ctx context.Context, s *audit.Subject, seen *audit.Observation, chosen map[*audit.Residue]bool, report *audit.Report) error {
	var files []audit.Residue
	var places []*audit.Residue
	var guarded []audit.Residue // never altered, but they tell what must not be removed
	holdOff := lostFromGuard(seen.Residue)
	for i := range seen.Residue { // in the order of undoing
		switch r := &seen.Residue[i]; {
		case !chosen[r]:
			if len(r.Changes) > 0 && r.Changes[0].Root.Zone == tree.Guard {
				guarded = append(guarded, *r)
			}
		case r.On != nil:
			r.Finding = settle(r.Finding, r.On.Undo(ctx, r.Item))
		case r.Changes != nil:
			files, places = append(files, *r), append(places, r)
		case holdOff:
			r.Finding = settle(r.Finding, tree.ErrGuarded)
		case r.Rule == stateRule.ID:
			r.Finding = removeStranger(ctx, r.Name)
		default: // an untrusted entry of a cache
			r.Finding = settle(r.Finding, firstFailure(tree.RemoveAll(ctx, r.Name)))
		}
	}
	if len(files) == 0 {
		return nil
	}
	if err := m.beforeWipe(ctx, report); err != nil {
		return err
	}
	files = append(files, guarded...)
	outcomes := make([]audit.Finding, len(files))
	inner, err := m.undo(ctx, s, files, outcomes)
	for i, r := range places {
		r.Finding = outcomes[i]
	}
	report.Findings = inner
	return err
}

// Accept makes the given findings of an audit part of the baseline. If any is
// no longer what was seen, it accepts none.
func (m *Machine) Accept(ctx context.Context, findings []audit.Finding) error {
	if err := m.mayChange(); err != nil {
		return err
	}
	// The record is taken first, so the identities vouch for what it holds.
	fresh := slices.Clone(m.baseline.Roots)
	if _, err := m.recordFiles(ctx, &state.Manifest{Roots: fresh}, nil); err != nil {
		return err
	}
	_, _, present, err := m.match(ctx, findings)
	if err != nil {
		return err
	}
	if m.thisBoot() != m.baseline && slices.ContainsFunc(present, m.ofThisBoot) {
		return fault.New("keep it in the policy, or run `scrub baseline update`", "the baseline is of an earlier boot, so it cannot take what belongs to this one")
	}
	next, err := m.store.Load(state.Baseline)
	if err != nil {
		return err
	}
	items := map[string][]surface.Item{}
	if err := json.Unmarshal(next.Surfaces, &items); err != nil {
		return err
	}
	for i, r := range present {
		switch {
		case r == nil || stale(findings[i], r, findings):
			return fault.New("audit again", "%s has changed since it was shown, so nothing was accepted", findings[i].Name)
		case r.On != nil:
			items[r.On.Name()] = withChange(items[r.On.Name()], r.Item)
		case r.Changes == nil:
			return fault.New("scrub it instead", "%s lies in a cache or in scrub's own folder, which no baseline covers", r.Name)
		}
		for _, change := range r.Changes {
			tree.Innermost(next.Roots, change.Path).Adopt(tree.Innermost(fresh, change.Path), &change)
		}
	}
	if next.Surfaces, err = json.Marshal(items); err != nil {
		return err
	}
	return m.amend(ctx, next)
}

func (m *Machine) ofThisBoot(r *audit.Residue) bool {
	if r == nil {
		return false
	}
	if len(r.Changes) > 0 {
		root := r.Changes[0].Root
		return audit.Volatile(*root) || !slices.Contains(m.Roots(), root.Path)
	}
	return r.Surface != audit.Variable && slices.Contains(bootSurfaces, r.Surface)
}

func withChange(items []surface.Item, change surface.Change) []surface.Item {
	items = slices.DeleteFunc(items, func(item surface.Item) bool { return item.ID == change.Item().ID })
	if change.Now != nil {
		items = append(items, *change.Now)
	}
	return items
}

// amend stores a changed baseline to which this boot's record still applies.
func (m *Machine) amend(ctx context.Context, next *state.Manifest) error {
	booted := m.boot != nil && m.thisBoot() == m.boot
	next.Policy = m.policy.Digest()
	if err := m.save(ctx, state.Baseline, next, m.baseline); err != nil {
		return err
	}
	if m.baseline = next; !booted {
		return nil
	}
	boot := *m.boot
	boot.Base = next.Digest
	if err := m.save(ctx, state.Boot, &boot, m.boot); err != nil {
		return err
	}
	m.boot = &boot
	return nil
}

// Keep adds an entry to the policy's file, leaving the rest of it as it is.
func (m *Machine) Keep(keep rules.Keep) error {
	if err := m.mayChange(); err != nil {
		return err
	}
	text, err := readPolicyFile(m.policyFile)
	if err != nil {
		return err
	}
	if text, err = rules.AppendKeep(text, keep); err != nil {
		return err
	}
	if err := renameio.WriteFile(m.policyFile, text, policyMode, renameio.WithExistingPermissions()); err != nil {
		return err
	}
	return m.readPolicy()
}

const policyMode os.FileMode = 0o600
