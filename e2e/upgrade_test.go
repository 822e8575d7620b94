//go:build upgrade

package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	upgradePolicy = `
[[keep]]
path = "~/logs/**"
why = "logs"
[[cache]]
kind = "go"
path = "~/go/pkg/mod"
lockfile = "/srv/trusted/go.sum"
`
	upgradeCarry = "scrub run --team web --carry notes=/home/runner/notes -- "
	upgradeMess  = `echo x > left; echo evil >> a/f; rm -r b ~/.ssh; echo kept >> ~/logs/all; echo x > /tmp/left
		echo x > ~/go/pkg/mod/smuggled`
)

// releasesVariable lists the commits that `make test-upgrade` has built into bin.
const releasesVariable = "SCRUB_TEST_RELEASES"

// withEachRelease runs body on a machine whose scrub is a release, until body calls
// upgrade. It leaves out the releases that lack what body needs.
func withEachRelease(t *testing.T, body func(m *boxtest.Machine, upgrade func()), lacking ...string) {
	t.Parallel()
	releases := slices.DeleteFunc(strings.Fields(os.Getenv(releasesVariable)), func(r string) bool { return slices.Contains(lacking, r) })
	if len(releases) == 0 {
		boxtest.Skip(t, releasesVariable+" names no release for this test")
	}
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			boxtest.Run(t, releaseNeeds(t, release), func(m *boxtest.Machine) {
				m.Sh(`mkdir /opt/bin; cp /usr/local/bin/* /opt/bin; mount --bind /opt/bin /usr/local/bin; cd /opt/bin
					not cmp -s scrub release; mv scrub new; cp release scrub; /testdata/runners/sudo.sh`)
				body(m, func() { m.Sh("mv /opt/bin/new /opt/bin/scrub") })
			})
		})
	}
}

func releaseNeeds(t *testing.T, release string) boxtest.Needs {
	needs := boxtest.Needs{Scrub: true, Root: true, Tools: []string{"sudo", "runuser"}, Env: []string{releasesVariable + "=" + release}}
	if box.Inside() {
		return needs
	}
	goroot, errRoot := exec.Command("go", "env", "GOROOT").Output()
	binary, errBinary := filepath.Abs("../bin/release-" + release + "/scrub")
	if err := errors.Join(errRoot, errBinary); err != nil {
		t.Fatal(err)
	}
	needs.Lend = map[string]string{"/opt/go": strings.TrimSpace(string(goroot))}
	needs.Programs = map[string]string{"release": binary}
	return needs
}

func jsonOf(m *boxtest.Machine, command string) (value any) {
	m.T.Helper()
	out := m.Sh(command + " --format json")
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		m.T.Fatalf("%v in\n%s", err, out)
	}
	return value
}

// lost describes what the release said and the new binary does not. It may say more.
func lost(where string, old, now any) (all []string) {
	switch old := old.(type) {
	case map[string]any:
		now, _ := now.(map[string]any)
		for key, value := range old {
			all = append(all, lost(where+"."+key, value, now[key])...)
		}
	case []any:
		now, _ := now.([]any)
		if len(now) != len(old) {
			return []string{fmt.Sprintf("%s had %d items, and has %d", where, len(old), len(now))}
		}
		for i := range old {
			all = append(all, lost(fmt.Sprint(where, ".", i), old[i], now[i])...)
		}
	default:
		if !reflect.DeepEqual(old, now) {
			all = append(all, fmt.Sprintf("%s was %v, and is %v", where, old, now))
		}
	}
	return all
}

func digestOf(scrub *boxtest.Machine) string {
	scrub.T.Helper()
	return strings.TrimSpace(scrub.Sh("scrub baseline show | grep -Eo '[0-9a-f]{64}'"))
}

