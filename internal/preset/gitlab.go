package preset

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/unitfile"
	"github.com/scrub/scrub/rules"
)

const (
	gitlabName    = "gitlab"
	gitlabFolder  = "/etc/gitlab-runner"
	gitlabService = "gitlab-runner.service"
)

func gitlab() system {
	return system{
		name: gitlabName,
		events: []Event{
			{Name: "pre-get-sources", Start: true}, {Name: "pre-build", Start: true},
			{Name: "prepare", Start: true, direct: true}, {Name: stageEvent, direct: true}, {Name: "cleanup", direct: true},
		},
		variables: strings.Fields(`CI_JOB_ID CI_JOB_TOKEN CI_PROJECT_DIR CI_PROJECT_PATH CI_PROJECT_ROOT_NAMESPACE
			CI_MERGE_REQUEST_SOURCE_PROJECT_PATH CI_MERGE_REQUEST_PROJECT_PATH CI_SERVER_URL
			CI_PIPELINE_SOURCE CI_COMMIT_BRANCH CI_COMMIT_TAG CI_COMMIT_REF_PROTECTED CI_DEFAULT_BRANCH CI_JOB_NAME`),
		step:   "CI_JOB_NAME",
		places: gitlabPlaces, bare: readBareGitLab, wire: wireGitLab, unwire: unwireGitLab,
		link: linkWords{
			online: `Checking for jobs\.\.\. received`, lost: `is unhealthy and will be disabled`,
			failing: `Checking for jobs\.\.\. (failed|forbidden|client error|error|GitLab instance currently unavailable)`,
		},
		read: readGitLab, layout: gitlabLayout, own: func(*Job) {}, job: gitlabJob, advice: gitlabAdvice,
		faults: gitlabFaults, pause: 3 * time.Second, serving: gitlabServing(),
		whyNotSave: gitlabWhyNotSave, forgeable: true, result: gitlabResult,
		daemon: gitlabDaemon,
	}
}

func gitlabPlaces() []string {
	unit := unitfile.Read(gitlabService)
	return append([]string{gitlabConfigOf(unit.Command(), unit.Getenv), gitlabFolder}, matching("/home", "*/.gitlab-runner")...)
}

// gitlabConfigOf returns the folder of the configuration that a command reads, if it runs as root.
func gitlabConfigOf(command []string, getenv func(string) string) string {
	return resolve(filepath.Dir(cmp.Or(flagValue(command, "--config"), flagValue(command, "-c"), getenv("CONFIG_FILE"), gitlabFolder+"/"+gitlabFile)))
}

// gitlabDaemon passes over a second service that has another configuration.
func gitlabDaemon(r *Runner, p process) bool {
	if !p.runs("gitlab-runner") || !slices.Contains(p.args, "run") && !slices.Contains(p.args, "run-single") {
		return false
	}
	return owner(r.Dir) != "0" || gitlabConfigOf(p.args, p.getenv) == r.Dir
}

func readGitLab(dir string) (*Runner, error) {
	config, err := readGitLabConfig(dir)
	if err != nil {
		return nil, err
	}
	if len(config.local()) == 0 {
		return nil, errAbsent
	}
	r := gitlabRunner(dir, config.folders())
	r.concurrent, r.unservable = config.check(), config.checkSole()
	return r, nil
}

func readBareGitLab(dir string) (*Runner, error) {
	config, err := readGitLabConfig(dir)
	if err != nil && !errors.Is(err, errAbsent) {
		return nil, err
	}
	if !exists(dir) || len(config.Runners) > 0 {
		return nil, errAbsent
	}
	return gitlabRunner(dir, gitlabEntry{}), nil
}

