package preset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const (
	githubName         = "github-actions"
	githubEventFile    = "/_temp/_github_workflow/event.json" // in the work folder; written anew just before each hook
	githubEndHook      = "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"
	githubCredentials  = ".credentials .credentials_migrated .credentials_rsaparams .credential_store .certificates"
	githubRegistration = ".runner .runner_migrated .service .options .setup_info"
	githubSettings     = ".env .path"
	// What the runner's update of itself replaces.
	githubPrograms = "bin bin.[0-9]* externals externals.[0-9]*"
	githubScripts  = "run.sh runsvc.sh run-helper.*.template config.sh env.sh safe_sleep.sh"
)

func github() system {
	return system{
		name:   githubName,
		events: []Event{{Name: "job-started", Start: true}, {Name: "job-completed"}},
		variables: strings.Fields(`GITHUB_REPOSITORY GITHUB_REPOSITORY_OWNER GITHUB_EVENT_NAME GITHUB_RUN_ID
			GITHUB_RUN_ATTEMPT GITHUB_JOB GITHUB_WORKSPACE GITHUB_STEP_SUMMARY GITHUB_REF GITHUB_REF_PROTECTED GITHUB_SERVER_URL`),
		step:   "GITHUB_JOB",
		places: githubPlaces, read: readGitHub, layout: githubLayout, own: githubOwn, job: githubJob,
		faults: githubFaults, serving: githubServing(),
		whyNotSave: githubWhyNotSave, withinJob: githubWithinJob, result: githubResult,
		daemon: func(_ *Runner, p process) bool { return p.runs("Runner.Listener") },
		bare:   readUnregistered, wire: wireGitHub, unwire: unwireGitHub, advice: githubAdvice,
		link: linkWords{online: `: (Listening for Jobs|Runner reconnected\.|Running job: )`, lost: `: Runner connect error: `},
	}
}

func githubPlaces() []string {
	places := usualPlaces()
	for _, unit := range matching(unitFolder, "actions.runner.*.service") {
		if dir := unitSetting(filepath.Base(unit), "WorkingDirectory"); filepath.IsAbs(dir) {
			places = append(places, dir)
		}
	}
	return places
}

func readGitHub(dir string) (*Runner, error) {
	path := filepath.Join(dir, ".runner")
	text, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	var config struct {
		AgentName, GitHubURL, WorkFolder string
		DisableUpdate, Ephemeral         bool
	}
	if err := json.Unmarshal(text, &config); err != nil {
		return nil, damaged(path, err)
	}
	service, _ := readConfig(filepath.Join(dir, ".service")) // absent until the operator wants one
	r := &Runner{Work: cmp.Or(config.WorkFolder, "_work"), Frozen: config.DisableUpdate, Service: strings.TrimSpace(string(service))}
	if config.Ephemeral {
		r.unservable = fault.New("remove it with `config.sh remove`, and register it without --ephemeral; or use --jit-config, which registers it for each job",
			"the runner in %s is registered as ephemeral, so it would be dead after one job", dir)
	}
	if address, err := url.Parse(config.GitHubURL); r.Service == "" && err == nil && address.Path != "" && config.AgentName != "" {
		// This is what `svc.sh install` will call it.
		name := strings.Trim(address.Path, "/") + "." + config.AgentName
		r.Service = "actions.runner." + regexp.MustCompile(`[^\w.-]`).ReplaceAllString(name, "-") + ".service"
	}
	r.User, r.Caches = cmp.Or(unitSetting(r.Service, "User"), owner(path)), githubToolCache(dir, r.Service)
	return r, nil
}

// githubFolders are the runner's own in the work folder. The rest are checkouts.
func githubFolders() []string {
	return []string{"_tool", "_temp", "_actions", "_update", "_update.sh", "_PipelineMapping"}
}

