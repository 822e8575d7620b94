package scrub

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Exclude leaves paths out of the baseline, so that the first scrub removes them.
func (p *Proposal) Exclude(paths ...string) {
	for _, path := range paths {
		p.exclude = append(p.exclude, rules.QuoteGlob(path))
	}
	p.record.Secrets = slices.DeleteFunc(p.record.Secrets, func(path string) bool { return slices.Contains(paths, path) })
}

// Enrol writes the policy and records the baseline. The Machine is locked.
func (p *Proposal) Enrol(ctx context.Context) (_ *Machine, err error) {
	m := p.machine
	if err := m.makeStateDir(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	if p.NewPolicy {
		if err := os.MkdirAll(filepath.Dir(m.policyFile), 0o755); err != nil {
			return nil, err
		}
		if err := state.At(filepath.Dir(m.policyFile)).Write(filepath.Base(m.policyFile), m.policy.Render()); err != nil {
			return nil, err
		}
	}
	p.record.Login = m.loginEnv(ctx)
	// Time has passed, and what came meanwhile must not count as residue.
	for range 3 {
		if err = p.refresh(ctx); err == nil {
			err = m.save(ctx, state.Baseline, p.record, nil)
		}
		if !errors.Is(err, tree.ErrChanged) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	m.baseline = p.record
	if err = m.PinLockfiles(); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Machine) makeStateDir() error {
	if err := os.MkdirAll(filepath.Dir(m.StateDir()), 0o755); err != nil {
		return fault.New("name a folder that scrub can write with --state", "%w", err)
	}
	if err := os.Mkdir(m.StateDir(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return fault.New("name a folder that scrub can write with --state", "%w", err)
	}
	if err := m.store.Lock(); err != nil {
		return err
	}
	err := errors.Join(m.checkCustody(), os.Chmod(m.StateDir(), 0o700))
	if m.store.Has(state.Baseline) {
		err = fault.New("see `scrub baseline show`", "%w: another scrub has just recorded it", ErrEnrolled)
	}
	if err != nil {
		m.Close()
	}
	return err
}

// refresh brings the proposed record up to date, reading files again only if
// something has changed or is newly excluded.
func (p *Proposal) refresh(ctx context.Context) error {
	m := p.machine
	if _, err := m.recordSurfaces(ctx, p.record); err != nil {
		return err
	}
	diff, err := p.compare(ctx)
	if err != nil || len(diff.Changes) == 0 && len(p.exclude) == 0 && !p.lacksParent(m.StateDir()) && !p.lacksParent(m.policyFile) {
		return err
	}
	return p.read(ctx)
}

// lacksParent reports whether the folder that holds one of scrub's own paths
// has been made in a root since the record was taken.
func (p *Proposal) lacksParent(path string) bool {
	parent := filepath.Dir(path)
	root := tree.Innermost(p.record.Roots, parent)
	return root != nil && root.Zone != tree.Shared && parent != p.StateDir && root.Find(parent) == nil
}

// Rehearse enrols two folders, as the caller's home and workspace, for a
// demonstration. The Machine looks at nothing else: no other file, and no
// process, IPC object, key, mount or variable.
func Rehearse(ctx context.Context, home, workspace, stateDir string) (*Machine, error) {
	user, err := account.Current()
	if err != nil {
		return nil, err
	}
	user.Home, workspace = resolved(home), resolved(workspace)
	m := &Machine{user: user, store: state.At(resolved(stateDir)), rehearsal: true, undoFiles: tree.Undo}
	m.policyFile = m.store.Path(state.PolicyName)
	m.policy = &rules.Policy{User: user.Name, Mode: rules.Enforce, Workspaces: []string{workspace}, Restore: []string{user.Home, workspace}}
	if err := m.reparsePolicy(); err != nil {
		return nil, err
	}
	if err := m.makeStateDir(); err != nil {
		return nil, err
	}
	record, err := m.newRecord()
	if err == nil {
		record.Login = spawn.BareEnv(user)
		_, err = m.recordFiles(ctx, record, nil)
	}
	if err == nil {
		_, err = m.recordSurfaces(ctx, record)
	}
	if err == nil {
		err = m.save(ctx, state.Baseline, record, nil)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	m.baseline = record
	return m, nil
}

// Uninstall undoes an enrolment, damaged or not: it removes the baseline, the
// records and, from its usual place, the policy. confirm hears of them first,
// and may stop it with an error. Nothing under the roots is touched.
func Uninstall(ctx context.Context, o Options, confirm func(stateDir, policyFile string) error) error {
	m, err := locate(o)
	if err != nil {
		return err
	}
	if record, err := m.store.Load(state.Baseline); err == nil {
		if err := m.adoptUser(record.User); err != nil {
			return err
		}
	}
	if _, err := os.Lstat(m.store.Path(string(state.Baseline))); err != nil {
		return m.notEnrolled()
	}
	if err := m.store.Lock(); err != nil {
		return err
	}
	defer m.Close()
	if _, err := state.ReadTask(m.StateDir()); err == nil { // a damaged record is no obstacle
		if err := m.admit(); err != nil {
			return err
		}
	}
	if err := confirm(m.StateDir(), m.policyFile); err != nil {
		return err
	}
	paths := m.store.Owned()
	if o.Policy == "" { // a file that the operator named is the operator's
		paths = slices.Insert(paths, 0, m.policyFile)
	}
	for _, path := range paths {
		if err := firstFailure(tree.RemoveAll(ctx, path)); err != nil {
			return err
		}
	}
	folders := []string{m.StateDir()}
	if os.Geteuid() == 0 {
		folders = append(folders, systemState, systemPolicies)
	} else if o.State == "" {
		folders = append(folders, filepath.Dir(m.StateDir()))
	}
	for _, folder := range folders {
		_ = unix.Rmdir(folder) // it stays if it holds anything else
	}
	return nil
}
