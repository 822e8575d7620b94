package preset

import (
	"context"
	"path/filepath"
	"syscall"

	"github.com/scrub/scrub/internal/enrolment"
)

func buildkiteServing() *serving {
	return &serving{launch: launchBuildkite, drain: syscall.SIGTERM, heedsRefusal: true}
}

func launchBuildkite(_ context.Context, r *Runner, _ *enrolment.Enrolment) (Launch, error) {
	program := r.Dir + "/bin/buildkite-agent" // where the install script puts it
	if !exists(program) {
		program = "buildkite-agent"
	}
	return Launch{Dir: r.Home, Command: []string{program, "start", "--config", filepath.Join(r.Dir, buildkiteConfig), "--disconnect-after-job", "--spawn", "1"}}, nil
}
