package enrolment

import (
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
	"github.com/scrub/scrub/rules"
)

// TaskRoots are those of a record in which a task's traces would lie, rather than
// the system's own files.
func (s Setup) TaskRoots(record *state.Manifest) []tree.Root {
	return slices.DeleteFunc(slices.Clone(record.Roots), func(root tree.Root) bool {
		system := root.Zone == tree.Restore && root.Path != s.User.Home && sysfolder.Is(root.Path)
		return root.Node == nil || root.Zone == tree.Guard || system
	})
}

// Sensitive returns the recorded paths that hold credentials, history or an
// agent's memory, going by their names.
func (s Setup) Sensitive(record *state.Manifest) (found []audit.Finding) {
	catalogue, home := s.Catalogue(record.Login), s.RealHome()
	for _, root := range s.TaskRoots(record) {
		root.Node.EachPath(root.Path, func(abs string, n *tree.Node) bool {
			rule := discover.Named(catalogue, home, abs)
			if rule != nil && !n.Foreign && slices.Contains([]rules.Kind{rules.Credential, rules.History, rules.AgentMemory}, rule.Kind) {
				found = append(found, audit.Finding{
					Surface: audit.File, Name: abs, Change: audit.Added, Outcome: audit.Found,
					Kind: rule.Kind, Severity: rule.Severity, Rule: rule.ID, Risk: rule.Risk,
				})
			}
			return true
		})
	}
	return found
}

// InEveryCheckout is true of a file that a checkout needs, and that is only
// sensitive if the scan says so.
func InEveryCheckout(f audit.Finding) bool {
	return strings.HasSuffix(f.Name, "/.git/config") || slices.Contains([]string{"build-settings", "kubernetes-secret", "nuget-login"}, f.Rule)
}
