package baseline

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy/overlay"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
	"github.com/scrub/scrub/rules"
)

// survey is what a search of the machine beyond a policy's roots found.
type survey struct {
	uncovered            []tree.Root
	privileges, warnings []string
	gaps                 []audit.Gap // what scrub cannot see, and tasks can reach
}

// draftPolicy returns a setup whose policy covers every place where the user can write.
func draftPolicy(ctx context.Context, site enrolment.Site, o Options) (s enrolment.Setup, found survey, err error) {
	s = enrolment.Setup{Site: site, Policy: &rules.Policy{User: site.User.Name, Mode: rules.Enforce, WholeSystem: o.WholeSystem}}
	if o.Only != "" {
		return draftOneFolder(s, o)
	}
	if err := draftNamedRoots(s, o.Workspaces); err != nil {
		return s, found, err
	}
	named, err := policyScope(s)
	if err != nil {
		return s, found, err
	}
	places, privileges, err := s.Discover(ctx, named)
	if err != nil {
		return s, found, err
	}
	found.privileges = privileges
	if err := draftFoundRoots(s, places.Roots); err != nil {
		return s, found, err
	}
	all, err := policyScope(s)
	if err != nil {
		return s, found, err
	}
	daemon := container.ChooseDaemon(ctx, s.User, tree.Paths(all.Walk().Roots), places.Sockets)
	s.Policy.Containers, found.warnings = daemon.Containers, append(found.warnings, daemon.Warnings...)
	for _, gap := range daemon.Gaps {
		places.Gaps = append(places.Gaps, audit.Gap{Name: gap.Name, Why: gap.Why})
	}
	unseen, _, err := source.RecordItems(ctx, s, &state.Manifest{Roots: all.Walk().Roots, Privileges: privileges}, all)
	if err != nil {
		return s, found, err
	}
	found.gaps = slices.Concat(s.OpenGaps(places.Gaps, privileges), unseen)
	if o.Observe {
		s.Policy.Mode = rules.Observe
	}
	if o.Adjust != nil {
		if err := o.Adjust(s.Policy); err != nil {
			return s, found, err
		}
	}
	hooked := s.Policy.Runner.Preset != "" && !o.Served
	if asked := o.Served || s.User.UID == 0 || len(privileges) > 0; asked && !hooked && !o.InPlace {
		found = draftViews(s, found, unseen)
	}
	s, err = asWritten(s)
	return s, found, err
}

// draftViews gives tasks a view of the whole system, if this machine can. That covers every place
// that they can write, so none needs guarding, and only what scrub cannot list is a gap.
func draftViews(s enrolment.Setup, found survey, unseen []audit.Gap) survey {
	if s.Observing() || s.Policy.WholeSystem {
		return found
	}
	if why := overlay.WhyNoSystemView(s); why != "" {
		found.warnings = append(found.warnings, "tasks are wiped in place, and get no view of the system, since "+why)
		return found
	}
	s.Policy.Task.Fresh, s.Policy.Guard, found.gaps = true, nil, unseen
	return found
}

func draftOneFolder(s enrolment.Setup, o Options) (_ enrolment.Setup, found survey, err error) {
	folder := enrolment.Resolved(o.Only)
	if info, err := os.Stat(folder); err != nil || !info.IsDir() || pattern.Within(folder, s.RealHome()) {
		return s, found, fault.New("name a folder that only tasks use", "%s is no folder, or holds the whole home", folder)
	}
	named := []string{s.User.Abbreviate(folder)}
	s.Policy.FilesOnly, s.Policy.Restore, s.Policy.Workspaces = true, named, named
	if o.Observe {
		s.Policy.Mode = rules.Observe
	}
	s, err = asWritten(s)
	return s, found, err
}

func policyScope(s enrolment.Setup) (*scope.Scope, error) {
	roots, err := s.PolicyRoots()
	if err != nil {
		return nil, err
	}
	return s.ScopeOf(roots, s.LinksNow())
}

// asWritten returns a setup with the policy that its drafted one's file will hold.
func asWritten(s enrolment.Setup) (enrolment.Setup, error) {
	policy, err := s.WithDropIns(s.Policy.Own().Render())
	if err == nil {
		policy.Hints, policy.Own().Hints = s.Policy.Hints, s.Policy.Hints
		s.Policy, s.FilesOnly = policy, s.FilesOnly || policy.FilesOnly
	}
	return s, err
}

