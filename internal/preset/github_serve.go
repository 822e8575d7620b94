package preset

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

const (
	githubStartHook = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
	githubListener  = "/bin/Runner.Listener"
	mintTime        = time.Minute
	updateTime      = 2 * time.Minute
)

func githubServing() *serving {
	return &serving{launch: launchGitHub, updates: githubUpdates, verdict: githubVerdict}
}

// launchGitHub starts the listener itself, as the runner's service does. run.sh would
// hide its exit code, and go on from an update to a job, so that no update could be kept.
func launchGitHub(ctx context.Context, r *Runner, e *enrolment.Enrolment) (Launch, error) {
	l := Launch{
		Command: []string{r.Dir + githubListener, "run", "--once"}, Dir: r.Dir,
		Env: []string{githubStartHook + "=" + r.wrapperFolder() + "/job-started.sh"},
		Patience: func(code int) time.Duration {
			if code == 3 || code == 4 { // it has left a script to finish its update
				return updateTime
			}
			return 0
		},
	}
	if path, err := readConfig(filepath.Join(r.Dir, ".path")); err == nil {
		l.Env = append(l.Env, "PATH="+strings.TrimSpace(string(path)))
	}
	mint := e.Policy.Serve.JITConfig
	if len(mint) == 0 {
		return l, nil
	}
	if lasting := matching(r.Dir, ".credentials*"); len(lasting) > 0 {
		return l, fault.New("unregister it with `config.sh remove`, under `scrub baseline update -- COMMAND`",
			"the runner is registered, so a job could read %s in spite of jit_config", lasting[0])
	}
	output, err := e.Handover().Ask(ctx, mintTime, mint)
	config := strings.TrimSpace(string(output))
	if err == nil && (config == "" || strings.ContainsAny(config, " \n\"\x00")) {
		err = errors.New("it did not print one line of base64")
	}
	if err != nil {
		return l, fault.New("have it print the encoded_jit_config that GitHub's API gives", "jit_config failed: %w", err)
	}
	l.Command = l.Command[:2]                                       // such a runner takes one job by itself
	l.Env = append(l.Env, "ACTIONS_RUNNER_INPUT_JITCONFIG="+config) // arguments are for anyone to read
	return l, nil
}

// githubUpdates has none if a worker began, or if an update was left half done.
func githubUpdates(r *Runner) []string {
	spoilt := slices.Concat(matching(r.Dir, "_diag/Worker_*"), matching(r.Dir, "_diag/SelfUpdate-*.log"), matching(r.Dir, "_diag/SelfUpdate-*.failed"))
	if len(spoilt) > 0 || !exists(resolve(r.Dir+githubListener)) {
		return nil
	}
	return globsIn(r.Dir, githubPrograms+" "+githubScripts)
}

// readUnregistered is readGitHub for a runner that is registered later, or for each job.
func readUnregistered(dir string) (*Runner, error) {
	if !exists(dir + githubListener) {
		return nil, errAbsent
	}
	if exists(dir + "/.credentials") {
		return nil, fault.New("unregister it with `config.sh remove`", "the runner in %s is registered, so its jobs could read a lasting credential", dir)
	}
	return &Runner{Work: "_work", Caches: githubToolCache(dir, "")}, nil
}

// Credentials returns the files of a served runner's lasting credential. Only its daemon needs them.
func (r *Runner) Credentials() []string {
	if r.System != githubName {
		return nil
	}
	return slices.DeleteFunc(inFolder(r.Dir, githubCredentials), func(path string) bool { return !exists(path) })
}

// KeepRefreshed copies the settings that the runner has fetched since it started out of its view, which would lose them.
// It is for a job that has yet to run a step.
func (j *Job) KeepRefreshed(p *rules.Policy) (err error) {
	if j.runner.System != githubName || len(p.Serve.JITConfig) > 0 {
		return nil
	}
	for _, path := range inFolder(j.runner.Dir, ".runner_migrated .credentials_migrated") {
		now, absent := j.readFile(path)
		was, _ := readConfig(path) // it may be new
		if absent == nil && !bytes.Equal(now, was) {
			err = errors.Join(err, rewrite(path, now))
		}
	}
	return err
}