func TestUpgradeKeepsAllThatTheReleaseStored(t *testing.T) {
	withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
		cache, stopRegistry := cacheGoStory(m)
		m.Task(cleanCheckout + "; ln a/f a/same; ln -s a link; mkdir ~/logs")
		m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir)
		m.Sh("mkdir /srv/trusted; : > /srv/trusted/go.sum")
		m.Sh("scrub init --preset github-actions --workspace /workspace --yes --user runner | grep ^ACTIONS_RUNNER_HOOK >>" + githubDir + "/.env")
		m.Sh("cat >> " + runnerPolicy + runnerInput(upgradePolicy) + "scrub baseline update --yes")
		digest, workspace, keys := digestOf(m), m.Files("/workspace"), m.Files("/home/runner/.ssh")
		m.Task("mkdir app; cd app; " + cache.online)
		m.Sh("cp -r /workspace/app/. /srv/trusted; scrub --verify")
		stopRegistry()
		runnerSays(m, githubJobs(m, "acme/one "+runnerLitter), "littered", "job ended 0")
		m.Sh(upgradeCarry + `sh -ec 'mkdir ~/notes; echo first > ~/notes/n; echo result > $SCRUB_OUTPUT/f; touch /workspace/brief; rm /workspace/brief'`)
		m.Sh(upgradeCarry + `sh -ec 'echo second >> ~/notes/n'`)
		m.Sh("scrub begin --holder 0 --team open --watch")
		m.Task(upgradeMess)
		m.Sh(lifeFunctions + "await 'grep -qs /tmp/left " + lifeRuns + "/*/journal.jsonl'")
		said := map[string]any{"scrub log": jsonOf(m, "scrub log"), "scrub log --summary": jsonOf(m, "scrub log --summary --all")}
		runs := strings.Fields(m.Sh("ls " + lifeRuns))
		for _, run := range runs {
			said["scrub log "+run] = jsonOf(m, "scrub log --all "+run)
		}
		if all := fmt.Sprint(said); len(runs) < 5 || !strings.Contains(all, "/workspace/brief") || !strings.Contains(all, "acme/one") {
			t.Fatalf("the release stored %s", all)
		}
		firstCarry, unended := runs[len(runs)-3], runs[len(runs)-1]
		hooks := m.Files("/etc/scrub")

		upgrade()
		for command, old := range said {
			for _, difference := range lost(command, old, jsonOf(m, command+" --all")) {
				t.Error(difference)
			}
		}
		m.Exit(1, "scrub baseline check; scrub audit --all --expect "+digest, "/workspace/left", "smuggled")
		m.Exit(0, "scrub --verify --full --expect "+digest, "Verdict: clean")
		m.Same("the workspace", workspace, m.Files("/workspace"))
		m.Same("a deleted folder", keys, m.Files("/home/runner/.ssh"))
		m.Task(`test "$(cat ~/logs/all)" = kept -a ! -e /tmp/left -a ! -e ~/go/pkg/mod/smuggled -a ! -e ~/notes`)
		m.Exit(0, "scrub log --all "+unended, "team open", "/workspace/left")
		m.Exit(0, "cat "+lifeRuns+"/"+firstCarry+"/outputs/f", "result")
		m.As("runner").Exit(0, "cd /workspace; cp -r /srv/trusted app; cd app\n"+cache.offline, "result: good")

		const listed = "bundle notes, version 2 (team web)"
		m.Exit(0, "scrub saved list", listed)
		m.Exit(0, upgradeCarry+"cat /home/runner/notes/n", "first\nsecond\n")
		m.Exit(0, "test ! -e /var/lib/scrub/runner/bundles; scrub saved list", listed)
		m.Sh(`scrub run --team web --carry notes@1=/home/runner/notes -- sh -c 'test "$(cat ~/notes/n)" = first'`)
		runnerSays(m, githubJobs(m, "acme/two "+runnerLitter, "acme/three "+runnerLook), "littered", "job ended 0", "saw nothing", "job ended 0")
		m.Same("the policy and the hooks", hooks, m.Files("/etc/scrub"))
		if now := digestOf(m); now != digest {
			t.Errorf("the digest was %s, and is %s", digest, now)
		}
	})
}

func TestUpgradeLeavesACleanMachineCleanAndWhole(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"root", "runner"} {
		t.Run(role, func(t *testing.T) {
			withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
				scrub := m
				if role == "runner" {
					scrub = m.As("runner")
				}
				m.Task(cleanCheckout + "; echo x > /tmp/mine; ipcmk -M 4096; setsid sleep 600 > /dev/null 2>&1 &")
				scrub.Sh(enrolRunner + "; scrub run -- touch /workspace/left; scrub audit")
				digest := digestOf(scrub)
				upgrade()
				clean := m.Snapshot()
				scrub.Exit(0, "scrub audit --expect "+digest, "Verdict: clean")
				m.Task("rm -r a; touch left")
				scrub.Exit(0, "scrub --verify --expect "+digest, "Verdict: clean")
				m.Same("the first scrub after the upgrade", clean, m.Snapshot())
			})
		})
	}
}
