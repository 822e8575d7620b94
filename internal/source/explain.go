package source

import (
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

func plainRule(id string, kind rules.Kind, severity rules.Severity, risk string) *rules.Rule {
	return &rules.Rule{ID: id, Kind: kind, Severity: severity, Risk: risk}
}

// What explains a file that the catalogue does not know.
var (
	inWorkspace = plainRule("workspace-file", rules.Workspace, rules.Medium, "The next task can read it, or build on it unawares.")
	inHome      = plainRule("home-file", rules.Home, rules.Medium, "Tools read their settings and data from the home folder.")
	inTemp      = plainRule("temp-file", rules.Temp, rules.Low, "The next task can read what the last one left here.")
	inRuntime   = plainRule("runtime-file", rules.Runtime, rules.Medium, "Sockets and session state here outlive the task.")
	inLogs      = plainRule("log-file", rules.Log, rules.Low, "Logs hold the last task's commands and data.")
	inSettings  = plainRule("system-setting", rules.Persistence, rules.High, "System settings apply to every later task.")
	elsewhere   = plainRule("installed-file", rules.Package, rules.Medium, "Later tasks may run or load it.")
	underGuard  = plainRule("guarded-file", rules.Workspace, rules.High, "It may be someone's data, so scrub leaves the decision to you.")
)

// What explains residue that is not a file.
var bySurface = map[audit.Surface]*rules.Rule{
	audit.Process:   plainRule("leftover-process", rules.Runtime, rules.High, "It keeps the last task's secrets in memory, and can watch or alter the next."),
	audit.IPC:       plainRule("leftover-ipc", rules.Runtime, rules.Medium, "Shared memory and queues hold data until they are removed."),
	audit.Keyring:   plainRule("leftover-key", rules.Credential, rules.Critical, "Every later process of the user can read it."),
	audit.Mount:     plainRule("leftover-mount", rules.Runtime, rules.High, "It hides what is below it, and may lead to data elsewhere."),
	audit.Variable:  plainRule("leaked-variable", rules.Environment, rules.High, "Every task started from this shell inherits it."),
	audit.Network:   plainRule("network-change", rules.Runtime, rules.High, "It decides where the next task's traffic goes."),
	audit.Container: plainRule("leftover-container", rules.Runtime, rules.High, "Containers, volumes and images hold data and code for later tasks."),
	audit.Unit:      plainRule("leftover-unit", rules.Runtime, rules.High, "It runs as the system does, with the last task's code or data."),
	audit.Service:   plainRule("leftover-service", rules.Persistence, rules.High, "A daemon will act on it during a later task."),
}

var processSettings = plainRule("process-settings", rules.Runtime, rules.High, "The process outlives the task, and what it starts inherits its limits and priority.")

// PathFinding explains an added path.
func (s *subject) PathFinding(abs string) audit.Finding {
	return verdict.Explain(audit.Finding{Surface: audit.File, Name: abs, Change: audit.Added}, s.fileRule(abs, tree.Innermost(s.Files.Roots, abs)))
}

func (s *subject) fileFinding(c *tree.Change) audit.Finding {
	return verdict.Explain(changeFinding(c), s.fileRule(c.Path, c.Root))
}

// changeFinding describes a change, and leaves it unexplained.
func changeFinding(c *tree.Change) audit.Finding {
	f := audit.Finding{Surface: audit.File, Name: c.Path, Change: audit.Modified, Detail: c.Why}
	switch {
	case c.Added():
		f.Change = audit.Added
	case c.Deleted():
		f.Change = audit.Deleted
	}
	newest := c.Seen.Ctime
	if c.Tree != nil {
		f.Files, f.Bytes, newest = c.Tree.Files, c.Tree.Bytes, max(newest, c.Tree.Newest)
	} else if c.Seen.IsRegular() {
		f.Bytes = c.Seen.Size
	}
	if c.Seen.IsDir() && !c.Added() { // its ctime moves with its entries, which are findings of their own
		newest = int64(c.Seen.Mode)
	}
	f.Identity = fmt.Sprint(c.Seen.Ino, " ", newest)
	return f
}

func (s *subject) fileRule(abs string, root *tree.Root) *rules.Rule {
	if rule := s.Catalogue.File(abs); rule != nil {
		return rule
	}
	under := func(folders ...string) bool {
		return slices.ContainsFunc(folders, func(folder string) bool { return pattern.Within(folder, abs) })
	}
	switch {
	case root != nil && root.Zone == tree.Guard:
		return underGuard
	case under(s.Workspaces...):
		return inWorkspace
	case under(s.Others.User.Home, s.Others.Home, "/home", "/root"):
		return inHome
	case root != nil && root.Zone == tree.Shared:
		return inTemp
	case under("/run", "/dev", "/var/spool"):
		return inRuntime
	case under("/var/log", "/var/mail", "/var/crash"):
		return inLogs
	case under("/etc"):
		return inSettings
	}
	return elsewhere
}

// ItemFinding explains a change on a surface other than files.
func (s *subject) ItemFinding(on string, change surface.Change) audit.Finding {
	item := change.Item()
	f := audit.Finding{Surface: audit.Surface(on), Name: item.Name, Change: audit.Modified, Detail: item.Detail, Identity: item.ID}
	if change.Was == nil {
		f.Change = audit.Added
	} else if change.Now == nil {
		f.Change = audit.Deleted
	}
	if f.Surface == audit.Process && process.IsSettings(*item) {
		return verdict.Explain(f, processSettings)
	}
	if f.Surface == audit.Variable {
		if rule := s.Catalogue.Variable(item.Name); rule != nil {
			return verdict.Explain(f, rule)
		}
	}
	return verdict.Explain(f, bySurface[f.Surface])
}
