package e2e_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	lifeRuns      = "/var/lib/scrub/runner/runs"
	lifeOwnState  = "/home/runner/.local/state/scrub"
	lifeNewToken  = `ghp_$(head -c 300 /dev/urandom | tr -dc A-Za-z0-9 | cut -c-36)`
	lifeFunctions = `await() { for _ in {1..1200}; do eval "$1" && return; sleep .05; done; echo "never: $1"; return 1; }
gone() { ! grep -qs '^State:.[^Z]' /proc/$1/status; }
`
)

var lifeRoot = boxtest.Needs{Scrub: true, Root: true}

// lifeEnrol enrols runner, and adds text to its policy.
func lifeEnrol(m *boxtest.Machine, policy string) {
	m.T.Helper()
	m.Sh(`scrub init --user runner --workspace /workspace --yes
file=/etc/scrub/runner.toml; test $UID = 0 || file=` + lifeOwnState + `/policy.toml
cat >> $file <<'END'
` + policy + `
END
scrub baseline update --yes`)
}

func lifeLacks(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(output, text) {
			t.Fatalf("%q is in\n%s", text, output)
		}
	}
}

func TestBeginScrubsAfterATaskThatNeverEndedAndGivesOnlyCounts(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "[task]\non_end = ['sh', '-c', 'echo $SCRUB_TEAM $(ls /workspace) >> /var/log/ended']")
		m.Sh("scrub begin --team red; true")
		m.Task("touch merger-plans")
		lifeLacks(t, m.Exit(0, "scrub begin --team blue --all; true", "had not ended"), "merger-plans", "red\n")
		m.Sh("test ! -e /workspace/merger-plans; scrub --verify; scrub --verify")
		m.Exit(0, "scrub log 1", "merger-plans", "team red", "gitleaks v8")
		if got := m.Sh("cat /var/log/ended"); got != "red merger-plans\nblue\n" {
			t.Errorf("on_end wrote %q", got)
		}
		m.Task("touch between-tasks")
		lifeLacks(t, m.Sh("scrub begin --format json; test ! -e /workspace/between-tasks"), "between-tasks")
	})
}

func TestALiveTaskIsNotWreckedFromOutside(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		m.Sh(lifeFunctions + `mkfifo /root/go
bash -ec 'timeout 60 scrub begin; touch /workspace/busy; read < /root/go; scrub --verify; touch /root/done' > /root/out 2>&1 &
await 'test -e /workspace/busy'`)
		m.Exit(2, "scrub --verify", "a task is running")
		m.Exit(2, "scrub begin", "a task is running")
		m.Exit(125, "scrub run -- true", "a task is running")
		m.Exit(1, "scrub audit", "busy")
		m.Exit(0, "scrub", "Open: run ", "held by process")
		m.Sh(lifeFunctions + "test -e /workspace/busy; echo > /root/go; await 'test -e /root/done'; test ! -e /workspace/busy")
		// Without a holder, anyone may verify while the caller lives.
		m.Sh(lifeFunctions + `bash -ec 'scrub begin --holder 0; touch /workspace/busy; read < /root/go' > /root/out 2>&1 &
await 'test -e /workspace/busy'; scrub --verify; echo > /root/go`)
	})
}

func TestATaskForAnotherTeamRetiresTheMachine(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "[reuse]\nsame = ['team']\nmax_tasks = 2\non_retire = ['sh', '-c', 'echo $SCRUB_REASON >> /var/log/retired']")
		m.Sh("scrub run --team payments --repository a -- true")
		lifeLacks(t, m.Exit(3, "scrub begin --team blue", "another team"), "payments")
		m.Exit(3, "scrub begin --team payments")
		m.Exit(125, "scrub run --team payments -- touch /run/lock/ran")
		m.Task("test ! -e /run/lock/ran; touch left")
		m.Exit(3, "scrub --verify", "reinstate")
		m.Exit(3, "scrub audit")
		m.Exit(0, "test ! -e /workspace/left; test $(wc -l < /var/log/retired) = 1; scrub", "retired, because")
		m.Sh("scrub reinstate; scrub run --team blue --repository b -- true; scrub run --team blue --repository c -- true")
		m.Exit(3, "scrub begin --team blue", "max_tasks")
	})
}

