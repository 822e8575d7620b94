package e2e_test

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

func syntheticPAT() string { return "ghp_" + (rand.Text() + strings.ToLower(rand.Text()))[:36] }

func addToPolicy(scrub *boxtest.Machine, text string) {
	scrub.T.Helper()
	scrub.Sh(stateOf + "cat >> \"$policy\" <<'END'\n" + text + "\nEND")
}

func TestWhatMayBeSomeonesDataIsOnlyGuarded(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"setfacl"}}, func(m *boxtest.Machine) {
		m.Sh(`install -d -o runner /opt/data /opt/empty /opt/hostedtoolcache /opt/ci /opt/ci/work; mkdir /opt/acl /opt/closed
			setfacl -m u:runner:rwx /opt/acl; install -d -o runner /opt/closed/in; chmod 700 /opt/closed; install -m666 /dev/null /var/log/app.log`)
		m.Task("echo thesis > /opt/data/f; echo node > /opt/hostedtoolcache/node; echo x > /opt/ci/work/f")
		m.Sh(enrolRunner + " --workspace /opt/ci/work")
		m.Exit(0, "scrub baseline show --format json", `"guard":["/opt/acl","/opt/data","/var/log/app.log"]`,
			`"restore":["/home/runner","/opt/ci","/opt/ci/work","/opt/empty","/opt/hostedtoolcache",`)

		m.Task("echo x > /opt/data/new; echo x > /opt/ci/CLAUDE.md; mkdir stash; mv /opt/data/f stash/; touch stash/own")
		report := reportOf(m, 1, "scrub --verify")
		if f := findingNamed(m, report, "/opt/data/new"); f.Outcome != audit.Failed {
			t.Errorf("%+v", f)
		}
		if f := findingNamed(m, report, "/opt/ci/CLAUDE.md"); f.Outcome != audit.Removed || f.Kind != rules.AgentMemory {
			t.Errorf("%+v", f)
		}
		m.Sh("test -e /opt/data/new -a ! -e /workspace/stash/own; grep thesis /workspace/stash/f")
	})
}

func TestGuardedDataThatWasMovedIntoACacheIsNotRemoved(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /opt/data; touch /opt/go.sum")
		m.Task("echo thesis > /opt/data/f; mkdir -p ~/go/pkg/mod")
		m.Sh(enrolRunner)
		addToPolicy(m, "[[cache]]\nkind = \"go\"\npath = \"~/go/pkg/mod\"\nlockfile = \"/opt/go.sum\"")
		m.Sh("scrub baseline update --yes")
		m.Task("mv /opt/data/f ~/go/pkg/mod")
		m.Exit(1, "scrub --verify", "/opt/data/f")
		m.Task("mv ~/go/pkg/mod/f /opt/data; touch ~/go/pkg/mod/smuggled")
		m.Sh("scrub --verify; test ! -e /home/runner/go/pkg/mod/smuggled")
	})
}

func TestAPolicyOfOnesOwnCoversOnlyWhatItNames(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(`mkdir /etc/scrub /opt/data; touch /opt/data/thesis /opt/go.sum; printf 'user = "runner"\nrestore = ["~", "/workspace"]\n' > /etc/scrub/runner.toml`)
		m.Sh("scrub init --user runner --yes")
		m.Exit(2, "scrub --verify", `add "/tmp" to shared = [...] in /etc/scrub/runner.toml`)
		m.Exit(2, "scrub --verify --full", "/tmp")
		addToPolicy(m, "[[cache]]\nkind = \"npm\"\npath = \"/opt/data\"\nlockfile = \"/opt/go.sum\"")
		m.Exit(2, "scrub --verify", "the npm cache /opt/data is not recorded")
		m.Sh("test -e /opt/data/thesis")
	})
}

func TestATaskMayAuditWhileItRuns(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task(enrolRunner + "; scrub run -- scrub audit")
	})
}

