package preset

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/internal/enrolment"
)

// EscortEvent is the hook that a served Buildkite agent starts in place of a job's bootstrap.
const EscortEvent = "bootstrap"

func buildkiteServing() *serving {
	return &serving{launch: launchBuildkite, drain: syscall.SIGTERM, heedsRefusal: true}
}

func launchBuildkite(_ context.Context, r *Runner, _ *enrolment.Enrolment) (Launch, error) {
	program := r.Dir + "/bin/buildkite-agent" // where the install script puts it
	if !exists(program) {
		program = "buildkite-agent"
	}
	config, unit := filepath.Join(r.Dir, buildkiteConfig), buildkiteUnitOf(r.Dir, r.Service)
	command := []string{program, "start"}
	if own := unit.Command(); len(own) > 1 && own[1] == "start" && exists(own[0]) {
		command = own
	}
	l := Launch{Dir: r.Home, Command: command}
	for _, option := range [][]string{{"--config", config}, {"--disconnect-after-job"}, {"--spawn", "1"}} {
		given := func(arg string) bool { return arg == option[0] || strings.HasPrefix(arg, option[0]+"=") }
		if !slices.ContainsFunc(command, given) {
			l.Command = append(l.Command, option...)
		}
	}
	text, _ := readConfig(config) // the agent says what is wrong with it
	// The agent would look for a script that is not named in full, and the escort cannot do that as it does.
	if own := cmp.Or(unit.Getenv("BUILDKITE_BOOTSTRAP_SCRIPT_PATH"), settings(text)["bootstrap-script"]); r.Program != "" && (own == "" || filepath.IsAbs(own)) {
		l.Env = []string{"BUILDKITE_BOOTSTRAP_SCRIPT_PATH=" + r.Program + " hook buildkite " + EscortEvent + " --serve -- " + own}
	}
	return l, nil
}