func githubLayout(r *Runner) layout {
	work := pattern.Quote(r.Work)
	l := layout{
		restore:  []string{r.Dir},
		own:      githubCredentials + " .runner .runner_migrated .env " + githubPrograms,
		folders:  []string{r.Work + "/_tool", r.Work + "/_temp", r.Dir + "/_diag"},
		exclude:  []string{work + "/[!_]*", work + "/_actions", work + "/_PipelineMapping", work + "/_temp/*", pattern.Quote(r.Dir) + "/_diag/*"},
		identity: inFolder(r.Dir, githubCredentials+" "+githubRegistration),
		vital:    globsIn(r.Dir, strings.Join([]string{githubPrograms, githubScripts, githubSettings, githubCredentials, githubRegistration}, " ")),
		wired:    inFolder(r.Dir, ".env"),
		unkept:   inFolder(r.Dir, "bin externals run.sh svc.sh "+githubSettings),
	}
	for _, path := range matching(r.Work, "_*") {
		if !slices.Contains(githubFolders(), filepath.Base(path)) {
			l.exclude = append(l.exclude, pattern.Quote(path))
		}
	}
	if r.Served { // a kept file would be let out of its view
		l.unkept = append(l.unkept, inFolder(r.Dir, ".runner .credentials run-helper.sh")...)
		return l
	}
	l.opaque = keeps(r.Dir, githubCredentials, "the runner's credentials")
	l.keep = slices.Concat(keeps(r.Dir, githubRegistration, "the runner's identity"), keeps(r.Dir, "run-helper.sh", "the runner writes this each time it starts"))
	l.updates, l.signs = globsIn(r.Dir, githubSettings), inFolder(r.Dir, githubSettings)
	if !r.Frozen {
		l.updates, l.signs = append(l.updates, globsIn(r.Dir, githubPrograms+" "+githubScripts)...), append(l.signs, r.Dir+"/bin")
	}
	return l
}

func githubOwn(j *Job) {
	j.spare(regular, "the runner's open log", j.currentLogs("Runner_*.log")...)
	for _, dir := range j.temps() {
		for _, p := range j.chain {
			const why = "a diagnostic endpoint of the runner"
			key := fmt.Sprintf("%d-%d", p.PID, p.Start)
			j.spare(fs.ModeNamedPipe, why, dir+"/clr-debug-pipe-"+key+"-in", dir+"/clr-debug-pipe-"+key+"-out")
			j.spare(fs.ModeSocket, why, dir+"/dotnet-diagnostic-"+key+"-socket")
		}
	}
	tracing := regexp.MustCompile(`^/dev/shm/lttng-ust-wait-\d{1,2}(-\d+)?$`)
	for _, path := range matching("/dev/shm", "lttng-ust-wait-*") {
		if info, err := os.Lstat(path); err == nil && tracing.MatchString(path) && info.Size() <= int64(os.Getpagesize()) {
			j.spare(regular, "the runner's tracing page", path)
		}
	}
}

// currentLogs returns the logs that the runner has open. Between two pages of a
// log it has none, and then the last by name, which holds the time, is current.
func (j *Job) currentLogs(pattern string) []string {
	dir := j.runner.Dir + "/_diag"
	if open := j.held(dir, pattern); len(open) > 0 {
		return open
	}
	all := matching(dir, pattern)
	return all[max(0, len(all)-1):]
}