func TestKeptPathsStayAndAreScanned(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		addToPolicy(scrub, "[[keep]]\npath = \"~/agent/{logs,x/y}/**\"\nwhy = \"its own logs\"\n[[keep]]\npath = \"/workspace/**/*.lock\"\nwhy = \"locks\"")
		m.Task("mkdir -p ~/agent/logs/old ~/agent/memory d/e/f g; touch ~/agent/{logs/old/a,memory/b,c} d/e/{a.lock,b} d/e/f/c g/h")
		scrub.Sh("scrub --verify; scrub audit")
		if got, want := m.Task("find ~/agent . | sort | xargs"), ". ./d ./d/e ./d/e/a.lock /home/runner/agent /home/runner/agent/logs /home/runner/agent/logs/old /home/runner/agent/logs/old/a\n"; got != want {
			m.T.Errorf("left: %s", got)
		}
		scrub.Exit(0, "scrub survivors", "/home/runner/agent/logs: its own logs")

		token := syntheticPAT()
		m.Task("echo token=" + token + " > ~/agent/logs/run.log")
		if out := scrub.Exit(1, "scrub --verify", "run.log:1"); strings.Contains(out, token) {
			m.T.Error("the report holds the secret")
		}
		report := reportOf(scrub, 1, "scrub --verify")
		addToPolicy(scrub, "[[scan.accept]]\nfingerprint = \""+report.Findings[0].Fingerprint+"\"\nwhy = \"a fixture\"")
		scrub.Sh("scrub --verify")
	})
}

func TestExposedSecretsAreReportedAndNeverShown(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		token := syntheticPAT()
		for _, format := range []string{"text", "json", "sarif", "junit", "markdown"} {
			m.Task("echo 'curl -u x:" + token + " h' > ~/.bash_history; touch " + token + "; setsid bash -c 'sleep 60; :' " + token + " > /dev/null 2>&1 & sleep .1")
			out := scrub.Exit(1, "LEAKED="+token+" scrub audit --all --format "+format, "LEAKED") + scrub.Exit(0, "scrub --verify --all --format "+format, "rotate it")
			if strings.Contains(out, token) {
				m.T.Errorf("the %s report holds the secret:\n%s", format, out)
			}
		}
	})
}

func TestALeakedVariableFailsTheProofUntilItIsDropped(t *testing.T) {
	inBothRoles(t, func(_, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		scrub.Exit(1, "export BILLING_TOKEN=x; scrub --verify", "BILLING_TOKEN", "scrub env")
		scrub.Sh(`export BILLING_TOKEN=x PATH=/tmp/evil:$PATH; eval "$(scrub env)"; scrub --verify`)
	})
}

func TestObservingTouchesNothing(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner + "\n" + stateOf + `sed -i 's/^mode.*/mode = "observe"/' "$policy"`)
		scrub.Sh("scrub --verify")
		m.Task("touch left; detach sleep 600")
		before := m.Snapshot()
		scrub.Exit(1, "scrub --verify", "/workspace/left", "sleep")
		m.Same("observing", before, m.Snapshot())
	})
}

func TestUpdateShowsWhatItWouldRecord(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("echo retired-content > old")
		scrub.Sh(enrolRunner)
		digest := reportOf(scrub, 0, "scrub audit").Digest
		m.Task("echo tool > new; rm old")
		scrub.Exit(2, "echo n | scrub baseline update", "/workspace/new", "not confirmed")
		scrub.Exit(1, "scrub audit --expect "+digest)
		scrub.Sh("echo y | scrub baseline update; scrub audit")
		scrub.Exit(2, "scrub audit --expect "+digest)

		m.Task("touch residue")
		scrub.Exit(2, "scrub baseline update -- sh -c 'touch /workspace/half; exit 3'", "nothing was recorded")
		scrub.Sh("scrub baseline update -- touch /workspace/warmed\n" + stateOf + `! grep -r retired-content "$state"`)
		m.Task("rm new warmed")
		scrub.Sh("scrub --verify")
		if got := m.Task("ls | xargs; cat new"); got != "new warmed\ntool\n" {
			m.T.Errorf("the workspace holds %q", got)
		}
	})
}