func TestAgeAndStuckResidueRetireTheMachine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ policy, script, why string }{
		"lifetime": {"max_lifetime = '1h'", `scrub begin; sed -i 's/"since":"20../"since":"2001/' /var/lib/scrub/runner/task.json`, "max_lifetime"},
		"baseline": {"max_baseline_age = '1s'", "sleep 1", "rebuild the image"},
		"guarded":  {"max_tasks = 9", "touch /opt/data/new", "cannot remove"},
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
				m.Sh("install -d -o runner /opt/data; touch /opt/data/theirs")
				lifeEnrol(m, "[reuse]\n"+c.policy)
				m.Sh(c.script)
				m.Exit(3, "scrub begin", c.why)
			})
		})
	}
}

func TestStatusMentionsAgeAndReinstateMendsADamagedRecord(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		lifeLacks(t, m.Sh("scrub run -- true; scrub"), "max_lifetime")
		m.Exit(0, `sed -i 's/"since":"20../"since":"2001/' /var/lib/scrub/runner/task.json; scrub`, "no max_lifetime")
		m.Exit(2, "echo '{' > /var/lib/scrub/runner/task.json; touch /workspace/left; scrub begin", "damaged", "scrub reinstate")
		m.Sh("test -e /workspace/left; scrub reinstate; scrub begin; test ! -e /workspace/left")
	})
}

func TestLogsAreShippedBeforeTheWipeAndNeverLost(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, `[[ship]]
paths = ["~/logs/**"]
to = "/var/log/shipped"
[[ship]]
paths = ["/workspace/*.log"]
command = ["sh", "-c", "cat > /var/log/piped/$SCRUB_ARCHIVE"]`)
		m.Sh("echo private > /root/private")
		m.Task("mkdir ~/logs; echo one > ~/logs/a; ln -s /root/private ~/logs/link; echo two > b.log")
		m.Exit(0, "scrub --verify", "shipping failed")
		if got := m.Sh("test ! -e /workspace/b.log; tar xzOf /var/log/shipped/*; tar xzOf /var/lib/scrub/runner/unshipped/*"); got != "one\ntwo\n" {
			t.Errorf("the archives hold %q", got)
		}
		m.Exit(0, "scrub audit", "could not be shipped")
		m.Sh(`mkdir /var/log/piped; scrub run --dir /workspace -- sh -c 'echo three > c.log'; scrub --verify
test $(ls /var/log/piped | wc -l) = 2; test $(ls /var/log/shipped | wc -l) = 1; rmdir /var/lib/scrub/runner/unshipped`)
		// With nowhere to keep them, the logs stay where they are.
		m.Task("echo four > d.log")
		m.Exit(2, "touch /var/lib/scrub/runner/unshipped; scrub --verify", "they were not wiped")
		m.Sh("test -e /workspace/d.log")
	})
}

func TestRootRunsNoCommandThatTheTaskCouldReplace(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		m.Task(`printf '#!/bin/sh\ntouch /var/log/ran\n' > ~/end; chmod +x ~/end`)
		lifeEnrol(m, "[task]\non_end = ['/home/runner/end']")
		m.Exit(125, "scrub run -- true", "could have replaced it")
		m.Sh("test ! -e /var/log/ran")
	})
}

func TestAnObservedTrialIsSummedUp(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "[reuse]\nmax_tasks = 1")
		m.Sh(`sed -i 's/^\(mode *= \)"enforce"/\1"observe"/' /etc/scrub/runner.toml; scrub baseline update --yes`)
		m.Exit(7, "scrub run -- sh -c 'echo x > ~/.netrc; sleep 300 > /dev/null 2>&1 & echo $! > /tmp/pid; exit 7'")
		m.Exit(0, "scrub run -- touch /workspace/second", "would be retired")
		m.Exit(0, "kill $(cat /tmp/pid); test -e /home/runner/.netrc; scrub log --summary",
			"Runs: 2 (dirty 2)", "credential: 1 found, in 1 of 2 runs", "1x        2 B  /home/runner/.netrc", "/workspace/second")
	})
}

