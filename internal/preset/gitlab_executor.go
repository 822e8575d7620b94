package preset

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/unitfile"
	"github.com/scrub/scrub/internal/task"
)

// scrub is the custom executor of GitLab's runner: prepare opens a task, each stage of the job is a
// command in it, and cleanup closes it. The runner stays outside, with its token.

const stageEvent = "run"

// stageWrapper is the executor's run_exec. It notes each stage's exit code for gitlabStages.
func stageWrapper(hook string) string {
	return "#!/bin/sh\n" + stamp + `note=/dev/null
[ -z "$JOB_RESPONSE_FILE" ] || note=${JOB_RESPONSE_FILE%/*}/` + stageNote + `${2##*/}
true >"$note"
` + hook + ` <"$1"
code=$?
echo $code >"$note"
[ $code != 0 ] || exit 0
echo $code >"${BUILD_EXIT_CODE_FILE:-/dev/null}"
exit "${BUILD_FAILURE_EXIT_CODE:-1}"
`
}

// RunsStage reports whether the hook is to run a part of its job, and neither gates nor scrubs.
func (h *Hook) RunsStage() bool { return h.event.direct && h.event.Name == stageEvent }

// RunStage feeds this process's input to a login shell in the job's task, as the shell executor
// would, and returns that shell's exit code.
func (h *Hook) RunStage(ctx context.Context) (code int, err error) {
	job, err := h.job()
	if err != nil {
		return task.ExitNotClean, err
	}
	pam := unitfile.Unit{"EnvironmentFile": {"/etc/environment"}} // which the shell executor's su reads
	shell := task.RunOptions{Command: []string{"bash", "-l"}, Dir: job.runner.Home, Env: slices.Concat(job.inherited(), pam.Environ(), h.setup.Policy.Serve.Env)}
	shell.NoWatch = !h.wish().Watch && !h.setup.Policy.Task.Watch
	if h.Observing() { // its gate may have failed, and a trial fails no job
		return h.runOutside(shell)
	}
	options := h.setup.Options
	options.Outline, options.Job = true, options.Job.And(job.Job)
	code = task.ExitNotClean
	err = task.WithOpen(ctx, options, enrolment.Wait{Patient: enrolment.Always}, func(e *enrolment.Enrolment) error {
		record, err := ledger.ReadAt(e.StateDir())
		if err != nil {
			return err
		}
		open := job.task(record)
		if open == nil {
			return fault.New("run the job again; `scrub log` says what became of its task", "this job has no open task, so its stage was not run")
		}
		result, err := task.Exec(ctx, e, open.Run, shell)
		code = result.Code
		return err
	})
	return code, err
}

func (h *Hook) runOutside(o task.RunOptions) (code int, err error) {
	bash, err := spawn.Find(o.Command[0])
	if err != nil {
		return task.ExitNotFound, err
	}
	signals, release := spawn.CatchSignals()
	defer release()
	user := h.setup.User
	cmd := &exec.Cmd{
		Path: bash, Args: o.Command, Dir: o.Dir, Env: append(spawn.BareEnv(user), o.Env...), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Credential: spawn.Credential(user)},
	}
	ending, err := spawn.Supervise(cmd, spawn.Supervision{User: user, Signals: signals, Spare: true})
	if err != nil {
		return task.ExitNotClean, errors.Join(errors.New("the stage did not start"), err)
	}
	return ending.Code, nil
}

// wish is what a `scrub serve` asks for the jobs of the runner that it supervises.
func (h *Hook) wish() ledger.Wish {
	if serving := ledger.ServingAt(h.setup.Site); serving != nil {
		return serving.Wish
	}
	return ledger.Wish{}
}

// inherited returns the runner's variables, such as its proxy, but for those that are about its own process.
func (j *Job) inherited() []string {
	daemon, found := j.daemon()
	if !found {
		return nil
	}
	own := strings.Fields(`HOME USER LOGNAME SHELL PATH PWD OLDPWD SHLVL _ MAIL INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID NOTIFY_SOCKET
		MEMORY_PRESSURE_WATCH MEMORY_PRESSURE_WRITE CREDENTIALS_DIRECTORY CI_SERVER_TOKEN REGISTRATION_TOKEN`)
	return slices.DeleteFunc(daemon.environ(), func(entry string) bool {
		name, _, assigns := strings.Cut(entry, "=")
		return !assigns || name == "" || slices.Contains(own, name)
	})
}
