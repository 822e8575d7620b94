package scrub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// ErrEnrolled means that there is a baseline already.
var ErrEnrolled = errors.New("there is a baseline already")

// EnrolOptions shape the policy that Propose writes. If the policy's file
// exists it is used as it is, and only Exclude and Force apply.
type EnrolOptions struct {
	Workspaces  []string
	Exclude     []string // globs to leave out of the baseline, so that the first scrub removes them
	WholeSystem bool
	Force       bool                      // enrol a user that has a desktop session
	Adjust      func(*rules.Policy) error // edits the proposed policy
}

// Proposal is an enrolment that has not happened yet.
type Proposal struct {
	Policy               *rules.Policy
	PolicyFile, StateDir string
	NewPolicy            bool // the file does not exist yet
	Files, Bytes         int64
	// Sensitive is what the baseline would preserve for every later task,
	// although rules or the scan for secrets name it.
	Sensitive []audit.Finding
	Warnings  []string

	machine   *Machine
	record    *state.Manifest
	exclude   []string
	uncovered []string
}

// Propose works out what enrolling would do, and changes nothing.
func Propose(ctx context.Context, o Options, e EnrolOptions) (*Proposal, error) {
	m, err := locate(o)
	if err != nil {
		return nil, err
	}
	if err := m.mayEnrol(e); err != nil {
		return nil, err
	}
	p := &Proposal{PolicyFile: m.policyFile, StateDir: m.StateDir(), machine: m, exclude: e.Exclude}
	var privileges []string
	switch err = m.readPolicy(); {
	case errors.Is(err, fs.ErrNotExist):
		p.NewPolicy = true
		privileges, err = m.draftPolicy(ctx, e)
	case err == nil:
		privileges, err = p.reviewPolicy(ctx, e)
	}
	if err != nil {
		return nil, err
	}
	if err := m.checkApart(); err != nil {
		return nil, err
	}
	if p.record, err = m.newRecord(); err != nil {
		return nil, err
	}
	p.Policy, p.record.Privileges, p.record.Uncovered = m.policy, privileges, p.uncovered
	if err := p.read(ctx); err != nil {
		return nil, err
	}
	if err := p.acknowledgeUnreadable(ctx); err != nil {
		return nil, err
	}
	others := m.otherClaims()
	for _, root := range p.record.Roots {
		if root.Node == nil && root.Zone == tree.Restore {
			p.Warnings = append(p.Warnings, root.Path+" does not exist, so whatever appears there will be removed whole")
		}
		for _, other := range others {
			if root.Zone == tree.Shared && other.wipes(root.Path) {
				p.Warnings = append(p.Warnings, fmt.Sprintf("each scrub for %s removes what %s's tasks have put in %s, even while they run", other.user, m.user.Name, root.Path))
			}
		}
	}
	for _, workspace := range m.expandAll(m.policy.Workspaces) {
		if !m.access().Writes(workspace) {
			p.Warnings = append(p.Warnings, m.user.Name+" cannot write to the workspace "+workspace+"; is it the right folder?")
		}
	}
	return p, p.findSensitive(ctx)
}

func (m *Machine) mayEnrol(e EnrolOptions) error {
	if m.store.Has(state.Baseline) {
		return fault.New("change it with `scrub baseline update`, or pass --if-missing to leave it be", "%w for %s, in %s", ErrEnrolled, m.user.Name, m.StateDir())
	}
	if m.user.UID == 0 && m.options.User == "" && !e.WholeSystem && m.options.Policy == "" {
		return fault.New("name the account that tasks run as with --user; if that is root, say --user root", "no task user was named")
	}
	if e.WholeSystem && os.Geteuid() != 0 {
		return fault.New("run it as root", "only root can restore a whole system")
	}
	if m.onDesktop() && !e.Force {
		return fault.New("use an account that only runs tasks, or pass --force",
			"%s has a desktop session; every scrub would end it and wipe that person's new files", m.user.Name)
	}
	if slices.Contains(e.Workspaces, "") { // it would be the working directory
		return fault.New("name a folder; a variable may be unset", "a workspace is empty%s", nothingDone)
	}
	for _, pattern := range e.Exclude {
		if !filepath.IsAbs(m.user.Expand(pattern)) && !strings.HasPrefix(pattern, "**/") || !doublestar.ValidatePattern(pattern) {
			return fault.New("write a glob that starts with /, ~/ or **/, in quotes", "cannot exclude %q", pattern)
		}
	}
	// A stranger in the state folder is residue, so the folder must be scrub's alone.
	strangers, err := m.store.Strangers(nil, nil)
	if i := slices.IndexFunc(strangers, func(path string) bool { return path != m.policyFile && !m.store.IsLeftover(path) }); i >= 0 {
		return fault.New("choose an empty folder with --state", "%s holds %s, which is not scrub's", m.StateDir(), filepath.Base(strangers[i]))
	}
	return errors.Join(err, m.checkCustody())
}

