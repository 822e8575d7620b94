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
		files = append(files, file{path: "/etc/sudoers.d/scrub-" + r.identifier(), text: r.sudoers(e), mode: 0o440, check: checkSudoers})
	}
	for _, event := range r.system().events {
		text := r.wrapper(e, event)
		files = append(files, file{path: filepath.Join(r.wrapperFolder(), event.Name+".sh"), text: text, mode: 0o755})
		if r.Hooks != "" {
			files = append(files, file{path: filepath.Join(r.Hooks, event.Name), text: text, mode: 0o755, optional: true})
		}
	}
	if r.System == gitlabName {
		files = append(files, file{path: filepath.Join(r.wrapperFolder(), "run.sh"), text: r.gitlabRun(), mode: 0o755})
	}
	if os.Geteuid() == 0 {
		unit := filepath.Join(unitFolder, r.unitName())
		files = append(files, file{path: unit, text: r.unit(e), mode: 0o644},
			file{path: filepath.Join(unitFolder, "multi-user.target.wants", r.unitName()), target: unit})
	}
	return files
}

// identifier spells the user's name for sudo, which skips a file with a dot in
// its name, and for systemd, where @ makes a template. No two users share one.
func (r *Runner) identifier() string {
	return strings.NewReplacer("_", "__", ".", "_d", "@", "_a", "+", "_p", "/", "_s").Replace(r.User)
}

func (r *Runner) unitName() string { return "scrub-boot-" + r.identifier() + ".service" }

func (r *Runner) command(e Enrolment, words string) string {
	return fmt.Sprintf("%s %s --user %s --policy %s --state %s", e.Program, words, r.User, e.Policy, e.State)
}

// wrapper names every program in full, since a job can set PATH. It neither
// execs nor exits, since Buildkite sources it, and reads no input, since GitLab
// feeds the rest of the job to the same shell.
func (r *Runner) wrapper(e Enrolment, event Event) string {
	line := r.command(e, "hook "+r.System+" "+event.Name) + " </dev/null"
	switch {
	case event.direct && event.Start:
		line += ` || exit "${SYSTEM_FAILURE_EXIT_CODE:-1}"`
	case !event.direct && r.needsSudo():
		sudo, _ := spawn.Find("sudo") // Check has found it
		line = sudo + " -n " + line
	}
	return "#!/bin/sh\n" + stamp + line + "\n"
}

// gitlabRun is the custom executor's run_exec: what the shell executor does.
func (r *Runner) gitlabRun() string {
	return "#!/bin/sh\n" + stamp + "PATH=" + spawn.SystemPath + "\n" +
		"runuser --login --shell /bin/bash " + r.User + ` <"$1" || exit "${BUILD_FAILURE_EXIT_CODE:-1}"` + "\n"
}

// sudoers allows each hook's exact command, and lets through only the variables
// that the hook reads.
func (r *Runner) sudoers(e Enrolment) string {
	s := r.system()
	var commands []string
	for _, event := range s.events {
		if !event.direct {
			commands = append(commands, r.command(e, "hook "+s.name+" "+event.Name))
		}
	}
	return fmt.Sprintf(`%sCmnd_Alias SCRUB_%X = \
    %s
Defaults!SCRUB_%[2]X env_reset, !use_pty, !requiretty
Defaults!SCRUB_%[2]X env_keep += "%[4]s"
"%[5]s" ALL = (root) NOPASSWD: SCRUB_%[2]X
`, stamp, r.User, strings.Join(commands, ", \\\n    "), strings.Join(s.variables, " "), r.User)
}

func (r *Runner) unit(e Enrolment) string {
	before := ""
	if r.Service != "" {
		before = "Before=" + r.Service + "\n"
	}
	return fmt.Sprintf(`%s[Unit]
Description=Record this boot's services and mounts for scrub (%s)
Documentation=man:scrub-baseline-boot(1)
Wants=network-online.target
After=local-fs.target remote-fs.target network-online.target docker.service podman.socket
%s
[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=10min
ExecStart=%s

[Install]
WantedBy=multi-user.target
`, stamp, r.User, before, r.command(e, "baseline boot"))
}
