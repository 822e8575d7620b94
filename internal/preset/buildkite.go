package preset

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/unitfile"
	"github.com/scrub/scrub/rules"
)

const (
	buildkiteService = "buildkite-agent.service"
	buildkiteConfig  = "buildkite-agent.cfg"
)

func buildkite() system {
	return system{
		name:   "buildkite",
		events: []Event{{Name: "pre-bootstrap", Start: true}, {Name: "pre-exit"}},
		variables: strings.Fields(`BUILDKITE_JOB_ID BUILDKITE_ENV_FILE BUILDKITE_ENV_JSON_FILE
			BUILDKITE_BUILD_CHECKOUT_PATH BUILDKITE_PLUGINS BUILDKITE_COMMAND_EXIT_STATUS BUILDKITE_LAST_HOOK_EXIT_STATUS
			BUILDKITE_JOB_CANCELLED BUILDKITE_ARTIFACT_PATHS SCRUB_BEFORE_ARTIFACTS SCRUB_AFTER_ARTIFACTS BUILDKITE_LABEL`),
		step: "BUILDKITE_LABEL",
		places: func() []string {
			named := buildkiteOption(unitfile.Read(buildkiteUnit()), "config", "BUILDKITE_AGENT_CONFIG")
			return append([]string{filepath.Dir(cmp.Or(named, "/etc/buildkite-agent/")), "/etc/buildkite-agent", "/usr/local/etc/buildkite-agent", "/root/.buildkite-agent"},
				matching("/home", "*/.buildkite-agent")...)
		},
		link: linkWords{online: `Waiting for instructions|Assigned job`, failing: `(?i)failed to (ping|heartbeat)|Attempt \d+/\S+ Retrying`},
		read: readBuildkite, layout: buildkiteLayout, own: buildkiteOwn, job: buildkiteJob, advice: buildkiteAdvice,
		faults: buildkiteFaults, serving: buildkiteServing(),
		whyNotSave: buildkiteWhyNotSave, withinJob: buildkiteWithinJob, result: buildkiteResult,
		daemon: func(_ *Runner, p process) bool { return p.runs("buildkite-agent") && slices.Contains(p.args, "start") },
	}
}

