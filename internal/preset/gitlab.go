package preset

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

const (
	gitlabName    = "gitlab"
	gitlabService = "gitlab-runner.service"
)

func gitlab() system {
	return system{
		name: gitlabName,
		events: []Event{
			{Name: "pre-get-sources", Start: true}, {Name: "pre-build", Start: true},
			{Name: "prepare", Start: true, direct: true}, {Name: "cleanup", direct: true},
		},
		variables: strings.Fields(`CI_JOB_ID CI_JOB_TOKEN CI_PROJECT_DIR CI_PROJECT_PATH CI_PROJECT_ROOT_NAMESPACE
			CI_MERGE_REQUEST_SOURCE_PROJECT_PATH CI_MERGE_REQUEST_PROJECT_PATH CI_SERVER_URL
			CI_PIPELINE_SOURCE CI_COMMIT_BRANCH CI_COMMIT_TAG CI_COMMIT_REF_PROTECTED CI_DEFAULT_BRANCH`),
		places: func() []string {
			return append([]string{"/etc/gitlab-runner"}, matching("/home", "*/.gitlab-runner")...)
		},
		read: readGitLab, layout: gitlabLayout, own: func(*Job) {}, job: gitlabJob, advice: gitlabAdvice,
		faults: gitlabFaults, pause: 3 * time.Second, serving: gitlabServing(),
		whyNotSave: gitlabWhyNotSave, forgeable: true, result: gitlabResult,
		daemon: func(_ *Runner, p process) bool {
			return p.runs("gitlab-runner") && (slices.Contains(p.args, "run") || slices.Contains(p.args, "run-single"))
		},
	}
}

type gitlabEntry struct {
	Executor string
	Limit    int
	Builds   string `toml:"builds_dir"`
	Cache    string `toml:"cache_dir"`
}

func readGitLab(dir string) (*Runner, error) {
	path := filepath.Join(dir, "config.toml")
	text, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	var config struct {
		Concurrent int
		Runners    []gitlabEntry
	}
	if err := bounded.CheckTOML(text); err != nil {
		return nil, damaged(path, err)
	}
	if err := toml.Unmarshal(text, &config); err != nil {
		return nil, damaged(path, err)
	}
	// The other executors run their jobs somewhere else.
	local := slices.DeleteFunc(config.Runners, func(e gitlabEntry) bool { return e.Executor != "shell" && e.Executor != "custom" })
	if len(local) == 0 {
		return nil, errAbsent
	}
	r, base := &Runner{Service: gitlabService}, "~"
	if owner(dir) == "0" {
		command := strings.Fields(strings.NewReplacer(`"`, "", "=", " ").Replace(unitSetting(gitlabService, "ExecStart")))
		r.User = cmp.Or(flagValue(command, "--user"), existingUser("gitlab-runner"))
		base = cmp.Or(flagValue(command, "--working-directory"), base)
	}
	place := func(setting, fallback string) string {
		if filepath.IsAbs(setting) {
			return setting
		}
		return filepath.Join(base, cmp.Or(setting, fallback))
	}
	r.Work, r.Caches = place(local[0].Builds, "builds"), []string{place(local[0].Cache, "cache")}
	switch {
	case config.Concurrent > 1 && (len(local) > 1 || local[0].Limit != 1):
		r.concurrent = fault.New("set concurrent = 1 in it; for more jobs at once, "+separate, "%s lets one user run %d jobs at once", path, config.Concurrent)
	case slices.ContainsFunc(local, func(e gitlabEntry) bool { return e.Builds != local[0].Builds || e.Cache != local[0].Cache }):
		r.concurrent = fault.New("give them the same builds_dir and cache_dir, or "+separate, "the runners in %s have different folders", path)
	}
	return r, nil
}

