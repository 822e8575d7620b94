package e2e_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestBadInputIsRefusedWithNothingRemoved(t *testing.T) {
	t.Parallel()
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("touch early")
		refused(m, scrub, "scrub --verify --user runner", "no baseline", "scrub init")
		refused(m, scrub, "scrub --verify --user nobody-at-all", "no user")
		refused(m, scrub, "scrub init --user runner --workspace /nowhere --yes", "not a folder")
		refused(m, scrub, "scrub init --user runner --workspace /workspace --exclude relative --yes", "cannot exclude")
		refused(m, scrub, "cd /workspace; scrub init --user runner --workspace '' --yes", "workspace is empty")
		scrub.Exit(2, "scrub init --user runner --workspace /workspace", "not confirmed")
		refused(m, scrub, "scrub --verify --user runner", "no baseline")

		scrub.Sh("echo y | scrub init --user runner --workspace /workspace")
		m.Task("touch left; detach sleep 3600")
		refused(m, scrub, enrolRunner, "baseline already", "--if-missing")
		scrub.Exit(0, enrolRunner+" --if-missing", "nothing was changed")
		refused(m, scrub, "scrub --verify --format yaml", "text, json")
		refused(m, scrub, "scrub --verify --output /nowhere/r.json", "/nowhere")
		refused(m, scrub, "scrub --verify --expect 1234", "not the expected")
		refused(m, scrub, "scrub --verify --expect ''", "empty")
		refused(m, scrub, "scrub --full", "--verify")
		refused(m, scrub, stateOf+`flock "$state" scrub --verify`, "another scrub")

		spoilt := func(file, spoil string) string {
			return stateOf + "f=" + file + `; cp "$f" "$state/x"; trap 'mv "$state/x" "$f"' EXIT; ` + spoil + "; scrub --verify"
		}
		refused(m, scrub, spoilt("$state/baseline/manifest", `truncate -s -5 "$f"`), "damaged")
		refused(m, scrub, spoilt("$state/baseline/manifest", `: > "$f"`), "damaged")
		refused(m, scrub, spoilt("$state/baseline/manifest", `: > "$f"; `+enrolRunner+" --if-missing; exit"), "damaged")
		refused(m, scrub, spoilt("$policy", `printf '[confine]\nprograms = []\n' >> "$f"`), "empty list")
		refused(m, scrub, spoilt("$policy", `sed -i 's/^restore/restor/' "$f"`), "restor", "restore")
		refused(m, scrub, spoilt("$policy", `sed -i 's|^restore = \[|&"/etc", |' "$f"`), "/etc")
		refused(m, scrub, spoilt("$policy", `sed -i 's|^restore = \[|&"/opt/new", |' "$f"`), "/opt/new is new", "baseline update")
		refused(m, scrub, spoilt("$policy", `rm "$f"`), "missing")
		scrub.Sh("scrub --verify; test ! -e /workspace/left -a -e /workspace/early")
	})
}

func TestAPolicySavedOnWindowsReadsTheSame(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		digest := reportOf(scrub, 0, "scrub audit").Digest
		scrub.Sh(stateOf + `sed -i -e 's/$/\r/' -e '1s/^/\xef\xbb\xbf/' "$policy"`)
		m.Task("touch left")
		scrub.Sh("scrub baseline check; scrub --verify --expect " + digest + "; test ! -e /workspace/left")
	})
}

func TestADamagedCopyIsNamedAndNeverPutInPlace(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("echo the-original > f; echo another > g")
		scrub.Sh(enrolRunner)
		scrub.Sh(stateOf + `sed -i s/the-original/the-imposter/ "$state"/baseline/*.pack`)
		scrub.Exit(1, "scrub baseline check", "/workspace/f", "damaged")
		scrub.Exit(2, "scrub audit --full", "damaged")
		m.Task("echo edited > f; echo edited > g")
		report := reportOf(scrub, 1, "scrub --verify")
		if f := findingNamed(m, report, "/workspace/f"); f.Outcome != audit.Failed || !strings.Contains(f.Error, "damaged") {
			m.T.Errorf("%+v", f)
		}
		if got := m.Task("cat f g; ls -A"); got != "edited\nanother\nf\ng\n" {
			m.T.Errorf("the workspace holds %q", got)
		}
		scrub.Exit(2, "scrub baseline update --yes", "may be a task's")
		scrub.Sh("scrub baseline update --yes --all; scrub baseline check")
	})
}

func TestWhatOnlyRootCanRemoveIsListedInFull(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		scrub := m.As("runner")
		scrub.Sh(enrolRunner)
		m.Task("mkdir build; touch mine build/mine")
		m.Sh("mkdir /workspace/build/out; cd /workspace/build/out; touch f{1..30}")
		scrub.Exit(1, "scrub --verify", "/workspace/build/out/f1 ", "/workspace/build/out/f30 ", "Verdict: dirty")
		m.Task("test ! -e mine -a ! -e build/mine")
	})
}

