package daemon

import (
	"context"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/variable"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// startingEnvironment stands in for a record of a login's manager. It reports
// whether an entry is what PAM gave that manager, or what the system's generators add.
func (s Surface) startingEnvironment(ctx context.Context, manager process.Resident) func(entry string) bool {
	given, _ := proc.ReadFile(proc.Path(manager.PID, "environ")) // what is not explained is residue
	known := strings.FieldsFunc(string(given), func(r rune) bool { return r == 0 })
	ctx, cancel := context.WithTimeout(ctx, ask.CallTime)
	defer cancel()
	for _, generator := range ask.Glob("/{usr/lib,usr/local/lib,run,etc}/systemd/user-environment-generators/*") {
		cmd := spawn.Command(ctx, s.User, generator)
		cmd.Env = append(cmd.Env, known...)
		var output ask.CappedBuffer
		cmd.Stdout = &output
		_ = cmd.Run() // the manager too takes what a failing one has printed
		for line := range strings.Lines(output.Buffer.String()) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			known = append(known, name+"="+unquoted(value))
		}
	}
	searched := variable.Folders(variable.StandardFolders)
	for _, entry := range known {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			searched = append(searched, variable.Folders(value)...)
		}
	}
	return func(entry string) bool {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok { // the manager has a default of its own
			return !slices.ContainsFunc(variable.Folders(value), func(folder string) bool { return !slices.Contains(searched, folder) })
		}
		return slices.Contains(known, entry)
	}
}

// unquoted reads a value as systemd-environment-d-generator prints it.
func unquoted(value string) string {
	if len(value) < 2 || value[0] != '"' {
		return value
	}
	return strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\$`, `$`, "\\`", "`").Replace(value[1 : len(value)-1])
}
