package scrub

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// glob makes a pattern of the policy absolute.
func (m *Machine) glob(pattern string) string {
	if m.user.Expand(pattern) != pattern {
		return rules.QuoteGlob(m.user.Home) + pattern[1:]
	}
	return pattern
}

func (m *Machine) expandAll(paths []string) (all []string) {
	for _, path := range paths {
		all = append(all, filepath.Clean(m.user.Expand(path)))
	}
	return all
}

// fileScope returns what the policy and the live job leave alone under the
// roots, and the reason for each kept glob. It knows nothing of mounts.
func (m *Machine) fileScope(roots []tree.Root) (scope *tree.Scope, why []string) {
	scope = &tree.Scope{Roots: roots, Who: m.access(), Pinned: slices.Clone(m.options.Pinned)}
	scope.Holes = []string{m.StateDir(), m.policyFile}
	for _, name := range enrolledUsers() { // other users' enrolments are not this one's to reset
		scope.Holes = append(scope.Holes, filepath.Join(systemState, name), filepath.Join(systemPolicies, name+".toml"))
	}
	for _, flag := range []string{"/.dockerenv", "/run/.containerenv"} { // a runtime adds these to each container
		if info, err := os.Lstat(flag); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			scope.Holes = append(scope.Holes, flag)
		}
	}
	for _, cache := range m.policy.Cache {
		scope.Holes = append(scope.Holes, filepath.Clean(m.user.Expand(cache.Path)))
	}
	for _, glob := range m.ownOutputs() {
		scope.Keep, why = append(scope.Keep, glob), append(why, "scrub writes its own records here")
	}
	for _, ship := range m.policy.Ship {
		if ship.To != "" {
			scope.Pinned = append(scope.Pinned, filepath.Clean(m.user.Expand(ship.To)))
		}
	}
	for _, keep := range slices.Concat(m.options.Live, m.liveKeeps(), m.policy.Keep) {
		if keep.Path != "" && !slices.Contains(scope.Keep, m.glob(keep.Path)) {
			scope.Keep, why = append(scope.Keep, m.glob(keep.Path)), append(why, keep.Why)
		}
	}
	scope.Lapsed = slices.DeleteFunc(slices.Clone(m.options.Lapsed), m.keptByPolicy())
	return scope, why
}

// ownOutputs are globs for the files that the policy tells scrub to write.
func (m *Machine) ownOutputs() (globs []string) {
	quoted := func(path string) string { return rules.QuoteGlob(filepath.Clean(m.user.Expand(path))) }
	if path := m.policy.Metrics.Textfile; path != "" {
		globs = append(globs, quoted(path))
	}
	for _, ship := range m.policy.Ship {
		if ship.To != "" {
			globs = append(globs, quoted(ship.To)+"/"+archiveGlob)
		}
	}
	return globs
}

// Ignorer returns a function that reports whether a path is kept, a cache or
// scrub's own. Any goroutine may call it.
func (m *Machine) Ignorer() func(path string) bool {
	scope, _ := m.fileScope(m.baseline.Roots)
	return scope.Ignores()
}

// presentRoots returns the recorded roots as they hold in this boot.
func (m *Machine) presentRoots() []tree.Root {
	roots, now := slices.Clone(m.baseline.Roots), m.thisBoot()
	for i, root := range roots {
		if now == m.baseline || !audit.Volatile(root) {
			continue
		}
		roots[i].Expired = !slices.Contains(audit.RuntimeFiles(), root.Path)
		if now == nil {
			continue
		}
		if fresh := tree.Innermost(now.Roots, root.Path); fresh != nil && fresh.Path == root.Path {
			roots[i].Node, roots[i].InPlace, roots[i].Expired = fresh.Node, fresh.InPlace, false
		}
	}
	waived := m.waivedMounts()
	for i := 0; now != nil && i < len(now.Roots); i++ {
		if path := now.Roots[i].Path; !slices.Contains(m.Roots(), path) && !waived(path) { // on a mount of this boot
			roots = append(roots, now.Roots[i])
		}
	}
	return roots
}

// recordedItems returns the baseline's state other than files, with what
// belongs to a boot taken from this boot's record.
func (m *Machine) recordedItems() (map[string][]surface.Item, error) {
	items, fresh := map[string][]surface.Item{}, map[string][]surface.Item{}
	err := json.Unmarshal(m.baseline.Surfaces, &items)
	if now := m.thisBoot(); err == nil && now != nil && now != m.baseline {
		err = json.Unmarshal(now.Surfaces, &fresh)
		fresh[string(audit.Variable)] = append(fresh[string(audit.Variable)], items[string(audit.Variable)]...)
		for _, name := range bootSurfaces {
			items[string(name)] = fresh[string(name)]
		}
	}
	if err != nil || items == nil {
		return nil, fault.New("rebuild the machine and enrol it again", "the baseline in %s is malformed", m.StateDir())
	}
	return items, nil
}

