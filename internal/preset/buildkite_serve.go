package preset

import (
	"context"
	"path/filepath"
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
	config := filepath.Join(r.Dir, buildkiteConfig)
	l := Launch{Dir: r.Home, Command: []string{program, "start", "--config", config, "--disconnect-after-job", "--spawn", "1"}}
	text, _ := readConfig(config) // the agent says what is wrong with it
	// The agent would look for a script that is not named in full, and the escort cannot do that as it does.
	if own := settings(text)["bootstrap-script"]; r.Program != "" && (own == "" || filepath.IsAbs(own)) {
		l.Env = []string{"BUILDKITE_BOOTSTRAP_SCRIPT_PATH=" + r.Program + " hook buildkite " + EscortEvent + " --serve -- " + own}
	}
	return l, nil
}
