package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/tree"
	"github.com/scrub/scrub/rules"
)

// Summary describes a baseline.
type Summary struct {
	Schema       int       `json:"schema"`
	User         string    `json:"user"`
	Digest       string    `json:"digest"`
	Recorded     time.Time `json:"recorded"`
	Mode         string    `json:"mode"`
	Policy       string    `json:"policy"`
	State        string    `json:"state"`
	Restore      []string  `json:"restore"`
	Shared       []string  `json:"shared"`
	Guard        []string  `json:"guard"`
	Entries      int64     `json:"entries"`
	StoreBytes   int64     `json:"store_bytes"`
	BootRecorded bool      `json:"boot_recorded"`
	Trusted      bool      `json:"trusted"`
}

// Summary describes the baseline.
func (m *Machine) Summary() Summary {
	s := Summary{
		Schema: audit.Schema, User: m.user.Name, Digest: m.Digest(), Recorded: m.baseline.Recorded, Mode: string(m.policy.Mode),
		Policy: m.policyFile, State: m.StateDir(), BootRecorded: m.thisBoot() != nil, Trusted: m.Trusted(),
		Restore: []string{}, Shared: []string{}, Guard: []string{},
	}
	lists := map[tree.Zone]*[]string{tree.Restore: &s.Restore, tree.Shared: &s.Shared, tree.Guard: &s.Guard}
	for _, root := range m.baseline.Roots {
		*lists[root.Zone] = append(*lists[root.Zone], root.Path)
		if root.Node != nil {
			root.Node.Each(func(*tree.Node) { s.Entries++ })
		}
	}
	for _, pack := range m.baseline.Packs {
		s.StoreBytes += pack.Size
	}
	return s
}

// Check reads the whole store, and reports each file that it could not restore,
// and whether the policy is the one that the baseline was recorded with. It does
// not look at the machine.
func (m *Machine) Check() *audit.Report {
	report := m.newReport("baseline check")
	damage := m.store.Store(m.baseline, m.boot).Check()
	rows := []audit.Row{
		{Name: "manifest", Result: audit.CheckPassed, Detail: "its checksum is right"},
		{Name: "policy", Result: audit.CheckPassed, Detail: "it is as it was recorded"},
	}
	if m.policy.Digest() != m.baseline.Policy {
		rows[1].Result, rows[1].Detail = audit.CheckFailed, m.policyFile+" has changed since the baseline was recorded"
	}
	for _, pack := range damage.Packs {
		rows = append(rows, audit.Row{Name: pack, Result: audit.CheckFailed, Detail: "it is damaged or missing"})
	}
	for _, root := range m.presentRoots() {
		if root.Node == nil || root.Zone == tree.Guard {
			continue
		}
		root.Node.EachPath(root.Path, func(abs string, n *tree.Node) bool {
			if n.HasContent() && !damage.Sound[n.Digest] {
				rows = append(rows, audit.Row{Name: abs, Result: audit.CheckFailed, Detail: tree.ErrDamaged.Error()})
			}
			return true
		})
	}
	report.Checks, report.Seconds = []audit.Check{audit.NewCheck("store", rows)}, time.Since(report.Started).Seconds()
	report.Next = "nothing; the baseline can be restored"
	if report.Verdict() != audit.Clean {
		report.Next = "if the machine and the policy are as they should be, `scrub baseline update` records them anew"
	}
	return report
}

