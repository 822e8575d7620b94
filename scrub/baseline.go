package scrub

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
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
	if live, err := account.Lookup(m.user.Name); err == nil {
		m.user.Home = live.Home // Open gave root the recorded one
	}
	drifts, err := m.drifts()
	if err == nil {
		err = m.checkApart()
	}
	if err != nil {
		return err
	}
	// The record is taken first, so nothing that comes after the audit is in it.
	next, err := m.newRecord()
	if err != nil {
		return err
	}
	next.Key, next.Login = m.baseline.Key, m.baseline.Login
	places, privileges, err := m.discover(ctx, next.Roots)
	if err != nil {
		return err
	}
	next.Privileges, next.Uncovered = privileges, rootPaths(places.Roots)
	tally, err := m.recordFiles(ctx, next, nil)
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
	for _, d := range drifts {
		report.Warnings = append(report.Warnings, d.cases...)
	}
	for _, path := range next.Uncovered {
		if !slices.Contains(m.baseline.Uncovered, path) {
			report.Warnings = append(report.Warnings, path+": "+uncovered)
		}
	}
	if t, err := state.ReadTask(m.StateDir()); err == nil && t.Open != nil && len(report.Findings) > 0 {
		report.Warnings = append(report.Warnings, "run "+t.Open.Run+" has not been scrubbed, so this includes its residue; `scrub --verify` removes that")
	}
	if err := m.scanBlessed(ctx, next, report); err != nil {
		return err
	}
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
