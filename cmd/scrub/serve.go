package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

func serveCommand(g *globals) *cobra.Command {
	var o scrub.ServeOptions
	var drain string
	cmd := &cobra.Command{
		Use:   "serve [flags] [-- COMMAND [ARG]...]",
		Short: "Start a CI runner for one job at a time, and wipe between jobs",
		Long: `Gates, starts the runner as the task user for one job, ends all that it started,
WIPES and proves, and repeats. While the machine is not clean it starts nothing.

"scrub init --preset NAME --serve" sets a runner up, and writes the service that
calls this. Any other runner that ends after one job can be given as COMMAND; each
of its lives then counts as a job.

SIGTERM lets a running job finish, and a second one ends it.

Exit codes: 0 after a signal; after --max-tasks, those of "scrub --verify" for the
last scrub; 2 if it cannot start; 3 when the machine retires.`,
		Example: `  sudo scrub serve --preset buildkite
  sudo scrub serve --max-tasks 50 --dir /opt/agent -- ./run.sh --once`,
	}
	addLabels(cmd, &o.Task)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.Preset, "preset", "", "the `runner` that init set up: github-actions, buildkite or gitlab")
	flags.IntVar(&o.MaxTasks, "max-tasks", 0, "stop after this `many` jobs")
	flags.DurationVar(&o.Grace, "grace", 0, "how long a job may go on after SIGTERM (default: the policy's, or 1h)")
	flags.StringVar(&drain, "drain-signal", "", "the `signal` that has COMMAND finish its job and take no other, such as TERM")
	flags.StringVar(&o.Dir, "dir", "", "start the runner in this `folder`")
	flags.StringArrayVar(&o.Env, "env", nil, "pass on the variable `NAME`, or set NAME=VALUE")
	flags.BoolVar(&o.Fresh, "fresh", false, "give each life of the runner a view of its own, and throw that away")
	flags.BoolVar(&o.NoWatch, "no-watch", false, "keep no journals")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.DrainSignal = unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(drain), "SIG"))
		if drain != "" && o.DrainSignal == 0 {
			return fault.New("name one such as TERM or QUIT", "there is no signal %q", drain)
		}
		o.Command, o.Log, o.Hurry = args, logServing, secondSignal()
		last, err := scrub.Serve(cmd.Context(), g.options(), o)
		stopped := errors.Is(cmd.Context().Err(), context.Canceled)
		switch {
		case err != nil:
			return err
		case last != nil && last.Retired != "":
			return exitCode(exitRetire)
		case stopped || last != nil && last.Observe:
			return nil
		case last == nil:
			return exitCode(exitUnknown)
		}
		return exitCode(scrub.ExitCode(last))
	}
	return cmd
}

func logServing(line string, about *audit.Report) {
	remark(line)
	if about != nil {
		_ = report.Write(messages, about, report.Text, report.Options{}) // there is no other log to tell
	}
}

// secondSignal is closed at the second request to stop.
func secondSignal() <-chan struct{} {
	signals, second := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-signals
		<-signals
		close(second)
	}()
	return second
}