func TestTheTaskUsersOwnRecordsAreSealedFromTasks(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m = m.As("runner")
		lifeEnrol(m, "")
		const task = `scrub run -- sh -c 'touch /workspace/merger; echo merger > $SCRUB_OUTPUT/merger; touch ` + lifeOwnState + `/runs/$SCRUB_RUN/merger'`
		const nothingKept = "\ntest -z \"$(grep -rl merger " + lifeOwnState + "; find " + lifeOwnState + " -name '*merger*')\""
		m.Exit(0, task+nothingKept, "outputs: sealed")
		m.Exit(0, "scrub log --summary", "workspace: 1 found", "/workspace/merger")
		lifeLacks(t, m.Sh("scrub run -- sh -c 'scrub log --summary || :'"), "merger")
		m.Exit(1, "cd "+lifeOwnState+"; mkdir bundles; touch runs/merger runs/000001/report.json bundles/merger; scrub audit --all",
			"runs/merger", "report.json", "bundles/merger")
		m.Sh("scrub --verify" + nothingKept)
		// The watcher is the task user's process, and yet no residue.
		m.Sh("scrub begin --watch; scrub audit; touch /workspace/merger; scrub --verify --format json | grep '\"at\"'" + nothingKept)
	})
}

func TestTheTaskUsersOwnRecordsAreShippedIfThePolicySaysWhere(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		user := m.As("runner")
		lifeEnrol(user, "[[ship]]\npaths = ['~/logs']\nto = '/var/log/box'\n[[keep]]\ngap = '/var/log/box'\nwhy = 'a drop box'")
		m.Sh("install -d -m 1733 /var/log/box")
		user.Sh("scrub run -- sh -c 'echo result > $SCRUB_OUTPUT/r'")
		m.Exit(0, "tar tzf /var/log/box/*; test -z \"$(find "+lifeOwnState+" -name r)\"", "outputs/r", "journal.jsonl", "report.json")
	})
}

func TestWatchExplainsFindingsAndEndsWithTheScrub(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		m.Exit(0, lifeFunctions+`scrub watch > /root/first 2>&1 & first=$!
await 'grep -qs writing /root/first'
scrub watch --format json > /root/second 2>&1 & second=$!
await 'grep -qs following /root/second'
cd /workspace; touch stays brief; await 'grep -q brief /root/second'; rm brief
scrub --verify --format json; wait $first; wait $second; grep stays /root/first`, `"at"`)
		m.Exit(0, "scrub log last | grep -A1 'Came and went'", "/workspace/brief")
	})
}

func TestUnpackingTwentyThousandFilesIsJournalledInFull(t *testing.T) {
	t.Parallel()
	for backend, needs := range map[string]boxtest.Needs{"fsnotify": lifeRoot, "fanotify": {Scrub: true, RealRoot: true}} {
		t.Run(backend, func(t *testing.T) {
			boxtest.Run(t, needs, func(m *boxtest.Machine) {
				m.Sh("mkdir -p /dev/shm/t/{1..200}; cd /dev/shm; for d in t/*; do touch $d/f{1..100}; done; tar cf /opt/t.tar t; rm -r t")
				// A fanotify mark covers a whole filesystem, so every root is on one of the box's own.
				m.Sh(`for d in /home/runner /workspace /run/user/61000; do mount -t tmpfs -o size=64m,uid=61000,mode=755 none $d; done
for d in /tmp /var/tmp /run/lock; do mount -t tmpfs -o size=64m,mode=1777 none $d; done`)
				lifeEnrol(m, "")
				unpack := "tar xf /opt/t.tar -C /workspace"
				// On a busy machine tar outruns the watch, and what overflows fanotify's queue cannot be listed.
				if testing.Short() && backend == "fanotify" {
					unpack = "for n in 0 50 100 150; do journalled ${n}00; " + unpack + " $(seq -f t/%g $((n + 1)) $((n + 50))); done"
				}
				m.Sh(lifeFunctions + "scrub watch --backend " + backend + ` > /dev/null 2> /root/out & await 'grep -qs writing /root/out'
journalled() { await 'test $(grep -ho "/workspace/t/[0-9]*/f[0-9]*" ` + lifeRuns + `/*/journal.jsonl | sort -u | wc -l) -ge '$1; }
` + unpack + `
# The rest is for it to take in as it stops, for which a busy machine must leave it time.
journalled 12000; kill $!; wait $!`)
				if got := m.Sh(`grep -o '/workspace/t/[0-9]*/f[0-9]*"' ` + lifeRuns + "/*/journal.jsonl | sort -u | wc -l"); got != "20000\n" {
					t.Errorf("the journal names %s files", got)
				}
			})
		})
	}
}

