package preset

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/internal/sys/spawn"
)

// stamp marks a file as Install's to replace and Uninstall's to remove.
const stamp = "# Written by `scrub init --preset`, and removed by `scrub uninstall`.\n"

// files returns what Install writes, each before whatever refers to it.
func (r *Runner) files(e Enrolment) []file {
	var files []file
	if r.needsSudo() {
		text := r.sudoers(e)
		files = append(files, file{
			path: "/etc/sudoers.d/scrub-" + identifier(r.User), text: text, mode: 0o440, check: checkSudoers,
			plainer: strings.Replace(text, ", !requiretty", "", 1), // sudo-rs has no such setting
		})
	}
	for _, event := range r.events() {
		text := r.wrapper(e, event)
		files = append(files, file{path: filepath.Join(r.wrapperFolder(), event.Name+".sh"), text: text, mode: 0o755})
		if r.Hooks != "" {
			files = append(files, file{path: filepath.Join(r.Hooks, event.Name), text: text, mode: 0o755, optional: true})
		}
	}
	if r.Hooks != "" && !r.Served {
		for _, m := range buildkiteMarkers() {
			files = append(files, file{path: filepath.Join(r.Hooks, m.hook), text: "#!/bin/sh\n" + stamp + m.line + "\n", mode: 0o755, optional: true})
		}
	}
	if os.Geteuid() == 0 && !r.Served {
		files = append(files, unitFiles(bootUnitName(r.User), bootUnit(e, r.User, r.Service))...)
	}
	if os.Geteuid() == 0 && !r.Served && !r.Executor && r.Service != "" {
		files = append(files, r.stoppedDropIn(e))
	}
	if os.Geteuid() == 0 && r.HasServe() {
		files = append(files, unitFiles(r.ServeUnit(), r.serveUnit(e))...)
	}
	return files
}

// identifier spells the user's name for sudo, which skips a file with a dot in
// its name, and for systemd, where @ makes a template. No two users share one.
func identifier(user string) string {
	return strings.NewReplacer("_", "__", ".", "_d", "@", "_a", "+", "_p", "/", "_s").Replace(user)
}

func (e Enrolment) command(user, words string) string {
	return fmt.Sprintf("%s %s --user %s --policy %s --state %s", e.Program, words, user, e.Policy, e.State)
}

// wrapper names every program in full, since a job can set PATH. It neither
// execs nor exits, since Buildkite sources it, and leaves the job's input alone.
func (r *Runner) wrapper(e Enrolment, event Event) string {
	hook := e.command(r.User, "hook "+r.System+" "+event.Name)
	if r.needsSudo() {
		sudo, _ := spawn.Find("sudo") // Check has found it
		hook = sudo + " -n " + hook
	}
	line := hook + " </dev/null"
	switch {
	case r.Served:
		line = fmt.Sprintf("%s hook %s %s --serve </dev/null", e.Program, r.System, event.Name)
	case event.direct && event.Name == stageEvent:
		return stageWrapper(hook)
	case event.direct && event.Start:
		line += ` || exit "${SYSTEM_FAILURE_EXIT_CODE:-1}"`
	}
	return "#!/bin/sh\n" + stamp + line + "\n"
}

// sudoers allows each hook's exact command, and lets through only the variables
// that the hook reads.
func (r *Runner) sudoers(e Enrolment) string {
	s := r.system()
	var commands []string
	for _, event := range r.events() {
		commands = append(commands, e.command(r.User, "hook "+s.name+" "+event.Name))
	}
	variables := s.variables
	if r.Executor {
		variables = []string{"CUSTOM_ENV_CI_*", "CUSTOM_ENV_AFTER_SCRIPT_IGNORE_ERRORS", "JOB_RESPONSE_FILE"}
	}
	return fmt.Sprintf(`%sCmnd_Alias SCRUB_%X = \
    %s
Defaults!SCRUB_%[2]X env_reset, !use_pty, !requiretty
Defaults!SCRUB_%[2]X env_keep += "%[4]s"
"%[5]s" ALL = (root) NOPASSWD: SCRUB_%[2]X
`, stamp, r.User, strings.Join(commands, ", \\\n    "), strings.Join(variables, " "), r.User)
}