// bootSurfaces start afresh with each boot. Containers and scheduled jobs do not.
var bootSurfaces = []audit.Surface{audit.Process, audit.Mount, audit.IPC, audit.Keyring, audit.Network, audit.Variable}

func (m *Machine) surfaceScope(record *state.Manifest) *surface.Scope {
	return &surface.Scope{
		User: m.user, Policy: m.policy, Roots: rootPaths(record.Roots), Key: record.Key, Login: record.Login,
		Environ: m.options.Environ, SameBoot: true, Privileged: len(record.Privileges) > 0,
	}
}

func (m *Machine) catalogue(login []string) *rules.Catalogue {
	return rules.NewCatalogue(m.user.Home, m.policy.Rule, func(name string) string {
		for _, entry := range slices.Concat(login, m.options.Environ) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return value
			}
		}
		return ""
	})
}

// subject gathers what a comparison needs. Call fence before comparing files.
func (m *Machine) subject() (s *audit.Subject, err error) {
	s = &audit.Subject{
		Store: m.store.Store(m.baseline, m.boot), Workspaces: m.expandAll(m.policy.Workspaces),
		Catalogue: m.catalogue(m.baseline.Login), Others: m.surfaceScope(m.baseline),
	}
	s.Files, s.KeepWhy = m.fileScope(m.presentRoots())
	s.Others.SameBoot, s.Others.Neighbours = m.thisBoot() != nil, m.neighbours()
	s.Others.Spare = slices.Concat(m.options.Spare, m.spared())
	s.Others.Baseline, err = m.recordedItems()
	return s, err
}

func (m *Machine) surfaces(scope *surface.Scope) []surface.Surface {
	if m.rehearsal {
		return nil
	}
	return surface.All(scope)
}

// mountsBelow returns the mount points that lie inside a root and are not roots.
func mountsBelow(roots []tree.Root) (points []string, err error) {
	mounts, err := surface.Mounts()
	for _, mount := range mounts {
		if root := tree.Innermost(roots, mount.Mountpoint); root != nil && root.Path != mount.Mountpoint {
			points = append(points, mount.Mountpoint)
		}
	}
	slices.Sort(points)
	return slices.Compact(points), err
}

// fence sets the subject's files off from whatever is mounted now. A root that
// an unknown mount covers shows someone else's files, so it is left out whole.
func (m *Machine) fence(s *audit.Subject, o *audit.Observation) error {
	s.Files, s.KeepWhy = m.fileScope(s.Files.Roots)
	points, err := mountsBelow(s.Files.Roots)
	if err != nil {
		return err
	}
	s.Files.Holes, s.Files.Pinned = append(s.Files.Holes, points...), append(s.Files.Pinned, m.baseline.Mounts...)
	if m.rehearsal {
		return nil
	}
	foreign, err := surface.Foreign(s.Others)
	for _, root := range s.Files.Roots {
		if i := slices.IndexFunc(foreign, func(point string) bool { return tree.Contains(point, root.Path) }); i >= 0 {
			s.Files.Holes = append(s.Files.Holes, root.Path)
			o.Gaps = append(o.Gaps, audit.Gap{Name: root.Path, Why: "the mount at " + foreign[i] + " is not the recorded one, so its files were left alone"})
		} else if root.InPlace && audit.Volatile(root) && !s.Others.SameBoot {
			s.Files.Holes = append(s.Files.Holes, root.Path)
			o.Gaps = append(o.Gaps, audit.Gap{Name: root.Path, Why: "the runtime writes it at each start, and `scrub baseline boot` has not recorded this one"})
		}
	}
	if now := m.thisBoot(); now != nil && now != m.baseline {
		for _, path := range now.Uncovered {
			o.Gaps = append(o.Gaps, s.Gap(path, "this boot has mounted it in a root, tasks can use it, and scrub cannot compare it"))
		}
	}
	for _, point := range points {
		if !slices.Contains(foreign, point) && !slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(k string) bool { return tree.Contains(k, point) }) {
			o.Survivors = append(o.Survivors, audit.Survivor{Name: point, Why: "a mount that was recorded or is kept; scrub does not enter it"})
		}
	}
	return err
}

// recordedContent returns the start of a file as the baseline has it.
func (m *Machine) recordedContent(path string, limit int64) ([]byte, error) {
	root := tree.Innermost(m.presentRoots(), path)
	if root == nil || root.Zone == tree.Guard {
		return nil, os.ErrNotExist
	}
	return root.Find(path).Content(m.store.Store(m.baseline, m.boot), limit)
}