func readBuildkite(dir string) (*Runner, error) {
	path := filepath.Join(dir, buildkiteConfig)
	text, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	config, service := settings(text), buildkiteUnit()
	unit := buildkiteUnitOf(dir, service)
	setting := func(name string) string {
		return cmp.Or(buildkiteOption(unit, name, "BUILDKITE_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))), config[name])
	}
	r := &Runner{
		Service: service,
		Work:    setting("build-path"),
		Caches:  []string{setting("plugins-path"), setting("git-mirrors-path")},
		Hooks:   setting("hooks-path"),
		Plugins: setting("plugins-path"),
		Sockets: cmp.Or(setting("sockets-path"), "~/.buildkite-agent/sockets"),
		Context: setting("job-context-dir"),
		getenv:  unit.Getenv,
	}
	if cmp.Or(buildkiteOption(unit, "acquire-job", "BUILDKITE_AGENT_ACQUIRE_JOB"), config["acquire-job"]) != "" {
		r.unservable = fault.New("take acquire-job out of its settings", "the agent in %s is set to take one named job, so it would be dead after that", dir)
	}
	if r.Work == "" || r.Hooks == "" {
		return nil, fault.New("set both in that file", "%s lacks build-path or hooks-path", path)
	}
	if filepath.Base(dir) != ".buildkite-agent" {
		r.User = cmp.Or(unit.Last("User"), existingUser("buildkite-agent"))
	}
	const several = "%s lets one user run several jobs at once"
	instances := matching(unitFolder, "*.wants/buildkite-agent@*.service")
	switch {
	case spawnsSeveral("spawn=" + config["spawn"] + " spawn-per-cpu=" + config["spawn-per-cpu"]):
		r.concurrent = fault.New("remove spawn from it; for more jobs at once, "+separate, several, path)
	case spawnsSeveral(strings.Join(append(unit.Environ(), strings.Join(unit.Command(), " ")), "\n")):
		r.concurrent = fault.New("remove spawn from it; for more jobs at once, "+separate, several, "the agent's systemd unit")
	case len(instances)+len(matching(unitFolder, "*.wants/"+buildkiteService)) > 1:
		r.concurrent = fault.New("enable only one; for more jobs at once, "+separate, several, "a second instance of buildkite-agent@.service")
	}
	return r, nil
}

// buildkiteUnit returns the agent's service: the package's, unless an instance of its template is enabled.
func buildkiteUnit() string {
	if instances := matching(unitFolder, "*.wants/buildkite-agent@*.service"); len(instances) == 1 {
		return filepath.Base(instances[0])
	}
	return buildkiteService
}

// buildkiteUnitOf returns nothing of a service that names another folder's configuration.
func buildkiteUnitOf(dir, service string) unitfile.Unit {
	unit := unitfile.Read(service)
	if named := buildkiteOption(unit, "config", "BUILDKITE_AGENT_CONFIG"); named != "" && resolve(filepath.Dir(named)) != resolve(dir) {
		return nil
	}
	return unit
}

// buildkiteOption returns what the agent's service says of a setting, which wins over the agent's file.
func buildkiteOption(unit unitfile.Unit, name, variable string) string {
	return cmp.Or(flagValue(unit.Command(), "--"+name), unit.Getenv(variable))
}

// spawnsSeveral looks through lines of settings, flags or variables for more than one agent.
func spawnsSeveral(text string) bool {
	setting := regexp.MustCompile(`(?im)^[^#;\n]*?\b(?:BUILDKITE_AGENT_)?spawn(?:[= ]["']?0*(?:[2-9]|[1-9]\d)|[-_]per[-_]cpu[= ]["']?0*[1-9])`)
	return setting.MatchString(text)
}

func buildkiteFaults(r *Runner, _ *rules.Policy) (faults []string) {
	for _, event := range r.events() {
		hook, own := filepath.Join(r.Hooks, event.Name), r.wrapperFolder()+"/"+event.Name+".sh"
		if !ours(hook) && !calls(hook, own) {
			faults = append(faults, hook+" does not call "+own)
		}
	}
	return faults
}

func buildkiteLayout(r *Runner) layout {
	const own = buildkiteConfig + " buildkite-agent bin"
	vital := globsIn(r.Dir, own)
	if r.Hooks != "" {
		vital = append(vital, pattern.Quote(r.Hooks))
	}
	return layout{own: own, vital: vital, exclude: []string{pattern.Quote(r.Work) + "/*", pattern.Quote(r.Sockets) + "/**"}}
}

func buildkiteOwn(j *Job) {
	dir := j.runner.Sockets
	for _, p := range j.chain {
		j.spare(fs.ModeSocket, "the live job's API", matching(dir+"/job-api", p.id()+"-[0-9]*.sock")...)
		if agent := dir + "/agent-" + p.id(); is(fs.ModeSocket, agent) {
			j.spare(fs.ModeSocket, "the agent's API", agent)
			if leader, _ := os.Readlink(dir + "/agent-leader"); leader == agent { // absent unless it leads
				j.spare(fs.ModeSymlink, "the agent's API", dir+"/agent-leader")
			}
		}
	}
}

func buildkiteJob(j *Job) error {
	j.ID = j.getenv("BUILDKITE_JOB_ID")
	if !regexp.MustCompile(`^[\w-]{1,64}$`).MatchString(j.ID) {
		return fault.New("call this hook from the agent, as docs/reference/buildkite.md shows", "BUILDKITE_JOB_ID is not a job's id")
	}
	daemon, _ := j.daemon() // else nobody
	j.Holder = daemon.PID
	started := strings.Join(daemon.args, " ") + "\n" + strings.Join(daemon.environ(), "\n")
	if spawnsSeveral(started) && !j.runner.Served {
		return fault.New("start it without spawn; for more jobs at once, "+separate, "this agent runs several jobs at once under one user, so nothing was done")
	}
	contexts := append(j.temps(), j.runner.Context, daemon.getenv("BUILDKITE_JOB_CONTEXT_DIR"), flagValue(daemon.args, "--job-context-dir"))
	var described string
	for _, variable := range []struct{ name, prefix string }{{"BUILDKITE_ENV_FILE", "job-env-"}, {"BUILDKITE_ENV_JSON_FILE", "job-env-json-"}} {
		path := j.getenv(variable.name)
		if slices.Contains(contexts, filepath.Dir(path)) && pattern.Name(variable.prefix+j.ID+"*", filepath.Base(path)) {
			j.spare(regular, "the live job's environment", path)
			described = path
		}
	}
	for _, dir := range contexts {
		j.spare(regular, "the live job's log", j.held(dir, "buildkite_job_log*")...)
		j.spare(regular, "the live job's notice of a time-out", dir+"/job-timeout-"+j.ID)
	}
	if j.event.Start {
		buildkiteLabels(j, described)
	} else {
		buildkiteExit(j)
	}
	return nil
}

// buildkiteLabels reads the job's environment from the agent's file, as data.
// A job that is not described has no labels, and no trust.
func buildkiteLabels(j *Job, path string) {
	text, err := j.readFile(path)
	var env map[string]string
	if json.Unmarshal(text, &env) != nil {
		env = settings(text)
	} else {
		j.described = env // in the other format, a variable's name can pass for another's
	}
	// Whoever has a pipeline can point it at any repository.
	j.origin = env["BUILDKITE_PIPELINE_SLUG"]
	j.Labels.Repository, j.Labels.Team = repositoryName(env["BUILDKITE_REPO"]), env["BUILDKITE_ORGANIZATION_SLUG"]
	source := repositoryName(env["BUILDKITE_PULL_REQUEST_REPO"])
	j.Labels.Trust = trust(err != nil || source != "" && !strings.EqualFold(source, j.Labels.Repository))
}

func buildkiteExit(j *Job) {
	// The agent sources a hook from a script in a folder of its own, and reads
	// the environment back from there afterwards.
	for _, p := range j.chain {
		for _, arg := range p.args {
			if dir := filepath.Dir(arg); pattern.Name("buildkite-agent-hook-wrapper[0-9]*", filepath.Base(dir)) && pattern.Name("hook-script-wrapper*", filepath.Base(arg)) {
				j.spare(regular, "the agent's wrapper around this hook",
					slices.Concat([]string{arg}, matching(dir, "hook-before-env*"), matching(dir, "hook-after-env*"))...)
			}
		}
	}
	checkout := j.getenv("BUILDKITE_BUILD_CHECKOUT_PATH")
	if path, parts := j.inWork(checkout); len(parts) > 0 {
		checkout = path
	} else if !slices.Contains(j.temps(), filepath.Dir(checkout)) || !pattern.Name("buildkite-job-"+j.ID+"*", filepath.Base(checkout)) {
		checkout = ""
	}
	j.pin(checkout)
	// Version 3 runs these after this hook, and they need the job's files and daemons.
	if checkout != "" && len(matching(checkout, ".buildkite/hooks/pre-exit*")) > 0 {
		j.Postponed = "the repository has a pre-exit hook that may run after this one"
	}
	if pluginsMayFollow(j.runner.Plugins, j.getenv("BUILDKITE_PLUGINS")) {
		j.Postponed = "a plugin may have a pre-exit hook that runs after this one"
	}
}

// pluginsMayFollow reports whether one of the job's plugins may have a pre-exit
// hook. A plugin that lies in the checkout is taken to have one.
func pluginsMayFollow(dir, used string) bool {
	if strings.Contains(used, `".`) {
		return true
	}
	has := func(pattern string) bool { return len(matching(dir, pattern+"/hooks/pre-exit*")) > 0 }
	return used != "" && dir != "" && slices.ContainsFunc([]string{"*", "*/*", "*/*/*", "*/*/*/*"}, has)
}

func buildkiteAdvice(r *Runner, hooks string) string {
	var lines []string
	for _, event := range r.events() {
		if path := filepath.Join(r.Hooks, event.Name); !slices.Contains(r.Files, path) {
			lines = append(lines, fmt.Sprintf("%s exists. End it with this line, then run `scrub baseline update`:\n\n%s/%s.sh\n", path, hooks, event.Name))
		}
	}
	for _, m := range buildkiteMarkers() {
		if path := filepath.Join(r.Hooks, m.hook); !slices.Contains(r.Files, path) {
			lines = append(lines, fmt.Sprintf("%s exists. To have the result of jobs with artifacts, begin it with this line, then run `scrub baseline update`:\n\n%s\n", path, m.line))
		}
	}
	if len(lines) == 0 {
		return "The agent finds its hooks in " + r.Hooks + ", so there is nothing to add.\n"
	}
	return strings.Join(lines, "\n")
}
