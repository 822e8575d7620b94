package preset

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

func jenkins() system {
	return system{
		name:   "jenkins",
		events: []Event{{Name: "start", Start: true}, {Name: "end"}},
		variables: strings.Fields(`WORKSPACE JOB_NAME BUILD_TAG BRANCH_NAME CHANGE_FORK EXECUTOR_NUMBER
			JENKINS_URL CHANGE_ID TAG_NAME BRANCH_IS_PRIMARY SCRUB_CAUSES SCRUB_RESULT`),
		places: usualPlaces, read: readJenkins, layout: jenkinsLayout, own: jenkinsOwn, job: jenkinsJob, advice: jenkinsAdvice,
		faults:   func(*Runner, *rules.Policy) []string { return nil }, // its pipelines are on the controller
		detaches: true, pause: 3 * time.Second,
		whyNotSave: jenkinsWhyNotSave, forgeable: true, result: jenkinsResult,
		daemon: func(_ *Runner, p process) bool {
			return p.runs("java") && slices.ContainsFunc(p.args, func(arg string) bool {
				return slices.Contains(jenkinsJars(), filepath.Base(arg))
			})
		},
	}
}

func jenkinsJars() []string { return []string{"agent.jar", "remoting.jar"} }

// readJenkins knows an agent's root folder by its jar or its remoting folder.
// The agent's settings are on the controller.
func readJenkins(dir string) (*Runner, error) {
	has := func(name string) bool { return len(matching(dir, name)) > 0 }
	if !slices.ContainsFunc(jenkinsJars(), has) && !has("remoting/jarCache") && !has("remoting/logs") {
		return nil, errAbsent
	}
	if has("secrets/master.key") {
		return nil, fault.New("run builds on an agent, under another user, and enrol that", "%s is a Jenkins controller's home", dir)
	}
	r := &Runner{Work: "workspace"}
	for _, unit := range matching(unitFolder, "*.service") {
		name := filepath.Base(unit)
		command := unitSetting(name, "ExecStart")
		if strings.Contains(command, ".jar") && (unitSetting(name, "WorkingDirectory") == dir || slices.Contains(strings.Fields(strings.ReplaceAll(command, `"`, "")), dir)) {
			r.Service, r.User = name, unitSetting(name, "User")
		}
	}
	return r, nil
}

func jenkinsLayout(r *Runner) layout {
	const why = "code that the controller sends to the agent"
	jars := strings.Join(jenkinsJars(), " ")
	return layout{
		restore: []string{r.Dir},
		own:     "agent.jar remoting.jar remoting secret-file *.jnlp",
		exclude: []string{pattern.Quote(r.Work) + "/*"},
		vital:   globsIn(r.Dir, jars), updates: globsIn(r.Dir, jars), signs: inFolder(r.Dir, jars), unkept: inFolder(r.Dir, jars),
		opaque: slices.Concat(keeps(r.Dir, "remoting/jarCache/*/*.jar", why),
			keeps(r.Home, ".jenkins/cache/jars/*/*.jar", why)),
		keep: keeps(r.Dir, "remoting/logs/remoting.*", "the agent's own logs"),
	}
}

func jenkinsOwn(j *Job) {
	if jvm, ok := j.daemon(); ok {
		j.spare(regular, "the agent's performance counters", "/tmp/hsperfdata_"+j.runner.User+"/"+jvm.id())
	}
	jars := append(matching(j.runner.Dir, "remoting/jarCache/*/*.jar"), matching(j.runner.Home, ".jenkins/cache/jars/*/*.jar")...)
	j.Planted = append(j.Planted, slices.DeleteFunc(jars, isNamedForItsContent)...)
}

// isNamedForItsContent checks a cached jar, which the agent would load unchecked. Its
// folder and name spell the two halves of its SHA-256, XORed.
func isNamedForItsContent(jar string) bool {
	const largest = 256 << 20
	f, err := tree.OpenFile(jar)
	if err != nil {
		return false
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, io.LimitReader(f, largest))
	sum := hash.Sum(nil)
	subtle.XORBytes(sum[:16], sum[:16], sum[16:])
	return err == nil && strings.HasSuffix(jar, fmt.Sprintf("/%X/%X.jar", sum[:1], sum[1:16]))
}

func jenkinsJob(j *Job) error {
	env := j.getenv
	if number := env("EXECUTOR_NUMBER"); number != "" && number != "0" {
		return fault.New("give the node one executor; for more builds at once, "+separate, "this node runs several builds at once under one user")
	}
	jvm, _ := j.daemon() // else nobody
	j.Holder, j.ID = jvm.PID, env("BUILD_TAG")
	name := jenkinsProject(env("JOB_NAME"), env("BRANCH_NAME"))
	j.origin = serverName(env("JENKINS_URL"), "")
	j.Labels.Repository, j.Labels.Trust = name, trust(env("CHANGE_FORK") != "")
	j.Labels.Team, _, _ = strings.Cut(name, "/")
	if path, parts := j.inWork(env("WORKSPACE")); len(parts) > 0 {
		j.pin(path)
		j.pin(path + "@tmp")
	}
	jenkinsStep(j)
	return nil
}

// jenkinsProject takes the branch off the name of a multibranch project's job. Any other job
// may have a parameter called BRANCH_NAME, and is not to be named after its folder for that.
func jenkinsProject(job, branch string) string {
	cut := strings.LastIndexByte(job, '/')
	last, err := url.PathUnescape(job[cut+1:])
	if cut > 0 && err == nil && last == branch {
		return job[:cut]
	}
	return job
}

// jenkinsStep spares the shell step that has called the hook. Its wrapper names
// the step's folder in its arguments, and forks the heartbeat.
func jenkinsStep(j *Job) {
	control := regexp.MustCompile(`(?:^|['=])(/[^']*@tmp/durable-[0-9a-f]+)(?:$|['/])`)
	freestyle := regexp.MustCompile(`^jenkins\d+\.sh$`)
	var wrappers []process
	for _, p := range j.chain {
		for _, arg := range p.args {
			if slices.Contains(j.temps(), filepath.Dir(arg)) && freestyle.MatchString(filepath.Base(arg)) {
				j.spare(regular, "the live step's script", arg)
			}
			if found := control.FindStringSubmatch(arg); found != nil {
				if dir, _ := j.inWork(found[1]); is(fs.ModeDir, dir) {
					j.spareTree("the live step's script, log and result", dir)
					wrappers = append(wrappers, p)
				}
			}
		}
	}
	for _, p := range processes() {
		forked := slices.ContainsFunc(wrappers, func(w process) bool { return p.Parent == w.PID && slices.Equal(p.args, w.args) })
		if forked && !slices.ContainsFunc(j.chain, func(a process) bool { return a.PID == p.PID }) {
			j.heartbeat = append(j.heartbeat, p)
		}
	}
}

func jenkinsAdvice(_ *Runner, hooks string) string {
	return fmt.Sprintf(`Give the node one executor, and add these lines to each pipeline or to a shared library:

  options { skipDefaultCheckout(true) }
  stages {
    stage('scrub') {
      steps {
        %[2]s { sh '%[1]s/start.sh' }
        checkout scm
      }
    }
  }
  post {
    cleanup {
      %[3]s { sh '%[1]s/end.sh' }
    }
  }
`, hooks, jenkinsCauses, jenkinsStatus)
}
