package e2e_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/sh"
)

// freshly returns the command that runs a script as a fresh task, in the workspace.
func freshly(flags, script string) string {
	return "scrub run --fresh --dir /workspace " + flags + " -- bash -ec " + sh.Quote(script)
}

func reportOfFresh(m *boxtest.Machine, script string) *audit.Report {
	m.T.Helper()
	out, code := m.Try(freshly("--format json", script) + " 2>&1 > /dev/null")
	if code != 0 {
		m.T.Fatalf("exit %d:\n%s", code, strings.Join(strings.Fields(out), " "))
	}
	report := &audit.Report{}
	if err := json.Unmarshal([]byte(out[max(strings.Index(out, "{"), 0):]), report); err != nil {
		m.T.Fatalf("%v in\n%s", err, out)
	}
	return report
}

// Each of these reaches the next task in place, or would but for a check of its own.
func TestNoMarkerReachesTheNextFreshTask(t *testing.T) {
	t.Parallel()
	const segment = `perl -e '$id = shmget(4242, 64, 01666); `
	for name, c := range map[string]struct{ before, policy, plant, look string }{
		"access time":   {before: "as-runner touch /workspace/f", plant: "touch -a -d @4234567890 f", look: "stat -c %X f | grep 4234567890"},
		"folder's time": {before: "as-runner mkdir /workspace/d", plant: "touch -d @4234567890 d . ~", look: "stat -c %Y d . ~ | grep 4234567890"},
		"bytes in a pipe that root holds": {before: "as-runner mkfifo /workspace/p; sleep 600 <> /workspace/p > /dev/null 2>&1 &",
			plant: "exec 3<> p; printf 'MARK\\nMARK\\n' >&3", look: "read -t .2 x <> p || exit 1"},
		"root's shared memory":     {before: segment + `'`, plant: segment + `shmwrite($id, "MARK", 0, 4)'`, look: segment + `shmread($id, $s, 0, 4); exit($s ne "MARK")'`},
		"a daemon's limits":        {before: "as-runner sleep 600 > /dev/null 2>&1 & until pgrep -u runner -x sleep; do sleep .01; done", plant: "prlimit -p $$ --nofile=77:77; for p in $(pgrep -x sleep); do prlimit -p $p --nofile=77:77; done", look: "grep -qs 'open files *77 ' /proc/[0-9]*/limits || exit 1"},
		"a stopped daemon":         {before: "as-runner sleep 600 > /dev/null 2>&1 & until pgrep -u runner -x sleep; do sleep .01; done", plant: "detach sleep 600; pkill -STOP -x sleep; until pgrep -r T -x sleep; do sleep .01; done", look: "pgrep -r T -x sleep"},
		"a daemon's log":           {before: "as-runner sh -c 'exec sleep 600 >> /workspace/log' > /dev/null 2>&1 & until pgrep -u runner -x sleep; do sleep .01; done", plant: "echo MARK >> log", look: "grep -q MARK log"},
		"the mode above kept logs": {policy: "[[keep]]\npath = '~/.config/agent/logs/**'\nwhy = 'logs'", plant: "mkdir -p ~/.config/agent/logs; chmod 777 ~/.config", look: "stat -c %a ~/.config | grep 777"},
		"a key":                    {plant: "keyctl add user token MARK @u", look: "keyctl search @u user token"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"perl", "keyctl"}}, func(m *boxtest.Machine) {
				m.Sh(strings.ReplaceAll(c.before, "as-runner", "setpriv --reuid runner --regid runner --clear-groups"))
				m.Sh(enrolRunner + "; cat >> " + runnerPolicy + runnerInput(c.policy) + "scrub baseline update --yes")
				m.Sh(freshly("", c.plant+"\n"+c.look))
				m.Exit(1, freshly("", c.look))
				m.As("runner").Exit(1, "cd /workspace\n"+c.look)
			})
		})
	}
}