func gitlabRunner(dir string, e gitlabEntry) *Runner {
	r, base := &Runner{}, "~"
	unit := unitfile.Read(gitlabService)
	if command := unit.Command(); gitlabConfigOf(command, unit.Getenv) == resolve(dir) {
		r.Service, r.User = gitlabService, cmp.Or(flagValue(command, "--user"), flagValue(command, "-u"), unit.Last("User"))
		base = cmp.Or(flagValue(command, "--working-directory"), flagValue(command, "-d"), base)
	}
	if owner(dir) == "0" {
		r.User = cmp.Or(r.User, existingUser("gitlab-runner"))
	}
	place := func(setting, fallback string) string {
		if filepath.IsAbs(setting) {
			return setting
		}
		return filepath.Join(base, cmp.Or(setting, fallback))
	}
	r.Work, r.Caches = place(e.Builds, "builds"), []string{place(e.Cache, "cache")}
	return r
}

// flagValue returns the last value that a command gives a flag.
func flagValue(args []string, flag string) (value string) {
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, flag+"="); ok {
			value = rest
		} else if arg == flag && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

func gitlabLayout(r *Runner) layout {
	l := layout{own: "config.toml .runner_system_id certs"}
	for _, dir := range append([]string{r.Work}, r.Caches...) {
		l.exclude = append(l.exclude, pattern.Quote(dir)+"/*")
	}
	if owner(r.Dir) != "0" {
		l.identity = inFolder(r.Dir, "config.toml .runner_system_id")
	}
	if !r.Executor { // each stage of the shell executor is a login shell, and its gate is in one
		l.vital = globsIn(r.Home, ".profile .bash_profile .bash_login .bashrc")
	}
	if r.Executor { // a kept file would be let out of its view
		l.unkept = l.identity
	}
	if len(l.identity) > 0 && !r.Executor {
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
		if dir := filepath.Dir(j.getenv("JOB_RESPONSE_FILE")); slices.Contains(j.temps(), filepath.Dir(dir)) && pattern.Name("custom-executor*", filepath.Base(dir)) {
			j.spareTree("the runner's scripts for the live job", dir)
		}
		for _, dir := range j.temps() {
			j.spare(regular, "the live job's log", j.held(dir, "trace*")...)
		}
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

func gitlabFaults(r *Runner, _ *rules.Policy) (faults []string) {
	config, err := readGitLabConfig(r.Dir)
	if errors.Is(err, errAbsent) || err == nil && len(config.local()) == 0 {
		return []string{"no shell runner is registered in " + config.path + "; run `gitlab-runner register --executor shell`"}
	}
	if err == nil && r.Supervised {
		err = config.checkSole()
	}
	if err := cmp.Or(err, config.check()); err != nil {
		return []string{err.Error() + "; " + fault.Cure(err)}
	}
	hooks := r.wrapperFolder()
	for _, e := range config.local() {
		switch c := e.Custom; {
		case e.Executor == "shell" && strings.Contains(e.PreGetSources, hooks):
			faults = append(faults, "the shell executor runs the last job's login files before its gate; `"+r.initCommand()+"` replaces it")
		case e.lacksDriver():
			faults = append(faults, "the runner in "+config.path+" takes jobs past scrub; `"+r.initCommand()+"` makes scrub its executor")
		case !calls(c.Prepare, hooks+"/prepare.sh") || !calls(c.Run, hooks+"/run.sh") || !calls(c.Cleanup, hooks+"/cleanup.sh"):
			faults = append(faults, "the custom executor in "+config.path+" takes jobs past scrub; have it call prepare.sh, run.sh and cleanup.sh in "+hooks)
		}
	}
	return faults
}

func gitlabAdvice(r *Runner, _ string) string {
	text := "scrub is now the executor of each shell runner in " + filepath.Join(r.Dir, gitlabFile) + ".\n" +
		"The runner keeps its own service, and so its certificates, its proxy and its token.\n"
	config, _ := readGitLabConfig(r.Dir) // wiring it has read it
	for _, e := range config.Runners {
		if !e.isLocal() {
			text += fmt.Sprintf("The %q runner %q is left as it is.\n", e.Executor, e.Name)
		}
	}
	return text
}