func githubJob(j *Job) error {
	r, env := j.runner, j.getenv
	commands := r.Work + "/_temp/_runner_file_commands"
	j.spare(regular, "the live job's log", j.currentLogs("Worker_*.log")...)
	// A worker opens its log before it does anything else. A long job's log may
	// be on a later page by the end, but by then the gate has been here.
	var began time.Time
	if open := j.held(r.Dir+"/_diag", "Worker_*.log"); j.event.Start && len(open) > 0 {
		began = birth(slices.Min(open))
	}
	j.spareNew("the live job's output, on its way to GitHub", r.Dir+"/_diag/pages", began)
	j.spareNew("the live job's output, on its way to GitHub", r.Dir+"/_diag/blocks", began)
	j.spareNew("the live job's step outputs and summaries", commands, began)
	j.pin(r.Work + "/_temp")
	j.pin(r.Work + "/_tool")
	if j.event.Start {
		j.spareTree("the actions that the runner has downloaded for this job", r.Work+"/_actions")
		j.spareTree("the event that started this job", r.Work+"/_temp/_github_workflow")
	}
	if path, parts := j.inWork(env("GITHUB_WORKSPACE")); len(parts) == 2 && !slices.Contains(githubFolders(), parts[0]) {
		j.pin(path)
	}
	if path, _ := j.inWork(env("GITHUB_STEP_SUMMARY")); filepath.Dir(path) == commands && pattern.Name("step_summary_*", filepath.Base(path)) {
		j.summary = path
	}
	if !j.event.Start && r.isUpdating(j.chain) {
		j.Postponed = "the runner is updating itself, and would fail this job if that were taken away"
	}
	githubMapping(j)
	worker, _ := j.githubWorker() // else nobody
	j.Holder = worker.PID
	j.ID = strings.Trim(env("GITHUB_RUN_ID")+"/"+env("GITHUB_RUN_ATTEMPT")+"/"+env("GITHUB_JOB"), "/")
	j.Labels.Repository, j.Labels.Team = env("GITHUB_REPOSITORY"), env("GITHUB_REPOSITORY_OWNER")
	j.origin = serverName(env("GITHUB_SERVER_URL"), "github.com")
	j.Labels.Trust = trust(j.event.Start && githubFork(j))
	return nil
}

// githubMapping deals with the notes from which the runner takes each repository's
// workspace, unchecked and before any hook. It writes one again if it is missing.
func githubMapping(j *Job) {
	repository, workspace := j.getenv("GITHUB_REPOSITORY"), j.getenv("GITHUB_WORKSPACE")
	_, name, _ := strings.Cut(repository, "/")
	_, parts := j.inWork(workspace)
	if j.event.Start && workspace != "" && !strings.EqualFold(strings.Join(parts, "/"), name+"/"+name) {
		j.Misled = fault.New("run the job again; the note that misled the runner has been removed",
			"the runner has put this job's workspace in another folder than its repository's, which an earlier job may have filled")
	}
	for _, note := range matching(j.runner.Work, "_PipelineMapping/*/*/PipelineFolder.json") {
		if j.event.Start && j.Misled == nil && filepath.Dir(note) == j.runner.Work+"/_PipelineMapping/"+repository {
			j.spare(regular, "the runner's note of this job's folder", note)
		} else {
			j.Planted = append(j.Planted, note)
		}
	}
}

// githubFork reports whether another repository's code set off the job. Where
// the event may come from one and does not say, it does.
func githubFork(j *Job) bool {
	name := j.getenv("GITHUB_EVENT_NAME")
	if !strings.HasPrefix(name, "pull_request") && name != "workflow_run" {
		return false
	}
	type repository struct {
		Name string `json:"full_name"`
	}
	var event struct {
		Pull struct{ Head struct{ Repo repository } } `json:"pull_request"`
		Run  struct {
			Head repository `json:"head_repository"`
		} `json:"workflow_run"`
	}
	text, err := j.readFile(j.runner.Work + githubEventFile)
	if err != nil || json.Unmarshal(text, &event) != nil {
		return true
	}
	head := cmp.Or(event.Pull.Head.Repo.Name, event.Run.Head.Name)
	return head == "" || !strings.EqualFold(head, j.Labels.Repository)
}

// Annotates reports whether the runner reads workflow commands in the hook's output.
func (j *Job) Annotates() bool { return j.runner.System == githubName }

// Summarise appends Markdown to the job's step summary, if it has one. The file
// is opened as the task user and never created, so a job that has swapped it
// gains nothing.
func (j *Job) Summarise(markdown []byte) error {
	if !is(regular, j.summary) {
		return nil
	}
	u, err := account.Lookup(j.runner.User)
	if err != nil {
		return err
	}
	return spawn.OnThread(u, func() error {
		f, err := os.OpenFile(j.summary, os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		_, err = f.Write(markdown)
		return errors.Join(err, f.Close())
	})
}