// cacheInViews has a fresh task fill a cache, and the next build from it without a registry.
func cacheInViews(m *boxtest.Machine, s cacheStory, stopRegistry func()) {
	m.T.Helper()
	m.Sh(`mkdir -p /srv/trusted; ` + enrolRunner + `
		printf '[[cache]]\nkind = "` + s.kind + `"\npath = "` + s.path + `"\nlockfile = "/srv/trusted/` + s.lockfile + `"\n' >> /etc/scrub/runner.toml
		scrub baseline update --yes`)
	m.Sh(freshly("", s.online+"\ncp -r . $SCRUB_OUTPUT") + "; cp -r --no-preserve=mode " + lifeRuns + "/*/outputs/. /srv/trusted")
	m.Sh(freshly("", s.online+"\n"+s.addEvil+"\n"+s.evil+"\necho note > "+s.path+"/smuggled; chmod 777 "+s.path))
	stopRegistry()
	build := "cp -r /srv/trusted/. .\n" + s.offline + "\ntest ! -e " + s.path + "/smuggled; test $(stat -c %a " + s.path + ") != 777; if " + s.evil + " || " + s.tampered + "; then exit 1; fi"
	m.Exit(0, freshly("", build), "result: good")
	m.Exit(0, freshly("--format json", s.tamper+"\n"+s.tampered), "cache-tampered")
	m.Exit(0, freshly("--confine", build), "result: good")
	m.Sh("scrub audit --full")
}

func TestGoBuildsStayWarmInViews(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, cacheGoNeeds(), func(m *boxtest.Machine) {
		story, stop := cacheGoStory(m)
		cacheInViews(m, story, stop)
	})
}

func TestManyFreshRunsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	runs := 200
	if testing.Short() {
		runs = 16
	}
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Task(cleanCheckout)
		m.Sh(enrolRunner + `; printf '[task]\nkeep_runs = 5\n' >> ` + runnerPolicy + "; scrub baseline update --yes")
		before := m.Snapshot()
		task := freshly("--confine", "test ! -e new; git commit -qm more --allow-empty; mkdir new; touch new/{1..300} /tmp/left; setsid sleep 600 & sleep .1")
		// Every fourth is killed, at any moment of its life.
		m.Sh(fmt.Sprintf(`for lane in 1 2 3 4; do
			for ((i = 0; i < %d; i++)); do
				%s 2>> /root/said &
				if (((i + lane) %% 4)); then wait $!; else sleep 0.$((RANDOM %% 9))$((RANDOM %% 10)); kill -KILL $! || true; wait $! || true; fi
			done 2> /dev/null & lanes+=($!)
		done
		for lane in "${lanes[@]}"; do wait $lane || { cat /root/said; exit 1; }; done
		rm /root/said; scrub run --fresh -- true; while pgrep -f '^scrub-confine' > /dev/null; do sleep .05; done; await-helpers
		cd /var/lib/scrub/runner; test -z "$(find views trash -mindepth 1)"; test $(ls runs | wc -l) = 5; scrub log --check; scrub audit`, runs/4, task))
		m.Same("after the runs", before, m.Snapshot(), "^/root$")
	})
}

// An overlay has no file handles, so the kernel turns the index off in a view over one.
func TestAViewWithoutAnIndexSaysSo(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
		m.Sh(`mkdir -p /root/o/{lower,upper,work}; chown runner: /root/o/upper
			mount -t overlay -o lowerdir=/root/o/lower,upperdir=/root/o/upper,workdir=/root/o/work,nfs_export=off none /workspace`)
		m.Task("echo old > f; ln f twin")
		m.Sh(enrolRunner)
		const warning = "the view of /workspace is a lesser one"
		m.Exit(0, freshly("--no-watch", "echo new >> twin; test $(cat f) = old"), warning)
		m.Exit(0, "scrub begin --fresh; scrub exec -- true; scrub end", warning)
	})
}

// As real root, a view tracks renamed folders and hard links.
func TestAViewOfRealRootIsAWholeOne(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
		m.Task("mkdir -p d kept/a; echo old > d/f; ln d/f twin; echo one > kept/a/f")
		m.Sh(enrolRunner + `; printf '[[keep]]\npath = "/workspace/kept/**"\nwhy = "test"\n' >> ` + runnerPolicy + "; scrub baseline update --yes")
		out := m.Exit(0, freshly("--no-watch --confine --format json", `perl -e 'rename("d", "e") && rename("kept/a", "kept/b") or die'
			mkdir kept/a; echo two > kept/a/f; echo new >> twin; grep new e/f`), `"name": "/workspace/d"`, `"name": "/workspace/e"`)
		runnerOmits(m, out, "lesser")
		m.Exit(0, "cd /workspace; cat twin kept/b/f kept/a/f; scrub audit", "old\none\ntwo\n")
	})
}
