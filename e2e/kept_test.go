package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/sh"
)

// Each form of keep takes another way out of a view.
var keepForms = map[string]string{
	"a named folder":          "~/k/**",
	"wildcard entries":        "~/k/*",
	"a wildcard folder":       "~/[k]/**",
	"in a folder that is new": "~/k/**",
}

const (
	keptStart = `mkdir -p ~/k/dir/deep; cd ~/k; echo old >log; echo 1 >a; echo 2 >b; ln a twin; echo d >dir/f; echo e >dir/deep/g; ln -s a link`
	keptState = `cd ~runner; test ! -e k || { find k -printf '%p %y %m %u %l\n' | sort; find k -type f -printf '%p %n\n' | sort; grep -r '' k | sort; getfattr -Rhd -m - k; }`
)

func keep(glob string) string { return fmt.Sprintf("[[keep]]\npath = '%s'\nwhy = 'test'", glob) }

// enrolKeeping puts the state folder on a disk of its own if apart is set.
func enrolKeeping(m *boxtest.Machine, apart bool, policy string) {
	if apart {
		m.Sh("mkdir -p /var/lib/scrub; mount -t tmpfs -o size=64m,mode=755 tmpfs /var/lib/scrub")
	}
	m.Sh(enrolRunner + "; cat >> " + runnerPolicy + runnerInput(policy) + "scrub baseline update --yes")
}

func onEitherDisk(t *testing.T, needs boxtest.Needs, body func(m *boxtest.Machine, apart bool)) {
	boxtest.Parallel(t)
	for name, apart := range map[string]bool{"one disk": false, "two disks": true} {
		t.Run(name, func(t *testing.T) { boxtest.Run(t, needs, func(m *boxtest.Machine) { body(m, apart) }) })
	}
}

// The same task runs in place and in a view, and must leave the same kept files.
func TestAViewKeepsWhatATaskInPlaceWould(t *testing.T) {
	const work = `cd ~/k
echo more >>log; echo through >>twin
mv dir dir.1; mkdir dir; echo new >dir/f; mv dir.1/deep dir/moved
mv b c; echo again >b; ln c c2; ln -sf c link
mkdir -p ~/build/x; echo built >~/build/x/o; mv ~/build built
mkdir locked; echo in >locked/f; chmod 555 locked; chmod 640 c
echo tmp >t; mv t log2; touch "$(printf 'odd\377')"; rm dir.1/f`
	boxtest.Parallel(t)
	for form, glob := range keepForms {
		t.Run(form, func(t *testing.T) {
			onEitherDisk(t, boxtest.Needs{Scrub: true, RealRoot: true, Tools: []string{"getfattr"}}, func(m *boxtest.Machine, apart bool) {
				before, script := keptStart, work
				if strings.HasSuffix(form, "new") {
					before, script = "true", keptStart+"\n"+work
				}
				m.Task(before)
				enrolKeeping(m, apart, keep(glob))
				m.Sh("scrub run -- bash -ec " + sh.Quote(script))
				want := m.Sh(keptState)
				m.Sh("rm -rf ~runner/k")
				m.Task(before)
				m.Sh(freshly("", script))
				if got := m.Sh(keptState); got != want {
					m.T.Errorf("in a view:\n%s\nin place:\n%s", got, want)
				}
				m.Sh("scrub audit")
			})
		})
	}
}

// pausing starts a fresh task that runs one script, waits for a line in /root/go, and runs another.
func pausing(flags, first, second string) string {
	return "rm -f /root/go /root/out; mkfifo /root/go; exec 9<>/root/go\n" +
		freshly(flags, first+"\necho paused; read -r line\n"+second) + " <&9 >/root/out 2>&1 & task=$!\n" +
		"until grep -qs ^paused /root/out; do kill -0 $task; sleep .01; done\n"
}

const resume = "\necho >&9; wait $task || { cat /root/out; exit 1; }; cat /root/out\n"

func TestAKeptLogHasBothOfItsWriters(t *testing.T) {
	onEitherDisk(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine, apart bool) {
		m.Task("mkdir ~/named ~/loose; echo start | tee ~/named/log ~/loose/a.log")
		enrolKeeping(m, apart, keep("~/named/**")+"\n"+keep("~/loose/*.log"))
		const both = "tee -a ~runner/named/log ~runner/loose/a.log"
		m.Sh("exec 7>>~runner/named/log 8>>~runner/loose/a.log\n" +
			pausing("", "echo first | "+both, "grep -q daemon ~/named/log; grep -q daemon ~/loose/a.log; echo last | "+both) +
			"echo daemon >&7; echo daemon >&8" + resume + "echo after >&7; echo after >&8")
		for _, log := range []string{"named/log", "loose/a.log"} {
			m.Exit(0, "xargs <~runner/"+log, "start first daemon last after")
		}
	})
}