func flagValue(args []string, flag string) string {
	if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

func gitlabLayout(r *Runner) layout {
	l := layout{own: "config.toml .runner_system_id certs"}
	for _, dir := range append([]string{r.Work}, r.Caches...) {
		l.exclude = append(l.exclude, pattern.Quote(dir)+"/*")
	}
	if owner(r.Dir) != "0" && !r.Served {
		l.opaque = keeps(r.Dir, "config.toml .runner_system_id", "the runner's identity and settings")
	}
	return l
}

func gitlabJob(j *Job) error {
	env := j.gitlabVariable
	if j.event.direct {
		daemon, _ := j.daemon() // else nobody
		j.Holder = daemon.PID
	}
	j.Labels.Repository, j.Labels.Team = env("CI_PROJECT_PATH"), env("CI_PROJECT_ROOT_NAMESPACE")
	j.origin = serverName(env("CI_SERVER_URL"), "gitlab.com")
	j.Labels.Trust = trust(env("CI_MERGE_REQUEST_SOURCE_PROJECT_PATH") != env("CI_MERGE_REQUEST_PROJECT_PATH"))
	if env("CI_JOB_ID") == "" {
		return fault.New("call this hook from the runner, as docs/reference/gitlab.md shows", "CI_JOB_ID is not set")
	}
	// A job can set its own CI_JOB_ID, but does not know the last job's token.
	digest := sha256.Sum256([]byte(env("CI_JOB_ID") + "\x00" + env("CI_JOB_TOKEN")))
	j.ID = fmt.Sprintf("%.40s/%x", env("CI_JOB_ID"), digest[:12])
	if j.event.direct {
		return nil
	}
	project, parts := j.inWork(env("CI_PROJECT_DIR"))
	if len(parts) > 0 {
		j.pin(project)
		gitlabTemp(j, project+".tmp")
	}
	j.repeats = true
	if j.event.Name == "pre-build" && is(fs.ModeDir, project) && len(matching(project, "*")) > 0 {
		j.Late = fault.New(`use GIT_STRATEGY: fetch with GIT_CHECKOUT: "false", or the custom executor`,
			"this job skipped pre_get_sources_script, so its cache and artifacts were scrubbed along with the last job's files")
	}
	return nil
}

// gitlabTemp spares what the runner has written for this job, in a folder that is
// the same for each job of a project. It writes its git template only after the hook.
func gitlabTemp(j *Job, dir string) {
	const why = "the live job's file variables and git settings"
	if len(j.chain) == 0 {
		return
	}
	j.pin(dir)
	// The hook's wrapper has the variables that sudo keeps from scrub.
	variable := func(name string) (value string) {
		for _, p := range j.chain[:min(3, len(j.chain))] {
			value = cmp.Or(value, p.getenv(name))
		}
		return value
	}
	// Each stage writes the file variables again, in place.
	var stageBegan time.Time
	if i := slices.IndexFunc(j.chain, func(p process) bool { return p.runs("su") || p.runs("runuser") || p.runs("gitlab-runner") }); i > 0 {
		stageBegan = j.chain[i-1].started().Add(-5 * proc.Tick)
	}
	for _, path := range matching(dir, "*") {
		if variable(filepath.Base(path)) == strings.Replace(path, j.runner.Work, cmp.Or(j.runner.WorkAlias, j.runner.Work), 1) && !changed(path).Before(stageBegan) {
			j.spare(regular, why, path)
		}
	}
	if filepath.Base(variable("GIT_CONFIG_GLOBAL")) == ".glr.gconf" { // the runner has made these anew
		j.spare(regular, why, dir+"/.glr.gconf")
		if strategy := variable("GIT_STRATEGY"); strategy == "none" || strategy == "empty" {
			j.spare(regular, why, dir+"/.gitlab-runner.ext.conf")
		}
	}
}

func gitlabFaults(r *Runner, _ *rules.Policy) []string {
	path := filepath.Join(r.Dir, "config.toml")
	names := func(events ...string) bool {
		return !slices.ContainsFunc(events, func(event string) bool { return !calls(path, r.wrapperFolder()+"/"+event+".sh") })
	}
	if r.Served {
		if _, _, err := gitlabConfigForOne(r); err != nil {
			return []string{err.Error() + "; " + fault.Cure(err)}
		}
		return nil
	}
	if names("pre-get-sources", "pre-build") || names("prepare", "run", "cleanup") {
		return nil
	}
	return []string{path + " does not name scrub's hooks; `scrub init --preset gitlab --if-missing` prints the lines"}
}

func gitlabAdvice(r *Runner, hooks string) string {
	return fmt.Sprintf(`Add these lines to the [[runners]] table in %s/config.toml:

  pre_get_sources_script = "%s/pre-get-sources.sh"
  pre_build_script = "%[2]s/pre-build.sh"

The shell executor has no hook after a job, so the next job's start scrubs. If the
runner is root, the custom executor scrubs at both ends. Use these lines instead:

  executor = "custom"
  builds_dir = %q
  cache_dir = %q
  [runners.custom]
    prepare_exec = "%[2]s/prepare.sh"
    run_exec = "%[2]s/run.sh"
    cleanup_exec = "%[2]s/cleanup.sh"
`, r.Dir, hooks, r.Work, r.Caches[0])
}
