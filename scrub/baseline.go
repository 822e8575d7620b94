package scrub

import (
	"context"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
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

// UpdateOptions say what UpdateWith is to record.
type UpdateOptions struct {
	// Work, if set, is done between a scrub, whose report it gets, and the recording. So nothing
	// but its own files are recorded. The caller's variables are neither residue nor recorded.
	Work func(scrubbed *audit.Report) error
	// All records more. With Work, that is the daemons, keys and containers that it leaves, which
	// are otherwise undone. Without, it is all that differs, even after a change of policy, and
	// even if the last scrub failed to undo it.
	All bool
	// Approve comes before each step, and may stop the update with an error. By the report's
	// Command, its findings are what a change of policy would record (audit.PolicyCommand), what
	// the scrub of an open task would undo (audit.DryRunCommand), or what the machine would add
	// to the baseline (audit.UpdateCommand). If it is nil, each step is approved.
	Approve func(*audit.Report) error
}

var (
	// ErrNotClean is why an update did not start its work.
	ErrNotClean = baseline.ErrNotClean
	// ErrUnfit means that the baseline was changed, and that no task can start.
	ErrUnfit = baseline.ErrUnfit
)

// UpdateWith changes the baseline. If the policy has changed, it records that, and of the machine
// only what the old baseline never looked at. Otherwise it records the machine as it is now, once
// it has scrubbed any open task. It returns the report of its last scrub, unless Work has had that. With
// ErrNotClean or ErrUnfit there is always a report, which says why.
func (m *Machine) UpdateWith(ctx context.Context, o UpdateOptions) (*audit.Report, error) {
	if o.Approve == nil {
		o.Approve = func(*audit.Report) error { return nil }
	}
	e, scrubbed, err := baseline.Update(ctx, m.e, baseline.UpdateOptions(o))
	return scrubbed, m.become(e, err)
}

// Update is UpdateWith for no work.
func (m *Machine) Update(ctx context.Context, approve func(*audit.Report) error) error {
	_, err := m.UpdateWith(ctx, UpdateOptions{Approve: approve})
	return err
}

// MaintainFiles is UpdateWith for some work, whose files alone it records.
func (m *Machine) MaintainFiles(ctx context.Context, work, approve func(*audit.Report) error) (*audit.Report, error) {
	return m.UpdateWith(ctx, UpdateOptions{Work: work, Approve: approve})
}

// Share names, by globs, the new logins, instruction files and servers that this Machine's updates
// may give to every task. An update's approve may call it for the report's Unnamed.
func (m *Machine) Share(globs ...string) { m.e.Options.Share = slices.Concat(m.e.Options.Share, globs) }

// Revert takes back the last change of the baseline, and scrubs the machine back to the one before.
// A credential that the change removed or edited stays as it is now, and so does the policy's
// file. approve first gets what the scrub would undo, and may stop it with an error. It returns
// the scrub's report, with ErrUnfit if that is not clean.
func (m *Machine) Revert(ctx context.Context, approve func(*audit.Report) error) (*audit.Report, error) {
	e, scrubbed, err := baseline.Revert(ctx, m.e, approve)
	return scrubbed, m.become(e, err)
}

// CoverRoot takes out of the policy's file the gaps for sudo and root tasks that an earlier `init`
// wrote. Unless inPlace is set, tasks get views of the whole system if the machine can give them.
// An update must then record the edit.
func (m *Machine) CoverRoot(inPlace bool) error { return m.become(baseline.CoverRoot(m.e, inPlace)) }

// PolicyEdited reports whether the policy is not the one that was recorded.
func (m *Machine) PolicyEdited() bool { return m.e.PolicyEdited() }

// Boot records what this boot has in place of the baseline's processes, mounts, variables
// and volatile files. It does so once a boot, before the first task, and reports whether it
// did. The warnings say what it would not vouch for. While another has the lock it waits,
// unless the boot is recorded or a task has run in it.
func Boot(ctx context.Context, o Options) (recorded bool, warnings []string, err error) {
	return baseline.OpenAndBoot(ctx, o.sparingIdle())
}