func TestWithoutRootAnotherUsersWritableFileGetsItsContentBack(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.As("other").Sh("echo theirs > /tmp/open; chmod 666 /tmp/open")
		m.Task(enrolRunner + "; sed s/theirs/secret/ /tmp/open | dd of=/tmp/open conv=nocreat,notrunc; grep secret /tmp/open; scrub --verify")
		m.Exit(0, "cat /tmp/open; stat -c %U /tmp/open", "theirs\nother\n")
	})
}

func TestRootTakesNoOrdersFromTheTaskUser(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		refused(m, m, enrolRunner+" --state /workspace/state", "give orders to root")
		m.Sh("mkdir /opt/data; touch /opt/data/thesis")
		refused(m, m, enrolRunner+" --state /opt/data", "thesis", "not scrub's")
		refused(m, m, "scrub init --yes", "--user")
		m.Task("touch /run/user/$UID/wayland-0")
		refused(m, m, enrolRunner, "desktop session", "--force")
		m.Sh(enrolRunner + " --force; chown runner /etc/scrub/runner.toml")
		refused(m, m, "scrub --verify", "give orders to root")
	})
}

func TestInitChecksFreeSpaceFirst(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Task("head -c 3000000 /dev/urandom > big")
		m.Sh("mkdir /opt/small; mount -t tmpfs -o size=1m,mode=755 none /opt/small")
		refused(m, m, enrolRunner+" --state /opt/small/s", "needs 3.0 MB")
	})
}

func TestRootTakesNoScanRulesFromTheTaskUser(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(`printf '[[rules]]\nid = "badge"\nregex = "badge-[0-9]{9}"\n' | tee /opt/rules.toml /workspace/rules.toml; ln -s /workspace/rules.toml /opt/link.toml`)
		m.Sh(enrolRunner)
		addToPolicy(m, "[scan]\nrules = \"/opt/rules.toml\"")
		m.Sh("scrub --verify")
		for _, file := range []string{"/workspace/rules.toml", "/opt/link.toml"} {
			m.Sh(`sed -i 's|^rules = .*|rules = "` + file + `"|' /etc/scrub/runner.toml`)
			refused(m, m, "scrub --verify", "give orders to root")
		}
	})
}

func TestAHomeThatMachinesShareEnrolsOnlyOne(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		runner := m.As("runner")
		m.Sh("mkdir -m700 /opt/server; cp -a /home/runner /opt/server; mount --bind /opt/server/runner /home/runner")
		runner.Sh(enrolRunner + "; scrub --verify; touch ~/work")
		m.Sh("echo 0123456789abcdef0123456789abcdef > /etc/machine-id")
		refused(m, runner, "scrub --verify", "no baseline for this machine", "--state")

		// A copy of the home is this machine's own.
		m.Sh("umount /home/runner; cp -a /opt/server/runner /opt/server/copy; mount --bind /opt/server/copy /home/runner")
		runner.Sh("scrub baseline show")
	})
}

func TestProcessesThatProcHidesAreAGapOnlyWithoutRoot(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		runner := m.As("runner")
		runner.Sh(enrolRunner)
		m.Sh("mount -t proc -o hidepid=2 proc /proc")
		runner.Exit(2, "scrub --verify", "hidden processes", "unproven")
		runner.Sh("scrub uninstall --yes")
		m.Sh("pkill -u runner -x ssh-agent || true; " + enrolRunner) // the back-to-back test's, which that scrub could not see
		m.Task("detach sleep 600")
		m.Exit(0, "scrub --verify", "sleep", "Verdict: clean")
	})
}

func TestWhatLosesItsKeepIsNotWipedUnlessATaskMadeIt(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		m.Task("mkdir ~/data ~/junk; echo precious > ~/data/f")
		scrub.Sh(enrolRunner)
		addToPolicy(scrub, "[[keep]]\npath = \"~/{data,junk,later}/**\"\nwhy = \"data\"")
		scrub.Sh("scrub baseline update --yes")
		m.Task("mkdir ~/later")
		edit := func(sed string) { scrub.Sh(stateOf + "sed -i '" + sed + `' "$policy"`) }
		edit("s/{data,junk,later}/dat/")
		refused(m, scrub, "scrub --verify", "/home/runner/data is no longer kept", "exclude")
		scrub.Exit(2, "scrub baseline update -- true < /dev/null", "/home/runner/data/f", "not confirmed")
		edit(`s|~/dat/|~/data/|; s|^mode.*|&\nexclude = ["~/junk"]|`)
		scrub.Sh("scrub --verify; cd ~runner; test -e data/f -a ! -e junk -a ! -e later")
		edit(`s|~/data/\*\*|~/data/*|`) // narrower, and it still keeps every file
		scrub.Sh("scrub --verify")
		edit("s|~/data/|~/other/|")
		scrub.Exit(0, "scrub baseline update --yes; rm ~runner/data/f; scrub --verify; cat ~runner/data/f", "/home/runner/data is no longer kept", "precious")
	})
}