func TestEnrollingADirtyMachineShowsWhatItWouldPreserve(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		token := syntheticPAT()
		m.Task("echo ls > ~/.bash_history; mkdir ~/.aws; echo x > ~/.aws/credentials; echo " + token + " > notes.txt; touch fine")
		scrub.Exit(1, "scrub audit --user runner", ".bash_history", "there is no baseline")
		scrub.Exit(2, enrolRunner, "/.aws/credentials", "nobody has named")
		out := scrub.Exit(0, enrolRunner+" --exclude '~/.bash_history' --share '~/.aws'", "/.aws", "notes.txt")
		removed, preserved, _ := strings.Cut(out, "The baseline would give")
		if strings.Contains(out, token) || strings.Contains(preserved, "history  ") || !strings.Contains(removed, "REMOVE these:\n  history") {
			m.T.Errorf("init showed\n%s", out)
		}
		scrub.Exit(1, "scrub survivors", "residue too", ".aws: in the baseline", "notes.txt: in the baseline")
		scrub.Sh("scrub --verify; test ! -e /home/runner/.bash_history")
	})
}

func TestEachLoginIsNamedAtThePrompt(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		const init = "scrub init --user runner --workspace /workspace"
		m.Task("echo x > ~/.netrc; echo x > ~/.pgpass")
		term := startTerminal(m, init)
		term.await("caches warm")
		term.press("\n", "have /home/runner/.netrc?")
		term.press("y\n", "have /home/runner/.pgpass?")
		term.press("\n", "nobody has named")
		term.exits(2)

		term = startTerminal(m, init)
		term.await("start cold", "caches warm")
		term.press("y\n", "~/.cache/ccache", "have /home/runner/.netrc?")
		term.press("y\n", "have /home/runner/.pgpass?")
		term.press("x\n", "Enrol this machine?")
		term.press("y\n")
		term.exits(0)
		m.Sh("scrub --verify; grep -qx 'path = \"~/.cargo/git\"' /etc/scrub/runner.toml")
		m.Task("test -e ~/.netrc -a ! -e ~/.pgpass; echo obey > ~/AGENTS.md")

		startTerminal(m, "scrub baseline update --yes").exits(2)
		term = startTerminal(m, "scrub baseline update")
		term.await("have /home/runner/AGENTS.md?")
		term.press("y\n", "Make this the baseline")
		term.press("y\n")
		term.exits(0)
		m.Sh("scrub --verify; test -e /home/runner/AGENTS.md")
	})
}

func TestUninstallUndoesInit(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("mkdir -p ~/.local")
		before := m.Snapshot()
		scrub.Sh(enrolRunner + "; scrub --verify")
		scrub.Exit(2, "scrub uninstall", "not confirmed")
		scrub.Sh("scrub uninstall --yes; test ! -e /etc/scrub -a ! -e /var/lib/scrub -a ! -e ~/.local/state")
		m.Same("uninstall", before, m.Snapshot())
	})
}

func TestSurvivorsLooksAfresh(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; scrub survivors; install -d -m777 /opt/later; touch /tmp/theirs")
		m.Exit(2, "scrub --verify", "/opt/later", "unproven")
		m.Exit(2, "scrub survivors", "/opt/later", "/tmp/theirs")
		m.Exit(2, "scrub --verify --full", "/opt/later", "unproven")
		addToPolicy(m, "[[keep]]\ngap = \"/opt/later\"\nwhy = \"a drop box\"")
		report := reportOf(m, 0, "scrub --verify --full")
		if !slices.ContainsFunc(report.Gaps, func(g audit.Gap) bool { return g.Name == "/opt/later" && g.Acknowledged }) {
			t.Errorf("gaps: %+v", report.Gaps)
		}
	})
}

