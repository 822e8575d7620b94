package preset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sys/unitfile"
	"github.com/scrub/scrub/rules"
)

// What GitHub's runner reads as it starts, and how it updates itself.

// githubVariables reads .env as the runner does, which knows of no quotes and trims nothing.
func githubVariables(dir string) map[string]string {
	text, _ := readConfig(filepath.Join(dir, ".env")) // absent until the operator wants it
	values := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if name, value, ok := strings.Cut(strings.TrimRight(line, "\r\n"), "="); ok && name != "" && name[0] != '#' {
			values[name] = value
		}
	}
	return values
}

func githubToolCache(dir, service string) []string {
	file, unit := githubVariables(dir), unitfile.Read(service)
	get := func(name string) string { return cmp.Or(file[name], unit.Getenv(name)) }
	return []string{cmp.Or(get("RUNNER_TOOL_CACHE"), get("RUNNER_TOOLSDIRECTORY"), get("AGENT_TOOLSDIRECTORY"))}
}

// githubHooks returns scrub's wrapper for each of the runner's variables.
func githubHooks(r *Runner) map[string]string {
	return map[string]string{githubStartHook: r.wrapperFolder() + "/job-started.sh", githubEndHook: r.wrapperFolder() + "/job-completed.sh"}
}

// wireGitHub leaves a hook of the operator's in place. A served runner gets its own from serve.
func wireGitHub(r *Runner) error {
	if r.Served {
		return unwireGitHub(r)
	}
	path := filepath.Join(r.Dir, ".env")
	was, _ := readConfig(path) // it may be absent
	text, set, hooks := bytes.Clone(was), githubVariables(r.Dir), githubHooks(r)
	for _, variable := range []string{githubStartHook, githubEndHook} {
		if set[variable] != "" {
			continue
		}
		if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
			text = append(text, '\n')
		}
		text = fmt.Appendf(text, "%s=%s\n", variable, hooks[variable])
	}
	if bytes.Equal(text, was) {
		return nil
	}
	return rewrite(path, text)
}

func unwireGitHub(r *Runner) error {
	path := filepath.Join(r.Dir, ".env")
	was, _ := readConfig(path) // it may be absent
	hooks := githubHooks(r)
	left := slices.DeleteFunc(slices.Collect(strings.Lines(string(was))), func(line string) bool {
		variable, hook, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "=")
		return hook != "" && hooks[variable] == hook
	})
	if text := strings.Join(left, ""); text != string(was) {
		return rewrite(path, []byte(text))
	}
	return nil
}

func githubAdvice(r *Runner, hooks string) string {
	return fmt.Sprintf("Restart the runner, so that it reads these lines of %s/.env:\n\n%s=%s/job-started.sh\n%s=%[3]s/job-completed.sh\n", r.Dir, githubStartHook, hooks, githubEndHook)
}

func githubFaults(r *Runner, p *rules.Policy) (faults []string) {
	set, hooks := githubVariables(r.Dir), githubHooks(r)
	for _, variable := range slices.Sorted(maps.Keys(hooks)) {
		switch hook, own := set[variable], hooks[variable]; {
		case calls(hook, own):
		case hook == "" && !r.Served:
			faults = append(faults, fmt.Sprintf("%s/.env lacks the line %s=%s", r.Dir, variable, own))
		case hook != "" && (!r.Served || variable == githubStartHook):
			faults = append(faults, fmt.Sprintf("%s in %s/.env takes the place of scrub's hook; remove it, or have that script call %s", variable, r.Dir, own))
		}
	}
	if !r.Served {
		return append(faults, githubPathFaults(r)...)
	}
	if len(p.Serve.JITConfig) > 0 {
		return faults
	}
	now, err := r.system().open(r.Dir, r.User)
	switch {
	case errors.Is(err, errAbsent):
		faults = append(faults, "the runner in "+r.Dir+" is not registered; run its config.sh")
	case err != nil:
		faults = append(faults, err.Error()+"; "+fault.Cure(err))
	case now.unservable != nil:
		faults = append(faults, now.unservable.Error()+"; "+fault.Cure(now.unservable))
	case now.Work != r.Work:
		faults = append(faults, "the runner was enrolled with the work folder "+r.Work+"; register it with that one")
	}
	return faults
}

// githubPathFaults says how one job could keep the next from meeting the gate.
func githubPathFaults(r *Runner) []string {
	u, err := account.Lookup(r.User)
	if err != nil {
		return nil
	}
	path, _ := readConfig(filepath.Join(r.Dir, ".path")) // only a service has one
	for _, folder := range filepath.SplitList(strings.TrimSpace(string(path))) {
		if !filepath.IsAbs(folder) || u.UID != 0 && (tree.Access{User: u}).Controls(resolve(folder)) {
			return []string{fmt.Sprintf("a job could leave a `bash` in %s, and the runner would run the hooks with that; "+
				"in %s/.path, put bash's own folder before it", folder, r.Dir)}
		}
		if exists(folder + "/bash") {
			break
		}
	}
	return nil
}

// isUpdating reports whether a listener among the processes has begun to update itself. It then waits for its
// job to end. A job can forge this, so an update that a job has overlapped is never kept.
func (r *Runner) isUpdating(chain []process) bool {
	if r.System != githubName || r.Frozen || r.Served {
		return false
	}
	j := &Job{runner: r, chain: chain}
	return slices.ContainsFunc(j.held(r.Dir+"/_diag", "Runner_*.log"), func(path string) bool {
		log, _ := j.readFile(path) // then it says nothing
		return bytes.Contains(log, []byte("kick-off selfupdate background process"))
	})
}

// hasUpdated reports whether the runner has finished an update that no gate has yet seen.
func (r *Runner) hasUpdated() bool {
	return r.System == githubName && !r.Frozen && len(matching(r.Dir, "_diag/SelfUpdate-*.succeed")) > 0
}

// update returns what must be spared of one that a listener among the processes is making, or has made.
func (r *Runner) update(chain []process) scope.Job {
	j := &Job{runner: r, chain: chain}
	for _, glob := range slices.Concat(globsIn(r.Dir, githubPrograms+" "+githubScripts+" _diag/SelfUpdate-*"), globsIn(r.Work, "_update _update.sh")) {
		j.keep(glob, "the runner is updating itself")
	}
	listener, found := j.daemon()
	for _, child := range listener.children() {
		if found && child.runs("tar") {
			j.spareProcesses(append(child.children(), child))
		}
	}
	return j.Job
}