// draftPolicy sets the policy to one that covers every place where the user can write.
func (m *Machine) draftPolicy(ctx context.Context, e EnrolOptions) (privileges []string, err error) {
	m.policy = &rules.Policy{User: m.user.Name, Mode: rules.Enforce, WholeSystem: e.WholeSystem}
	m.policy.Hints.Caches = proposeCaches(m.user)
	if err := m.draftNamedRoots(e.Workspaces); err != nil {
		return nil, err
	}
	named, err := m.policyRoots()
	if err != nil {
		return nil, err
	}
	places, privileges, err := m.discover(ctx, named)
	if err != nil {
		return nil, err
	}
	if e.WholeSystem {
		for _, file := range audit.RuntimeFiles() { // roots even if this copy of the machine does not mount them
			if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() && !slices.Contains(rootPaths(places.Roots), file) {
				places.Roots = append(places.Roots, tree.Root{Path: file, Zone: tree.Restore})
			}
		}
	}
	lists := map[tree.Zone]*[]string{tree.Restore: &m.policy.Restore, tree.Shared: &m.policy.Shared, tree.Guard: &m.policy.Guard}
	others := m.otherClaims()
	for _, root := range places.Roots {
		// A place that two users can write, such as a tool cache, is not one's to reset.
		if root.Zone == tree.Restore && slices.ContainsFunc(others, func(c claim) bool { return slices.Contains(rootPaths(c.roots), root.Path) }) {
			root.Zone = tree.Shared
		}
		*lists[root.Zone] = append(*lists[root.Zone], m.user.Abbreviate(root.Path))
	}
	unseen, err := m.recordSurfaces(ctx, &state.Manifest{Roots: slices.Concat(named, places.Roots), Privileges: privileges})
	if err != nil {
		return nil, err
	}
	for _, note := range unseen {
		places.Gaps = append(places.Gaps, audit.Gap{Name: note.Name, Why: note.Why})
	}
	for _, gap := range places.Gaps {
		m.policy.Keep = append(m.policy.Keep, rules.Keep{Gap: rules.QuoteGlob(gap.Name), Why: gap.Why})
	}
	if e.Adjust != nil {
		if err := e.Adjust(m.policy); err != nil {
			return nil, err
		}
	}
	return privileges, m.reparsePolicy()
}

// reparsePolicy makes a drafted policy the one that its file will hold.
func (m *Machine) reparsePolicy() error {
	policy, err := rules.Parse(m.policyFile, m.policy.Render())
	if err == nil {
		policy.Hints, m.policy = m.policy.Hints, policy
	}
	return err
}

func (m *Machine) draftNamedRoots(workspaces []string) error {
	mounts, err := audit.VisibleMounts()
	if err != nil {
		return err
	}
	local := func(path string) bool {
		mount := audit.MountOf(mounts, path)
		return mount == nil || audit.Local(mount) && audit.Writable(mount)
	}
	if home := resolved(m.user.Home); !rules.SystemFolder(home) && m.access().Writes(home) && local(home) {
		m.policy.Restore = []string{m.user.Abbreviate(home)}
	}
	for _, given := range workspaces {
		path := resolved(m.user.Expand(given))
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			return fault.New("create it first, or check the spelling", "the workspace %s is not a folder", path)
		}
		if !local(path) {
			return fault.New("use a workspace on a local, writable disk", "the workspace %s is read-only, or may be another machine's too", path)
		}
		name := m.user.Abbreviate(path)
		if m.policy.Workspaces = append(m.policy.Workspaces, name); !slices.Contains(m.policy.Restore, name) {
			m.policy.Restore = append(m.policy.Restore, name)
		}
	}
	return nil
}

// reviewPolicy warns of what an existing policy does not cover.
func (p *Proposal) reviewPolicy(ctx context.Context, e EnrolOptions) (privileges []string, err error) {
	m := p.machine
	roots, err := m.policyRoots()
	if err != nil {
		return nil, err
	}
	for _, workspace := range e.Workspaces {
		if root := tree.Innermost(roots, resolved(m.user.Expand(workspace))); root == nil || root.Zone == tree.Guard {
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s is used as it is, and does not wipe %s", m.policyFile, workspace))
		}
	}
	places, privileges, err := m.discover(ctx, roots)
	if err != nil {
		return nil, err
	}
	p.uncovered = rootPaths(places.Roots)
	for _, root := range places.Roots {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s can write to %s, which the policy does not cover", m.user.Name, root.Path))
	}
	for _, gap := range places.Gaps {
		p.Warnings = append(p.Warnings, gap.Name+": "+gap.Why)
	}
	return privileges, nil
}

func (p *Proposal) read(ctx context.Context) error {
	tally, err := p.machine.recordFiles(ctx, p.record, p.exclude)
	if err != nil {
		return err
	}
	p.Files, p.Bytes = tally.Files.Load(), tally.Bytes.Load()
	return p.machine.checkSpace(tally, nil)
}

// compare returns how the machine differs from the proposed record.
func (p *Proposal) compare(ctx context.Context) (*tree.Difference, error) {
	scope, _ := p.machine.fileScope(p.record.Roots)
	scope.Holes = append(scope.Holes, p.record.Mounts...)
	return tree.Compare(ctx, scope, tree.Comparison{Learn: true})
}

// acknowledgeUnreadable adds a gap to a new policy for each place in the roots
// that the task can write and scrub, without root, cannot read.
func (p *Proposal) acknowledgeUnreadable(ctx context.Context) error {
	m := p.machine
	if !p.NewPolicy || os.Geteuid() == 0 {
		return nil
	}
	diff, err := p.compare(ctx)
	if err != nil || len(diff.Blind) == 0 {
		return err
	}
	for _, blind := range diff.Blind {
		m.policy.Keep = append(m.policy.Keep, rules.Keep{Gap: rules.QuoteGlob(blind.Path), Why: "tasks can write here, but only root could look"})
	}
	err = m.reparsePolicy()
	p.Policy, p.record.Policy = m.policy, m.policy.Digest()
	return err
}