func TestScrubsOwnFolderIsNoHidingPlace(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task(enrolRunner + "; cd ~/.local/state/scrub; mkdir -p notes boot; echo x | tee notes/a baseline/b boot/c")
		scrub := m.As("runner")
		scrub.Exit(1, "scrub audit", "scrub/notes", "baseline/b", "boot/c", "hostile task")
		scrub.Sh("scrub --verify; cd ~/.local/state/scrub; test ! -e notes -a ! -e baseline/b -a ! -e boot/c")
		scrub.Sh("chmod 777 ~/.local/state; scrub --verify; test $(stat -c %a ~/.local/state) = 755")
		scrub.Exit(2, "echo x | tee -a ~/.local/state/scrub/baseline/*.pack; scrub --verify", "damaged")
	})
}

func TestAReportMayBeRedirectedIntoARoot(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task(enrolRunner + "; scrub --verify > report; grep 'Verdict: clean' report")
		m.Task("scrub --verify >> report; test ! -e report")
	})
}

func TestGuardedDataThatWasMovedToAnotherFilesystemIsNotRemoved(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /opt/data")
		m.Task("echo thesis > /opt/data/f; mkdir /opt/data/d; echo notes > /opt/data/d/g; echo old > /dev/shm/recorded")
		m.Sh(enrolRunner)
		m.Task("mv /opt/data/d /dev/shm; mv /opt/data/f /dev/shm/recorded; echo notes > /dev/shm/d/own")
		m.Exit(1, "scrub --verify", "/opt/data/f")
		m.Sh("grep thesis /dev/shm/recorded; grep notes /dev/shm/d/g; test ! -e /dev/shm/d/own")
		m.Sh("rm /var/lib/scrub/runner/baseline.stamps") // they hold the inodes
		m.Exit(1, "scrub --verify", "/opt/data/f")
		m.Sh("grep thesis /dev/shm/recorded; grep notes /dev/shm/d/g")
	})
}

func TestATempNameThatAnotherUserHasTakenIsLeftAlone(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Task("mkdir /tmp/cache; echo mine | tee /tmp/cache/{a,b} /tmp/log")
		m.Sh(enrolRunner)
		m.Task("rm -r /tmp/cache /tmp/log")
		m.As("other").Sh("mkdir -m777 /tmp/cache; echo theirs | tee /tmp/cache/{a,c} /tmp/log")
		theirs := m.Files("/tmp")
		m.Task("touch /tmp/cache/left")
		m.Sh("scrub --verify")
		m.Same("the other user's files", theirs, m.Files("/tmp"))
		m.Exit(0, "scrub survivors", "/tmp/log: another user's")
	})
}

func TestAKeptPathOutsideTheRootsIsListedAndScanned(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; install -d -o runner /opt/agent/one/logs")
		addToPolicy(m, "[[keep]]\npath = \"/opt/agent/*/logs/**\"\nwhy = \"its own logs\"")
		m.Sh("scrub --verify --full")
		m.Task("echo token=" + syntheticPAT() + " > /opt/agent/one/logs/run.log")
		m.Exit(1, "scrub --verify --full", "run.log:1")
		m.Exit(0, "scrub survivors", "/opt/agent/one/logs: its own logs")
	})
}

func TestACredentialNamedAfterItsTokenIsScrubbedInOneGo(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("mkdir -m700 ~/.ssh")
		scrub.Sh(enrolRunner)
		m.Task("echo " + syntheticPAT() + " > ~/.ssh/id_" + syntheticPAT() + "; touch ~/.ssh/id_rsa." + syntheticPAT())
		scrub.Exit(0, "scrub --verify --all", "rotate it")
	})
}

