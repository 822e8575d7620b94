package baseline

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/system"
	"github.com/scrub/scrub/rules"
)

// Exclude leaves paths out of the baseline, so that the first scrub removes them.
func (p *Proposal) Exclude(paths ...string) {
	for _, path := range paths {
		p.exclude = append(p.exclude, pattern.Quote(path))
	}
	maps.DeleteFunc(p.found, func(name string, _ []audit.Finding) bool { return below(paths, name) })
	p.unnamed = slices.DeleteFunc(p.unnamed, func(f audit.Finding) bool { return below(paths, f.Name) })
}

// Share names logins, instruction files and servers that every task may have.
func (p *Proposal) Share(globs ...string) { p.Options.Share = slices.Concat(p.Options.Share, globs) }

// Unnamed returns what must still be shared or excluded.
func (p *Proposal) Unnamed() ([]audit.Finding, error) { return p.stillUnnamed(p.Options.Share) }

// Privileges says how the task user can become root.
func (p *Proposal) Privileges() []string { return p.record.Privileges }

// LeftOut returns the traces of earlier tasks that are not recorded.
func (p *Proposal) LeftOut() []audit.Finding { return p.leftOut }

// Enrol writes the policy and records the baseline. The enrolment is locked.
func (p *Proposal) Enrol(ctx context.Context) (_ *enrolment.Enrolment, err error) {
	if err := cmp.Or(checkShares(p.User, p.Options.Share), p.checkNamed(p.Options.Share)); err != nil {
		return nil, err
	}
	// The login's variables may put a history or a login elsewhere, and a refusal is to leave nothing behind.
	p.record.Login = loginEnv(ctx, p.User)
	if err := p.leaveOut(&tree.Tally{}); err != nil {
		return nil, err
	}
	if err := p.refresh(ctx); err != nil {
		return nil, err
	}
	if err := claimStateDir(p.Site); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Store.Unlock()
		}
	}()
	if err := p.writePolicy(); err != nil {
		return nil, err
	}
	// Time has passed, and what came meanwhile must not count as residue.
	for range 3 {
		if err = p.refresh(ctx); err == nil {
			err = p.save(ctx, state.Baseline, nil)
		}
		if !errors.Is(err, tree.ErrChanged) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	e := p.With(p.record, nil)
	e.Store.HoldReserve()
	e.Store.FingerprintKey() // a scan, which takes no lock, cannot make it
	if err := source.PinLockfiles(e); err != nil {
		return nil, err
	}
	if err := system.Reset(ctx, e); err != nil {
		return nil, err
	}
	source.CopyImages(ctx, e)
	if runs, _ := state.Runs(e.StateDir()); len(runs) > 0 { // they were made under another baseline
		if err := logChange(e, audit.InitCommand, "recorded a new baseline"); err != nil {
			return nil, err
		}
	}
	_, _ = e.Rediscover(ctx, true) // only so that the first audit is a quick one
	return e, nil
}

func (p *Proposal) writePolicy() error {
	switch {
	case p.NewPolicy:
		if err := os.MkdirAll(filepath.Dir(p.PolicyFile), 0o755); err != nil {
			return err
		}
		return atomicfile.Write(p.PolicyFile, state.FileMode, p.Policy.Own().Render())
	case p.editedPolicy != nil:
		info, err := os.Stat(p.PolicyFile)
		if err == nil {
			err = atomicfile.Write(p.PolicyFile, info.Mode().Perm(), p.editedPolicy)
		}
		if err != nil {
			return fault.New("make it writable, or add the entries yourself and leave out --warm", "cannot add [[warm]] entries to %s: %w", p.PolicyFile, err)
		}
	}
	return nil
}

// claimStateDir makes the state folder of a new enrolment, and locks it.
func claimStateDir(site enrolment.Site) error {
	if site.Options.ReadOnly {
		return enrolment.ErrReadOnly
	}
	err := os.MkdirAll(filepath.Dir(site.StateDir()), 0o755)
	if err == nil {
		err = os.Mkdir(site.StateDir(), 0o700)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fault.New("name a folder that scrub can write with --state", "%w", err)
	}
	if err := site.Store.Lock(); err != nil {
		return err
	}
	err = errors.Join(site.CheckCustody(), os.Chmod(site.StateDir(), 0o700))
	if site.Store.Has(state.Baseline) {
		err = fault.New("see `scrub baseline show`", "%w: another scrub has just recorded it", ErrEnrolled)
	}
	if err != nil {
		site.Store.Unlock()
	}
	return err
}

// refresh brings the proposed record up to date, reading files again only if
// something has changed or is newly excluded. It refuses what has come and is not named.
func (p *Proposal) refresh(ctx context.Context) error {
	if _, err := p.readItems(ctx); err != nil {
		return err
	}
	diff, err := p.compare(ctx)
	if err != nil {
		return err
	}
	now, err := p.scope()
	if err != nil {
		return err
	}
	excluded := now.Matcher(slices.Concat(now.Excluded(), p.exclude)...)
	changed := slices.ContainsFunc(diff.Changes, func(c tree.Change) bool { return !c.Added() || !p.isLeftOut(c.Path) && !excluded(c.Path) })
	if changed || len(p.exclude) > p.excludedAtRead || p.lacksParent(p.StateDir()) || p.lacksParent(p.PolicyFile) {
		if err := p.read(ctx); err != nil {
			return err
		}
	}
	if err := p.findUnnamed(ctx, nil, nil); err != nil {
		return err
	}
	return p.checkNamed(p.Options.Share)
}

// lacksParent reports whether the folder that holds one of scrub's own paths
// has been made in a root since the record was taken.
func (p *Proposal) lacksParent(path string) bool {
	parent := filepath.Dir(path)
	root := tree.Innermost(p.record.Roots, parent)
	return root != nil && root.Zone != tree.Shared && parent != p.StateDir() && root.Find(parent) == nil
}

// Rehearse enrols two folders, as the caller's home and workspace, for a
// demonstration. The enrolment covers nothing else.
func Rehearse(ctx context.Context, home, workspace, stateDir string) (*enrolment.Enrolment, error) {
	user, err := account.Current()
	if err != nil {
		return nil, err
	}
	user.Home, workspace = enrolment.Resolved(home), enrolment.Resolved(workspace)
	site := enrolment.Site{User: user, Store: state.At(enrolment.Resolved(stateDir))}
	site.PolicyFile = site.Store.Path(state.PolicyName)
	setup, err := asWritten(enrolment.Setup{Site: site, FilesOnly: true, Policy: &rules.Policy{
		User: user.Name, Mode: rules.Enforce, Workspaces: []string{workspace}, Restore: []string{user.Home, workspace},
	}})
	if err != nil {
		return nil, err
	}
	r, err := newBaseline(ctx, setup, nil)
	if err != nil {
		return nil, err
	}
	if err := claimStateDir(site); err != nil {
		return nil, err
	}
	r.record.Login = spawn.BareEnv(user)
	_, err = r.readFiles(ctx, nil)
	if err == nil {
		_, err = r.readItems(ctx)
	}
	if err == nil {
		err = r.save(ctx, state.Baseline, nil)
	}
	if err != nil {
		site.Store.Unlock()
		return nil, err
	}
	return r.With(r.record, nil), nil
}
