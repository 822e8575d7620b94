package scrub

import (
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/state"
)

const (
	crashState = "/var/lib/scrub/runner"
	crashCache = "/workspace/cache"

	crashPolicy = `
[[keep]]
path = "/workspace/{kept,new}/**"
why = "a folder that is there, and one that the task makes"
[[keep]]
path = "/workspace/*.db"
why = "loose files"
[[keep]]
path = "/workspace/*/state/**"
why = "in a folder that is not kept"
[[cache]]
kind = "npm"
path = "` + crashCache + `"
lockfile = "/opt/package-lock.json"
[[ship]]
paths = ["~/job.log"]
to = "/var/log/shipped"
[task]
keep_runs = 6
`
	// keptBefore is what earlier tasks have kept. No two files have the same content.
	keptBefore = `rm -rf kept new *.db */state moved cache/*; mkdir -p kept/d project/state
		for f in kept/f kept/d/f {grows,goes,moves,replaced,linked}.db project/state/f; do echo $f > $f; done
		ln linked.db twin.db`
	changesToKeep = `echo more >> kept/f; mv kept/d kept/e; ln kept/f kept/g
		echo more >> grows.db; rm goes.db; mv moves.db moved.db; echo other > draft; mv draft replaced.db
		echo more >> linked.db; echo added > added.db; ln added.db again.db
		mkdir new; echo new > new/f; ln -s f new/link
		mv project moved; echo beside > moved/state/g`
	residue = "echo x > top; echo x > /tmp/left; echo smuggled > cache/note; echo result > $SCRUB_OUTPUT/result"
	tarball = "a package"
)

// crashMachine is an enrolled box on which one task after another is cut short.
type crashMachine struct {
	*boxtest.Machine
	cached string // where the cache has the tarball
	chance *rand.Rand
}

func enrolForCrashes(m *boxtest.Machine) crashMachine {
	sum := sha512.Sum512([]byte(tarball))
	m.Task("mkdir project cache; echo code > project/code; echo top > top")
	m.Sh(fmt.Sprintf(`mkdir -p /opt /var/log/shipped
		echo '{"lockfileVersion": 3, "packages": {"p": {"integrity": "sha512-%s"}}}' > /opt/package-lock.json
		scrub init --user runner --workspace /workspace --yes; echo '%s' >> /etc/scrub/runner.toml; scrub baseline update --yes`,
		base64.StdEncoding.EncodeToString(sum[:]), crashPolicy))
	cached := fmt.Sprintf("%s/_cacache/content-v2/sha512/%x/%x/%x", crashCache, sum[:1], sum[1:2], sum[2:])
	return crashMachine{m, cached, rand.New(rand.NewPCG(m.Seed(), 0))}
}

// assign makes a script the next task. That prints its run once it has done all else.
func (m crashMachine) assign(script string) {
	m.T.Helper()
	if err := os.WriteFile(taskScript, []byte(script+"\necho $SCRUB_RUN\n"), 0o644); err != nil {
		m.T.Fatal(err)
	}
}

// finishedRun returns "" if the task never came to run.
func (m crashMachine) finishedRun() string { return strings.TrimSpace(m.Sh("cat " + taskSaid)) }

// nextComer returns one of the commands that must finish what a crash has left.
func (m crashMachine) nextComer() string {
	all := []string{"scrub --verify", "scrub run --no-watch -- true", "scrub run --no-watch --fresh -- true"}
	return all[m.chance.IntN(len(all))]
}

var (
	fileTime    = regexp.MustCompile(` time \{.*?\}`)
	fileContent = regexp.MustCompile(`[0-9a-f]{16} \w+$`)
)

// lasting describes the machine, but for the logs, the cache and the times of files.
func (m crashMachine) lasting() boxtest.Snapshot {
	all := m.Snapshot()
	maps.DeleteFunc(all, func(name, _ string) bool {
		return strings.HasPrefix(name, "/var/log/") || strings.HasPrefix(name, crashCache+"/")
	})
	for name, facts := range all {
		all[name] = fileTime.ReplaceAllString(facts, "")
	}
	return all
}

// checkKept lets the machine differ from what is wanted only if the run says so, and has set
// aside each file that the machine lacks.
func (m crashMachine) checkKept(want boxtest.Snapshot, run string) {
	m.T.Helper()
	now := m.lasting()
	differences := strings.Join(want.Differences(now), "\n")
	if differences == "" {
		return
	}
	layers := state.RunPath(crashState, run, state.UnsavedLayers)
	if _, err := os.Stat(layers); run == "" || err != nil || m.receipt(run).Verdict == string(audit.Clean) {
		m.T.Errorf("the machine is not as the task leaves it in place, and run %q does not say so:\n%s", run, differences)
		return
	}
	aside := strings.Join(slices.Collect(maps.Values(m.Files(layers))), "\n")
	for name, facts := range want {
		content := fileContent.FindString(facts)
		if !strings.HasSuffix(now[name], content) && !strings.Contains(aside, content) {
			m.T.Errorf("%s is neither saved nor set aside", name)
		}
	}
}