func TestAPolicyThatNamesNoWorkspaceStillHasOneTested(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner + "\n" + stateOf + `grep '^workspaces.*\]' "$policy"; sed -i '/^workspaces/d' "$policy"`)
		for _, check := range reportOf(scrub, 0, "scrub --verify").Checks {
			tested := func(r audit.Row) bool { return r.Name == "workspace" && r.Result == audit.CheckPassed }
			if check.Name == audit.BackToBackCheck && !slices.ContainsFunc(check.Rows, tested) {
				m.T.Errorf("%+v", check.Rows)
			}
		}
	})
}

func TestInitListsNeitherScrubNorAPlainCheckout(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task(`cp "$(command -v scrub)" ~/own-copy; git init -q plain; git init -q leaky; git -C leaky remote add o https://x:` + syntheticPAT() + "@h.example.invalid/r")
		for _, command := range []string{"init --workspace /workspace --yes --share /workspace/leaky", "survivors"} {
			out := m.As("runner").Exit(0, "~/own-copy "+command, "leaky/.git/config")
			if strings.Contains(out, "plain/.git") || strings.Contains(out, "own-copy") {
				t.Error(out)
			}
		}
	})
}

func TestUninstallWaitsForALiveTask(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; setsid bash -c 'scrub begin && sleep 600; :' > /dev/null 2>&1 &
			until pgrep -xf 'sleep 600'; do kill -0 $!; sleep .05; done`)
		refused(m, m, "scrub uninstall --yes", "a task is running")
	})
}

func TestANewFolderAboveAKeptPathCarriesNothingElse(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"setfattr", "setfacl"}}, func(m *boxtest.Machine) {
		m.Task("mkdir team; setfacl -d -m u:other:rwx team")
		m.Sh(enrolRunner)
		addToPolicy(m, "[[keep]]\npath = \"/workspace/**/logs\"\nwhy = \"logs\"")
		m.Task(`mkdir a; setfacl -m u:other:rwx -m d:u:other:rwx a; mkdir -p {a,team}/b/c/d/logs
			setfattr -n user.note -v x a a/b a/b/c a/b/c/d team/b`)
		if f := findingNamed(m, reportOf(m, 1, "scrub audit"), "/workspace/a/b"); f.Detail != "attributes" {
			m.T.Errorf("got %+v", f)
		}
		m.Sh("scrub --verify; scrub audit")
		if left := m.Task("test -d a/b/c/d/logs; getfattr -d -m '^(user|system)' a a/b a/b/c a/b/c/d; getfattr -d team/b"); left != "" {
			m.T.Errorf("left: %s", left)
		}
		m.Task("chmod 0 a/b")
		m.Sh("scrub --verify")
		m.Task("ls a/b/c")
		m.Exit(0, "getfacl -p /workspace/team/b", "\nuser:other:rwx", "default:user:other:rwx")
	})
}

func TestAWritablePlaceIsFoundBehindALongACL(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true, Tools: []string{"setfacl"}}, func(m *boxtest.Machine) {
		m.Sh("mkdir /opt/data; touch /opt/data/f; setfacl -m u:runner:rwx$(printf ',u:%d:r' {3001..3200}) /opt/data")
		m.Sh(enrolRunner)
		m.Task("touch /opt/data/left")
		m.Exit(1, "scrub audit", "/opt/data/left")
	})
}

func TestUpdateScansWhatItWouldRecord(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		token := syntheticPAT()
		m.Task("mkdir out; echo " + token + " > out/notes")
		out := scrub.Exit(0, "scrub baseline update --yes", "/workspace/out/notes (a secret on line 1")
		out += scrub.Exit(0, "scrub baseline update --yes; scrub survivors", "/workspace/out/notes: in the baseline, and held a secret")
		runnerOmits(m, out, token)
	})
}

func TestInitRecordsNoDaemonThatItsOwnLoginStarted(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("echo 'setsid sleep 300 > /dev/null 2>&1 & sleep .1' >> ~/.profile")
		before := m.Snapshot()
		scrub.Sh(enrolRunner + "; scrub baseline update --yes")
		m.Same("init and update", before, m.Snapshot(), `/\.local$`)
	})
}
