package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestACacheInAWarmFolderIsCheckedBeforeItIsSaved(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ folder, user, run string }{
		"mounted":         {"~/go/pkg/mod", "root", "scrub run"},
		"copied":          {"~/go", "root", "setpriv --bounding-set -sys_admin --inh-caps -sys_admin scrub run"},
		"in a view":       {"~/go", "root", "scrub run --fresh"},
		"served":          {"~/go/pkg/mod", "root", "scrub serve --max-tasks 1 --fresh"},
		"rootless":        {"~/go/pkg/mod", "runner", "scrub run --fresh"},
		"rootless served": {"~/go/pkg/mod", "runner", "scrub serve --max-tasks 1 --fresh"},
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, cacheGoNeeds(), func(m *boxtest.Machine) {
				s, stopRegistry := cacheGoStory(m)
				m.Task(s.online)
				m.Sh("mkdir /srv/trusted; cp -r /workspace/. /srv/trusted; rm -r /workspace/* ~runner/go ~runner/.cache")
				scrub, policy := m, runnerPolicy
				if c.user != "root" {
					scrub, policy = m.As(c.user), lifeOwnState+"/policy.toml"
				}
				scrub.Sh(enrolRunner + "; cat >> " + policy + runnerInput(fmt.Sprintf(
					"[[warm]]\npath = %q\n[[cache]]\nkind = 'go'\npath = '~/go/pkg/mod'\nlockfile = '/srv/trusted/go.sum'\n", c.folder)) +
					"scrub baseline update --yes")
				job := func(flags, script string, says ...string) {
					t.Helper()
					m.Sh("cat > /srv/job" + runnerInput("export GOPROXY=off GOCACHE=/tmp/built; cd /workspace; cp -r /srv/trusted/. .\n"+script+"\n"))
					out := scrub.Exit(0, "timeout 120 "+c.run+" "+flags+" -- bash -e /srv/job; scrub log last --all --format json | grep -E 'saved|rule'")
					for _, text := range says {
						if !strings.Contains(out, text) {
							t.Fatalf("%q is not in\n%s", text, out)
						}
					}
					scrub.Sh("test ! -e ~runner/go; scrub audit")
				}
				job("--save-warm", "rm go.*; "+s.online+"\n"+s.addEvil+"; touch ~/go/pkg/mod/smuggled", `"saved": 1`)
				stopRegistry()
				job("--save-warm", s.offline+"; test ! -e ~/go/pkg/mod/smuggled; if "+s.evil+"; then exit 1; fi", "nothing in them has changed")

				job("", s.tamper, "cache-tampered")
				job("--save-warm", s.tamper+"; "+s.tampered, "cache-tampered", `"saved": 2`)
				job("", "if "+s.tampered+"; then exit 1; fi; "+s.offline)

				if name == "in a view" { // what a command has left running has ended by the check
					m.Exit(0, `scrub begin --fresh --save-warm
						scrub exec -- sh -c 'while :; do touch ~/go/pkg/mod/smuggled; sleep 0.01; done > /dev/null 2>&1 & until test -e ~/go/pkg/mod/smuggled; do sleep 0.01; done'; scrub end --all`, "smuggled")
					job("", "test ! -e ~/go/pkg/mod/smuggled; "+s.offline)
				}
				if name != "mounted" {
					return
				}
				// A copy that has been moved out of the check's sight is not saved.
				job("--save-warm", s.offline+"; "+s.tamper+"; mv ~/go ~/moved", "could not be checked")
				// Nor is one whose lockfile the admin has spoilt meanwhile, and that costs no version.
				m.Exit(0, `scrub begin --save-warm; cp /srv/trusted/go.sum /srv; echo spoilt > /srv/trusted/go.sum
					scrub exec -- touch /home/runner/go/pkg/mod/smuggled; scrub end; cp /srv/go.sum /srv/trusted`, "go.sum: line 1", "not saved")
				job("", "test ! -e ~/go/pkg/mod/smuggled; if "+s.tampered+"; then exit 1; fi; "+s.offline)
			})
		})
	}
}

func TestInitWarmGivesAHookedJobItsCaches(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"sudo", "runuser"}}, func(m *boxtest.Machine) {
		m.Sh("/testdata/runners/sudo.sh")
		m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir)
		m.Sh("scrub init --preset github-actions --warm --yes --user runner | grep ^ACTIONS_RUNNER_HOOK >>" + githubDir + "/.env")
		const tools = githubDir + "/_work/_tool"
		const job = "acme/one mountpoint -q " + tools + " && mountpoint -q ~/go/pkg/mod && mkdir " + tools + "/node && echo mounted"
		runnerSays(m, githubJobs(m, job, job), "mounted", "job ended 0", "mounted", "job ended 0")
		m.Sh("test -d " + tools + " -a ! -e " + tools + "/node -a ! -e ~runner/go")
	})
}