func (m crashMachine) receipt(run string) *audit.Receipt {
	m.T.Helper()
	r, err := state.ReadReceipt(crashState, run)
	if err != nil {
		m.T.Fatal(err)
	}
	return r
}

func (m crashMachine) checkReceipt(run string) {
	m.T.Helper()
	r := m.receipt(run)
	if r.Ended.IsZero() || r.Verdict == "" {
		m.T.Errorf("the receipt is not finished: %+v", r)
	}
	if len(r.Incomplete) > 0 {
		return
	}
	if r.Exit == nil || *r.Exit != 0 || r.CutOff != "" || r.Outputs == nil || r.Outputs.Files != 1 {
		m.T.Errorf("the receipt is not whole, and does not say so: %+v", r)
		return
	}
	m.expect("cat "+r.Outputs.Path+"/result", "result\n")
}

// checkRecords also looks for what only a step on the way should have made. The draft of
// serve's status may wait for the next wipe, which a fresh task does not bring.
func (m crashMachine) checkRecords() {
	m.T.Helper()
	m.expect("scrub log --check | sed /intact/,+1d", "")
	m.expect(`find /workspace /home /tmp /var/tmp /var/log /var/lib/scrub -name layers -prune -o -name serving.json.new -o \
		\( -name '*.new' -o -name '.scrub*' -o -name 'scrub-output-*' -o -path '*/views/*' \) -print`, "")
}

func (m crashMachine) expect(script, want string) {
	m.T.Helper()
	if got, _ := m.Try(script); got != want {
		m.T.Errorf("%q, not %q, from\n%s", got, want, script)
	}
}

func keptDataStory(m crashMachine) (round func(attempt func() bool)) {
	m.assign(fmt.Sprintf("%s\n%s\necho log of $SCRUB_RUN > ~/job.log; mkdir -p $(dirname %s); printf %q > %[3]s", changesToKeep, residue, m.cached, tarball))
	m.Task(keptBefore)
	untouched := m.lasting()
	m.Sh("scrub run --dir /workspace -- bash -e " + taskScript)
	inPlace := m.lasting()
	return func(attempt func() bool) {
		m.Task(keptBefore)
		claimed := attempt()
		run := m.finishedRun()
		if claimed {
			m.Same("it said clean", inPlace, m.lasting())
			m.expect("cat "+m.cached, tarball)
		}
		m.Sh(m.nextComer())
		m.checkRecords()
		m.expect("find "+crashCache+" -type f -not -path "+m.cached, "")
		if run == "" {
			m.checkKept(untouched, "")
			return
		}
		m.checkKept(inPlace, run)
		m.checkReceipt(run)
		m.expect(`{ find /var/log/shipped `+crashState+` -name '2*-logs-*.tar.gz' -exec tar xzOf {} ';'
			find `+crashState+` -name job.log -exec cat {} +; } | grep `+run+` | sort -u; rm -f /var/log/shipped/*`, "log of "+run+"\n")
	}
}

func TestATaskThatIsCutShortLosesNothingThatItKept(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		operation           string
		realRoot, otherDisk bool // only real root's view can rename a recorded folder
	}{
		"run in place":         {operation: "run"},
		"run in a view":        {operation: "run-fresh", realRoot: true},
		"exec on another disk": {operation: "exec-fresh", otherDisk: true},
		"serve in place":       {operation: "serve"},
		"serve in a view":      {operation: "serve-fresh"},
	} {
		t.Run(name, func(t *testing.T) {
			atEveryStep(t, boxtest.Needs{Scrub: true, Root: true, RealRoot: c.realRoot}, c.operation, 67, func(m *boxtest.Machine) func(func() bool) {
				if c.otherDisk {
					m.Sh("mount -t tmpfs -o mode=755 tmpfs /workspace; chown runner: /workspace")
				}
				return keptDataStory(enrolForCrashes(m))
			})
		})
	}
}

func TestATaskThatIsCutShortHasNoKeptSecretCalledClean(t *testing.T) {
	t.Parallel()
	for _, operation := range []string{"run", "run-fresh"} {
		t.Run(operation, func(t *testing.T) {
			atEveryStep(t, boxtest.Needs{Scrub: true, Root: true}, operation, 59, func(box *boxtest.Machine) func(func() bool) {
				m := enrolForCrashes(box)
				m.assign("echo ghp_$(head -c 999 /dev/urandom | tr -dc A-Za-z0-9 | cut -c-36) > token.db")
				return func(attempt func() bool) {
					claimed := attempt()
					comer := m.nextComer()
					_, code := m.Try(comer)
					run := m.finishedRun()
					_, unsaved := os.Stat("/workspace/token.db")
					switch {
					case claimed:
						m.T.Error("the task's own scrub said clean")
					case unsaved == nil && code == 0:
						m.T.Errorf("`%s` said clean", comer)
					case run != "" && m.receipt(run).Verdict == string(audit.Clean):
						m.T.Errorf("the receipt of run %s says clean", run)
					}
					m.Sh("rm -f /workspace/token.db; scrub --verify")
				}
			})
		})
	}
}
