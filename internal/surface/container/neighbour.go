package container

import (
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/rules"
)

// Neighbour is another user of the same container daemon.
type Neighbour struct {
	Name     string
	StateDir string   // "" if it is not known to be enrolled
	Busy     bool     // its task may be alive
	Folders  []string // those that are its alone
	// Compares says that its own scrubs compare the daemon too, with Recorded and Keep.
	Compares bool
	Recorded []surface.Item
	Keep     []rules.Keep
}

// wantedByNeighbour says why another user's scrubs would miss an item, or returns "".
func (a *appraisal) wantedByNeighbour(item surface.Item, names []string) string {
	// Other values are keyed, and so differ from one baseline to the next.
	same := func(was surface.Item) bool {
		return was.ID == item.ID && (was.Value == item.Value || !strings.HasPrefix(item.ID, "tag "))
	}
	for _, n := range a.neighbours {
		switch {
		case slices.ContainsFunc(n.Recorded, same):
			return "in the baseline of " + n.Name + ", who shares the daemon"
		case slices.ContainsFunc(n.Keep, KeepsOneOf(names...)):
			return "kept by the policy of " + n.Name + ", who shares the daemon"
		}
	}
	return ""
}

// boundPaths returns what a container mounts, and where it was composed. A daemon
// does not record who asked, so only these tell whose it is.
func boundPaths(c container.Summary) []string {
	paths := []string{c.Labels[composeProject+".working_dir"]}
	for _, m := range c.Mounts {
		if m.Type == "bind" {
			paths = append(paths, m.Source)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// neighbourAt returns the neighbour in whose folders one of the paths lies, or nobody.
func (a *appraisal) neighbourAt(paths []string) Neighbour {
	for _, n := range a.neighbours {
		for _, folder := range n.Folders {
			if folder != "/" && slices.ContainsFunc(paths, func(path string) bool { return pattern.Within(folder, path) }) {
				return n
			}
		}
	}
	return Neighbour{}
}

// inOwnFolder reports whether one of the paths lies in a folder that is this task's alone.
func (a *appraisal) inOwnFolder(paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		root := a.RootOf(path)
		return root != "/" && (a.RootAmong(path, a.Policy.Workspaces) || a.RootAmong(path, a.Policy.Restore) && pattern.Within(a.User.Home, root))
	})
}