// Update records the machine as it is now as the baseline. That blesses any
// residue, so approve first gets an audit that shows it, and may stop the
// update with an error.
func (m *Machine) Update(ctx context.Context, approve func(*audit.Report) error) error {
	if err := m.mayAct(); err != nil {
		return err
	}
	changes, err := m.rootChanges()
	if err != nil {
		return err
	}
	// The record is taken first, so nothing that comes after the audit is in it.
	next, err := m.newRecord()
	if err != nil {
		return err
	}
	next.Key, next.Login, next.Secrets = m.baseline.Key, m.baseline.Login, m.baseline.Secrets
	places, privileges, err := m.discover(ctx, next.Roots)
	if err != nil {
		return err
	}
	next.Privileges, next.Uncovered = privileges, rootPaths(places.Roots)
	tally, err := m.recordFiles(ctx, next.Roots, nil)
	if err != nil {
		return err
	}
	if _, err := m.recordSurfaces(ctx, next); err != nil {
		return err
	}
	if err := m.checkSpace(tally, m.baseline); err != nil {
		return err
	}
	report, err := m.inspect(ctx, "audit", AuditOptions{})
	if err != nil {
		return err
	}
	report.Warnings = append(report.Warnings, changes...)
	if err := approve(report); err != nil {
		return err
	}
	next.Login = m.loginEnv(ctx)
	if err := m.save(ctx, state.Baseline, next, m.baseline); err != nil {
		return err
	}
	m.baseline, m.boot = next, nil
	return errors.Join(m.PinLockfiles(), firstFailure(tree.RemoveAll(ctx, m.store.Path("boot"))), firstFailure(tree.RemoveAll(ctx, m.store.Path("boot.stamps"))))
}

// Boot records what this boot has in place of the baseline's processes, mounts,
// variables and volatile files. It does so once a boot, before the first task,
// and reports whether it did. The warnings say what it would not vouch for.
func (m *Machine) Boot(ctx context.Context) (recorded bool, warnings []string, err error) {
	if err := errors.Join(m.mayChange(), m.checkRoots()); err != nil || m.thisBoot() != nil {
		return false, nil, err
	}
	if task, err := state.ReadTask(m.StateDir()); err != nil {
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
	if err := m.recordVolatile(ctx, next); err != nil {
		return false, nil, err
	}
	if warnings, err = m.distrustStartedProcesses(ctx, next); err != nil {
		return false, nil, err
	}
	if err := m.save(ctx, state.Boot, next, m.boot); err != nil {
		return false, nil, err
	}
	m.boot = next
	return true, warnings, nil
}

// recordVolatile reduces the record to the roots that this boot made afresh. A
// temp folder on a disk may still hold the last boot's residue, so it is not one.
func (m *Machine) recordVolatile(ctx context.Context, record *state.Manifest) error {
	mounts, err := audit.VisibleMounts()
	if err != nil {
		return err
	}
	fresh := func(root tree.Root) bool {
		for _, mount := range slices.Backward(mounts) {
			if tree.Contains(mount.Mountpoint, root.Path) {
				return audit.Volatile(root) && (root.InPlace || mount.FSType == "tmpfs" || mount.FSType == "ramfs")
			}
		}
		return false
	}
	var others []string
	for _, root := range record.Roots {
		if !fresh(root) {
			others = append(others, root.Path)
		}
	}
	record.Roots = slices.DeleteFunc(record.Roots, func(root tree.Root) bool { return !fresh(root) })
	var nested []string
	for _, path := range others {
		if tree.Innermost(record.Roots, path) != nil {
			nested = append(nested, rules.QuoteGlob(path))
		}
	}
	_, err = m.recordFiles(ctx, record.Roots, nested)
	for i := range record.Roots {
		record.Roots[i].SetApart()
	}
	return err
}

// distrustStartedProcesses takes the processes out of a boot's record if residue
// of an earlier boot could have started them.
func (m *Machine) distrustStartedProcesses(ctx context.Context, next *state.Manifest) (warnings []string, err error) {
	earlier := m.boot
	m.boot = next
	defer func() { m.boot = earlier }()
	s, err := m.subject()
	if err != nil {
		return nil, err
	}
	seen, err := m.look(ctx, s, tree.Comparison{Learn: true}, nil)
	if err != nil {
		return nil, err
	}
	if seen.Learned {
		_ = m.store.SaveStamps(state.Baseline, m.baseline) // only a saving
	}
	i := slices.IndexFunc(seen.Residue, func(r audit.Residue) bool { return r.Kind == rules.Persistence })
	if i < 0 {
		return nil, nil
	}
	items := map[string][]surface.Item{}
	if err := json.Unmarshal(next.Surfaces, &items); err != nil {
		return nil, err
	}
	delete(items, string(audit.Process))
	next.Surfaces, err = json.Marshal(items)
	return []string{fmt.Sprintf("%s is residue that can start programs, so this boot's processes are not recorded; name the real services under [[keep]]", seen.Residue[i].Name)}, err
}