func TestTwoWritersAtOneNameLoseNothing(t *testing.T) {
	onEitherDisk(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine, apart bool) {
		m.Task("echo old | tee ~/idle.log ~/swapped.log ~/deleted.log")
		enrolKeeping(m, apart, keep("~/*.log"))
		other := "cd; echo theirs >new.log; for f in idle swapped deleted; do echo theirs-$f >t; mv t $f.log; done"
		m.Exit(0, pausing("--confine", "cd; echo mine >new.log; rm deleted.log", "echo mine-swapped >>~/swapped.log")+
			freshly("--confine", other)+resume, "both this task and another writer changed /home/runner/new.log")
		m.Exit(0, "cd ~runner; cat new.log idle.log deleted.log | xargs", "mine theirs-idle theirs-deleted")
		for _, text := range []string{"theirs", "mine-swapped", "theirs-swapped"} {
			m.Sh("grep -rqx " + text + " ~runner /var/lib/scrub/runner/runs/*/layers")
		}
	})
}

func TestALaterCommandSeesAKeptFileThatWasReplaced(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		m.Task("echo old >~/state.json")
		enrolKeeping(m, false, keep("~/state.json"))
		m.Exit(0, `scrub begin --fresh --holder $$; scrub exec -- true
			cp -a ~runner/state.json /var/lib/new; echo replaced >/var/lib/new; mv /var/lib/new ~runner/state.json
			scrub exec -- cat /home/runner/state.json; scrub end; cat ~runner/state.json`, "replaced\n")
		m.Exit(0, "cat ~runner/state.json", "replaced")
	})
}

func TestKeptFilesAreShippedCollectedAndScanned(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /srv/archive")
		m.Task("mkdir ~/logs")
		enrolKeeping(m, false, keep("~/logs/**")+"\n[[ship]]\npaths = ['~/logs/*.log']\nto = '/srv/archive'")
		m.Sh(freshly("--collect '~/**/*.xml'", "echo shipped >~/logs/a.log; echo collected >~/logs/r.xml"))
		m.Exit(0, "tar -xOf /srv/archive/*.tar.gz; grep -rh collected /var/lib/scrub/runner/runs/*/evidence", "shipped", "collected")
	})
}

func TestKeptDataOutlivesAChangeOfPolicyAndAFullDisk(t *testing.T) {
	boxtest.Parallel(t)
	const edit = "cp " + runnerPolicy + " /root/policy; "
	for name, c := range map[string]struct{ meanwhile, second string }{
		"the keep is gone":            {meanwhile: edit + "sed -i 's|~/k|~/other|' " + runnerPolicy},
		"the policy is a trial":       {meanwhile: edit + `sed -i 's|^mode = .*|mode = "observe"|' ` + runnerPolicy},
		"the policy is damaged":       {meanwhile: edit + "echo '[[' >>" + runnerPolicy},
		"the task fills the disk":     {meanwhile: edit + "true", second: "head -c 100M /dev/zero >~/big || true"},
		"the task uses up the inodes": {meanwhile: edit + "true", second: "mkdir ~/many; cd ~/many; seq 5000 | xargs touch || true"},
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
				m.Sh("mkdir -p /var/lib/scrub; mount -t tmpfs -o size=32m,nr_inodes=2000,mode=755 tmpfs /var/lib/scrub")
				enrolKeeping(m, false, keep("~/k/**"))
				m.Sh(pausing("", "mkdir ~/k; echo precious >~/k/f", c.second) + c.meanwhile + "\necho >&9; wait $task || true; cat /root/out /root/policy >/root/both; cat /root/policy >" + runnerPolicy)
				if _, code := m.Try("grep -x precious ~runner/k/f"); code != 0 {
					m.T.Errorf("it was not saved:\n%s", m.Sh("cat /root/out"))
				}
				m.Sh(freshly("", "test ! -e ~/big -a ! -e ~/many") + "; scrub log --check")
			})
		})
	}
}

func TestADeadFreshTaskBlocksNothing(t *testing.T) {
	boxtest.Parallel(t)
	for name, command := range map[string]string{
		"update":     "scrub baseline update --yes",
		"accept":     "touch /workspace/new; scrub baseline accept --yes /workspace/new",
		"uninstall":  "scrub uninstall --yes",
		"a new root": "mkdir -p /srv/data /etc/scrub/runner.d; echo 'guard = [\"/srv/data\"]' >/etc/scrub/runner.d/a.toml; not scrub --verify; scrub baseline update --yes; scrub --verify",
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
				enrolKeeping(m, false, keep("~/k/**"))
				m.Sh(pausing("", "mkdir ~/k; echo precious >~/k/f; touch ~/left", "") + "kill -KILL $task; wait $task || true\n" + command)
				m.Sh("grep -x precious ~runner/k/f; test ! -e ~runner/left")
			})
		})
	}
}