func TestATokenThatIsUsedAsANameIsNeitherStoredNorShown(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		token := syntheticPAT()
		m.Sh("echo " + token + " > /opt/name")
		out := m.Sh(`cd /workspace; scrub run -- sh -c 't=$(cat /opt/name); mkdir $t; touch $t/f brief.$t; sleep .3; mv brief.$t gone.$t; sleep .3; rm gone.$t'
			scrub log last; scrub log last --format json; scrub log --summary; find ` + lifeRuns + ` -type f -exec cat {} +`)
		lifeLacks(t, out, token)
		m.Exit(0, "scrub log last | grep -A1 'Came and went'", "/workspace/brief.[redacted]")
		m.Exit(0, "scrub log last --format json | tr -d ' \\n' | grep -o '{[^{]*\"name\":\"/workspace/.redacted.\"[^}]*}'", `"at"`)

		m.Task("mkdir -p " + token + "/$(printf 'd/%.0s' {1..1030})")
		lifeLacks(t, m.Exit(2, "scrub baseline update --yes", "cannot record /workspace/[redacted]"), token)
	})
}

func TestStatusMentionsAnEditedPolicy(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		lifeLacks(t, m.Sh("echo '# a comment' >> /etc/scrub/runner.toml; scrub"), "has been edited")
		addToPolicy(m, "[[keep]]\npath = \"~/logs\"\nwhy = \"logs\"")
		m.Exit(0, "scrub", "has been edited")
		m.Exit(0, `sed -i 's|^restore *= \[|&"/opt/more",|' /etc/scrub/runner.toml; scrub`, "no scrub will run", "scrub baseline update")
	})
}

func TestAShipFolderInARootKeepsOnlyTheArchives(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "[[ship]]\npaths = ['~/logs/**']\nto = '/workspace/out'\n[[ship]]\npaths = ['~/linked/*.log']\nto = '/var/log/out'")
		m.Task("mkdir out ~/logs; touch out/AGENTS.md out.sh ~/logs/a; ln -s /tmp ~/linked")
		out := m.Exit(0, "scrub --verify", "the next task can get at the archives in /workspace/out", "/home/runner/linked: it is a link")
		lifeLacks(t, out, "archives in /var/log")
		m.Sh("scrub --verify; cd /workspace; test $(find . -type f | wc -l) = 1; tar tzf out/*")
	})
}

func TestALabelHoldsNoToken(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "[reuse]\nsame = ['repository', 'team']")
		team, first, second := syntheticPAT(), rand.Text(), rand.Text()
		run := func(password, team string) string {
			return "scrub run --repository https://ci:" + password + "@git.example/a/b --team " + team + " -- true"
		}
		out := m.Exit(0, run(first, team)+"; "+run(second, team)+"; scrub log", "https://git.example/a/b")
		out += m.Exit(125, run(first, syntheticPAT()), "retired")
		lifeLacks(t, out+m.Sh("cat /var/lib/scrub/runner/task.json "+lifeRuns+"/*/*.json"), "ghp_", first, second)
	})
}
