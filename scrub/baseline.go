package scrub

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/reset"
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
		Schema: audit.Schema, User: m.User(), Digest: m.Digest(), Recorded: m.Recorded(), Mode: string(m.e.Policy.Mode),
		Policy: m.PolicyFile(), State: m.StateDir(), BootRecorded: m.e.ThisBoot() != nil, Trusted: m.Trusted(),
		Restore: []string{}, Shared: []string{}, Guard: []string{},
	}
	lists := map[tree.Zone]*[]string{tree.Restore: &s.Restore, tree.Shared: &s.Shared, tree.Guard: &s.Guard}
	for _, root := range m.e.Baseline.Roots {
		*lists[root.Zone] = append(*lists[root.Zone], root.Path)
		if root.Node != nil {
			root.Node.Each(func(*tree.Node) { s.Entries++ })
		}
	}
	for _, pack := range m.e.Baseline.Packs {
		s.StoreBytes += pack.Size
	}
	return s
}

// Check reads the whole store, and reports each file that it could not restore,
// and whether the policy is the one that the baseline was recorded with. It does
// not look at the machine.
func (m *Machine) Check() *audit.Report { return baseline.Check(m.e) }

// Update records the machine as it is now as the baseline. That records any
// residue, so approve first gets an audit that shows it, with what the policy keeps
// and what the next scrub would remove, and may stop the update with an error.
func (m *Machine) Update(ctx context.Context, approve func(*audit.Report) error) error {
	return m.become(baseline.Update(ctx, m.e, approve))
}

// Share names, by globs, the new logins, instruction files and servers that this Machine's updates
// may give to every task. An update's approve may call it for the report's Unnamed.
func (m *Machine) Share(globs ...string) { m.e.Options.Share = slices.Concat(m.e.Options.Share, globs) }

// ErrNotClean is why Maintain did not start its work.
var ErrNotClean = errors.New("the machine is not clean")

// Maintain scrubs as Verify does and, if that ends clean, does some work and then an
// Update. So nothing but the work can be recorded. It returns the scrub's report.
func (m *Machine) Maintain(ctx context.Context, work, approve func(*audit.Report) error) (*audit.Report, error) {
	if err := cmp.Or(m.e.CheckReach(), baseline.CheckUpdate(ctx, m.e)); err != nil {
		return nil, err
	}
	scrubbed, err := m.Verify(ctx, VerifyOptions{})
	if err != nil {
		return scrubbed, err
	}
	if scrubbed.Verdict() != audit.Clean {
		return scrubbed, ErrNotClean
	}
	if err := work(scrubbed); err != nil {
		return scrubbed, err
	}
	return scrubbed, m.Update(ctx, approve)
}

// MaintainFiles is Maintain for work that warms a cache: it records the work's files
// alone. Before that it undoes the rest, so no build daemon, key or container of the
// work's is recorded. If any of that stays, nothing is recorded.
func (m *Machine) MaintainFiles(ctx context.Context, work, approve func(*audit.Report) error) (*audit.Report, error) {
	if m.e.Observing() {
		return nil, reset.ErrObserving
	}
	return m.Maintain(ctx, func(scrubbed *audit.Report) error {
		if err := work(scrubbed); err != nil {
			return err
		}
		return baseline.LeaveOnlyFiles(ctx, m.e)
	}, approve)
}

// Boot records what this boot has in place of the baseline's processes, mounts, variables
// and volatile files. It does so once a boot, before the first task, and reports whether it
// did. The warnings say what it would not vouch for. While another has the lock it waits,
// unless the boot is recorded or a task has run in it.
func Boot(ctx context.Context, o Options) (recorded bool, warnings []string, err error) {
	return baseline.OpenAndBoot(ctx, o.sparingIdle())
}