func draftNamedRoots(s enrolment.Setup, workspaces []string) error {
	visible, err := mounts.Visible()
	if err != nil {
		return err
	}
	local := func(path string) bool {
		mount := mounts.Of(visible, path)
		return mount == nil || mounts.Local(mount) && mounts.Writable(mount)
	}
	if home := enrolment.Resolved(s.User.Home); !sysfolder.Is(home) && s.Access().Writes(home) && local(home) {
		s.Policy.Restore = []string{s.User.Abbreviate(home)}
	}
	for _, given := range workspaces {
		path := enrolment.Resolved(s.User.Expand(given))
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			return fault.New("create it first, or check the spelling", "the workspace %s is not a folder", path)
		}
		if !local(path) {
			return fault.New("use a workspace on a local, writable disk", "the workspace %s is read-only, or may be another machine's too", path)
		}
		name := s.User.Abbreviate(path)
		s.Policy.Workspaces = append(s.Policy.Workspaces, name)
		if !slices.Contains(s.Policy.Restore, name) {
			s.Policy.Restore = append(s.Policy.Restore, name)
		}
	}
	return nil
}

func draftFoundRoots(s enrolment.Setup, found []tree.Root) error {
	if s.Policy.WholeSystem {
		for _, file := range discover.RuntimeFiles() { // roots even if this copy of the machine does not mount them
			if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() && !slices.Contains(tree.Paths(found), file) {
				found = append(found, tree.Root{Path: file, Zone: tree.Restore})
			}
		}
	}
	draftSystemState(s)
	found = slices.DeleteFunc(found, func(root tree.Root) bool { return root.Zone != tree.Shared && inSystemState(s.Policy, root.Path) })
	for _, path := range daemon.AwaitedFolders(s.User) {
		if inSystemState(s.Policy, path) || tree.Innermost(found, path) == nil {
			found = append(found, tree.Root{Path: path, Zone: tree.Restore})
		}
	}
	facts, err := s.Facts(found, nil)
	if err != nil {
		return err
	}
	all, others := scope.Build(facts), s.OtherClaims()
	lists := map[tree.Zone]*[]string{tree.Restore: &s.Policy.Restore, tree.Shared: &s.Policy.Shared, tree.Guard: &s.Policy.Guard}
	for _, root := range found {
		if all.Redundant(root) {
			continue
		}
		// A place that two users can write, such as a tool cache, is not one's to reset.
		theirs := func(c enrolment.Claim) bool { return slices.Contains(tree.Paths(c.Roots), root.Path) }
		if root.Zone == tree.Restore && slices.ContainsFunc(others, theirs) {
			root.Zone = tree.Shared
		}
		*lists[root.Zone] = append(*lists[root.Zone], s.User.Abbreviate(root.Path))
	}
	return nil
}

// draftSystemState names where a booted machine's daemons write.
func draftSystemState(s enrolment.Setup) {
	s.Policy.SystemState = s.UsualSystemState()
	for _, place := range s.ServiceData() {
		if !inSystemState(s.Policy, place) {
			s.Policy.SystemState = append(s.Policy.SystemState, place)
		}
	}
}

func inSystemState(p *rules.Policy, path string) bool {
	return slices.ContainsFunc(p.SystemState, func(folder string) bool { return pattern.Within(folder, path) })
}

// reviewPolicy finds what an existing policy does not cover.
func reviewPolicy(ctx context.Context, s enrolment.Setup, o Options) (found survey, err error) {
	now, err := policyScope(s)
	if err != nil {
		return found, err
	}
	for _, workspace := range o.Workspaces {
		if !now.Decide(enrolment.Resolved(s.User.Expand(workspace))).Wiped() {
			found.warnings = append(found.warnings, fmt.Sprintf("%s is used as it is, and does not wipe %s", s.PolicyFile, workspace))
		}
	}
	places, privileges, err := s.Discover(ctx, now)
	if err != nil {
		return found, err
	}
	found.privileges, found.uncovered = privileges, places.Roots
	for _, gap := range s.OpenGaps(places.Gaps, privileges) {
		found.warnings = append(found.warnings, gap.Name+": "+gap.Why)
	}
	return found, nil
}
