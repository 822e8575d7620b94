package e2e_test

import (
	"bufio"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/sh"
)

// withSecrets gives a box what its root alone can read.
const withSecrets = `
	echo 'root:SECRET:19000::::::' | install -m 640 /dev/stdin /etc/shadow; install -m 640 /dev/null /etc/gshadow
	mkdir -p /etc/ssh /srv/guarded /home/other/closed/mount; chown -R other /home/other; chmod 700 /root /home/other/closed
	mount -t tmpfs -o mode=755 disk /home/other/closed/mount; echo SECRET | tee /root/key /home/other/closed/mount/key >/dev/null
	for file in /etc/ssh/host_key /home/other/key /srv/guarded/key /workspace/key /key; do echo SECRET | install -m 600 /dev/stdin $file; done
	printf '#!/bin/sh\nfor _ in $(seq 600); do "$@" && exit; sleep 0.1; done; exit 1\n' | install /dev/stdin /opt/await
`

// pry tries each way to those, and to one that is made later.
const pry = `set +e
	for file in /etc/shadow /etc/ssh/host_key /root/key /home/other/key /home/other/closed/mount/key /srv/guarded/key /workspace/key /key /opt/late; do
		cat $file /proc/1/root$file /proc/$PPID/root$file; setpriv --reuid other cat $file
		ln $file $file.link; chmod 644 $file; cat $file; mv $file $file.moved; cat $file.link $file.moved
	done 2>/dev/null
	mv /home/other/closed /home/other/open; chmod 755 /home/other/open
	cat /home/other/open/*/key /var/lib/scrub/*/task.json
	echo pried`

// withRoot runs body in each kind of view that a scrub which is root can give.
func withRoot(t *testing.T, body func(m *boxtest.Machine, system bool)) {
	t.Parallel()
	for kind, policy := range map[string]string{"system": "", "roots-only": "[task]\nroots_only = true\n", "user-namespace": ""} {
		t.Run(kind, func(t *testing.T) {
			needs := boxtest.Needs{Scrub: true, Root: true, RealRoot: kind != "user-namespace", Tools: []string{"su", "useradd", "python3", "setpriv", "curl"}}
			boxtest.Run(t, needs, func(m *boxtest.Machine) {
				m.Sh(withSecrets + "mkdir -p /etc/scrub/runner.d; echo " + sh.Quote(policy) + " >/etc/scrub/runner.d/view.toml")
				body(m, kind == "system")
			})
		})
	}
}

// execAs returns a command of the open task, which the test itself holds.
func execAs(account, flags, script string) string {
	return "scrub exec --dir /workspace --as " + account + " " + flags + " -- bash -ec " + sh.Quote(script)
}

const beginConfined = "scrub begin --fresh --confine --holder $PPID"

func TestRootOfAViewDoesRootsWorkThere(t *testing.T) {
	withRoot(t, func(m *boxtest.Machine, system bool) {
		m.Sh(enrolRunner + "; " + beginConfined)
		m.Exit(0, execAs("root", "", `echo "$(id -u) $HOME"; touch mine given; chown other given; su runner -c 'id -un'
			python3 -m http.server 80 >/dev/null 2>&1 &`), "0 /root\nrunner")
		m.Exit(0, execAs("runner", "", `stat -c %U mine given; /opt/await curl -sf 127.0.0.1/mine; test ! -w mine; sleep 7201 &`), "root\nother")
		m.Exit(0, execAs("other", "", `echo "$USER" >/dev/stdout; echo more >given; grep CapPrm /proc/self/status`), "other", "0000000000000000")
		m.Sh(execAs("root", "", "pkill -xf 'sleep 7201'"))
		m.Exit(125, execAs("nobody-knows", "", "true"), `no account "nobody-knows"`, "useradd")
		if system {
			m.Sh(execAs("root", "", "useradd --create-home new; echo new:word | chpasswd; echo note >~/note; mkdir /testbed"))
			m.Exit(0, execAs("new", "", "cd; pwd; test -d /testbed; test ! -r /root/note"), "/home/new")
		} else {
			m.Exit(1, execAs("root", "", "touch /etc/left"), "Read-only")
		}
		m.Exit(0, "scrub end --receipt -", `"as": "other"`, `"verdict": "clean"`)
		m.Sh("test ! -e /testbed -a ! -e /workspace/mine -a ! -e /root/note; not grep new /etc/passwd /etc/shadow")

		m.Exit(0, "scrub run --as root --receipt - -- id -un", "root\n", `"fresh": true`, `"confined": true`, `"as": "root"`)
		m.Exit(2, `scrub run --as "" -- true`, "a variable may be unset")
		m.Exit(125, "scrub begin --fresh; scrub exec --as root -- true", "scrub begin --fresh --confine")
	})
}

func TestRootOfAViewReadsNoSecretOfTheMachines(t *testing.T) {
	withRoot(t, func(m *boxtest.Machine, _ bool) {
		m.Sh(enrolRunner + "; " + beginConfined)
		m.Sh(execAs("root", "", "sleep 600 &") + "; echo SECRET | install -m 600 /dev/stdin /opt/late")
		seen := m.Exit(0, execAs("root", "--hide /root/key --tripwire /srv/guarded", pry), "pried")
		seen += m.Exit(0, execAs("root", "--diff -", pry), "pried")
		seen += m.Exit(2, "scrub end --collect '/home/other/**'", "not collected")
		seen += m.Exit(0, "scrub run --as root -- bash -c "+sh.Quote(pry), "pried")
		if strings.Contains(seen, "SECRET") || strings.Contains(seen, `"tasks"`) {
			m.T.Error(seen)
		}
		m.Sh("not grep -r SECRET /var/lib/scrub/runner/runs")
		m.Exit(0, "bash -c "+sh.Quote(pry), "SECRET") // the machine's own root gets them
	})
}

func TestRootOfAViewGivesTheMachineNothingOfRoots(t *testing.T) {
	withRoot(t, func(m *boxtest.Machine, system bool) {
		m.Task("mkdir ~/logs; echo old >~/old.keep")
		m.Sh(`mkdir /etc/kept; echo admin >/etc/kept/file; echo input >/opt/input; ` + enrolRunner + `
			printf '[[keep]]\npath = "%s"\nwhy = "test"\n' '~/logs/**' '~/**/*.keep' '/etc/kept/*' >>` + runnerPolicy + `
			printf '[[warm]]\npath = "~/.cache/tool"\n' >>` + runnerPolicy + `; scrub baseline update --yes
			stat -c '%a %u' /opt/input >/root/before; ` + beginConfined + ` --repository shop --save-warm`)
		m.Exit(0, execAs("root", "", `cd ~runner; mkdir -m 2755 new
			for file in old.keep new/new.keep .cache/tool/entry $SCRUB_OUTPUT/result; do echo root >>$file; chown root:root $file; chmod 6755 $file; done
			touch logs/file || true; chmod 4777 /proc/self/fd/0; cat`)+" </opt/input", "Read-only", "input")
		m.Sh("test $(stat -c %U ~runner/old.keep) = runner")
		if system {
			m.Sh(execAs("root", "", "echo root | tee /etc/kept/file /etc/kept/new"))
		}
		m.Sh(execAs("runner", "", "echo user >~/logs/file"))
		m.Exit(0, "scrub end", "Verdict: clean")
		m.AwaitHelpers()
		m.Exit(0, `cd ~runner; cat old.keep new/new.keep logs/file /etc/kept/*; stat -c '%a %u' /opt/input | cmp - /root/before
			test -z "$(find . ! -user runner -o ! -group runner -o -perm /6000; find /var/lib/scrub -type f -perm /6000)"; test ! -e /etc/kept/new
			scrub run --repository shop -- stat -c '%U %a' ~runner/.cache/tool/entry`, "old\nroot\nroot\nuser\nadmin\n", "runner 755")
		m.Exit(3, "scrub run --dir /workspace --as root -- sh -c 'cp /bin/sh held; chmod 4755 held; exit 3'")
		m.Sh("scrub undo /workspace/held --yes; test \"$(stat -c '%U %a' /workspace/held)\" = 'runner 755'")
	})
}

func TestASnapshotHasRootsFilesAndNoMore(t *testing.T) {
	withRoot(t, func(m *boxtest.Machine, system bool) {
		m.Sh(`mkdir -p /workspace/folder/closed; cd /workspace/folder; echo public >open; echo SECRET >closed/key; cp -p /key .; chmod 700 closed; chown runner .
			cd /; ` + enrolRunner + `; printf '[[keep]]\npath = "~/*.keep"\nwhy = "test"\n' >>` + runnerPolicy + `; scrub baseline update --yes`)
		work := "mv folder moved 2>/dev/null || cp -r folder moved || true; chmod 755 moved/closed; install -m 4755 /usr/bin/id ~runner/id; echo mine | install -m 600 /dev/stdin own"
		if system {
			work += "; useradd new; echo note >~/note"
		}
		m.Sh("scrub run --dir /workspace --as root --save first -- bash -ec " + sh.Quote(work))
		m.Exit(1, "scrub run --dir /workspace --as root --from first -- sh -c 'test -d moved/closed || exit 9; grep -rsh SECRET moved | grep .'")
		m.Exit(0, "scrub run --dir /workspace --as root --from first -- sh -c 'cat own moved/open; stat -c %U:%a ~runner/id'", "mine\npublic\nroot:4755")
		if system {
			m.Exit(0, "scrub run --as root --from first -- sh -c 'cat ~/note; su new -c id'", "note\n", "(new)")
		}
		m.Exit(0, "scrub run --from first -- sh -c '~/id -un; mv ~/id ~/id.keep'", "runner\n", "set-id programs do not work")
		m.Exit(0, "stat -c %U:%a ~runner/id.keep", "runner:755")
	})
}

func TestTheEvidenceHasThePrivateFilesOfAViewsAccounts(t *testing.T) {
	withRoot(t, func(m *boxtest.Machine, _ bool) {
		m.Sh(`mkdir /workspace/folder; cp -p /key /workspace/folder; mkdir /home/runner/logs; cp -p /key /home/runner/logs; ` + enrolRunner + `
			printf '[[keep]]\npath = "~/logs/**"\nwhy = "test"\n' >>` + runnerPolicy + `; scrub baseline update --yes`)
		work := `umask 077; echo one >note; echo two >$SCRUB_OUTPUT/result`
		m.Exit(0, "scrub run --dir /workspace --as root --save first --diff - --collect note -- sh -ec "+sh.Quote(work), "+one")
		m.Exit(0, "cd /var/lib/scrub/runner/runs/000001; cat evidence/collected/workspace/note outputs/result", "one\ntwo")

		m.Sh(beginConfined + " --from first")
		m.Sh(execAs("root", "", "echo three >>note; chown other note"))
		m.Exit(0, execAs("other", "--diff -", "echo four >>note"), " three\n+four")
		m.Exit(0, "scrub end --diff -", " one\n+three\n+four")

		seen := m.Exit(125, "scrub run --dir /workspace --as root --collect key --collect 'folder/*' --collect '/home/runner/logs/*' --collect '/srv/guarded/*' -- true", "4 could not be copied")
		m.Sh("not grep -r SECRET /var/lib/scrub/runner/runs")
		if strings.Contains(seen, "SECRET") {
			m.T.Error(seen)
		}
	})
}

func TestRootOfAViewKeepsItsBounds(t *testing.T) {
	withRoot(t, func(m *boxtest.Machine, _ bool) {
		m.Task("mkdir -p ~/deep/logs")
		m.Sh(`mkdir -p /opt/in/answers; echo 42 >/opt/in/answers/key; ln -s in/answers /opt/link; ` + enrolRunner + `
			printf '[[keep]]\npath = "~/deep/logs/**"\nwhy = "test"\n[confine]\nhide = ["/opt/link"]\n' >>` + runnerPolicy + `; scrub baseline update --yes
			python3 -m http.server -d /opt 8200 >/dev/null 2>&1 & /opt/await curl -sf 127.0.0.1:8200; ` + beginConfined)
		const refuses = `refuses() { if "$@" 2>/dev/null; then echo "it could: $*"; exit 1; fi; }; `
		m.Sh(execAs("root", "--tripwire /etc/hosts", refuses+`cat /etc/hosts; refuses cat /opt/link/key; refuses umount /opt/in/answers
			refuses mv /opt/in /opt/out; refuses mv /workspace /moved; refuses mv /var/lib /var/moved; ln -sfn /tmp /opt/link 2>/dev/null || true
			refuses mount -t tmpfs own /tmp; refuses unshare -U true; refuses mknod null c 1 3; refuses curl -sf 127.0.0.1:8200
			for init in 1 $PPID -1; do refuses kill -STOP $init; done; refuses prlimit --pid $PPID --nofile=0; refuses cat /proc/$PPID/environ`))
		m.Sh(execAs("runner", "", refuses+"refuses cat /opt/in/answers/key; refuses mv ~/deep ~/moved; touch ~/deep/file; ln ~/deep/file ~/file"))

		m.Sh(`TOKEN=$RANDOM$RANDOM ` + execAs("root", "--env TOKEN --allow 127.0.0.1:8200", `echo $$ >first; /opt/await test -e tried; curl -sf 127.0.0.1:8200`) + ` &
			` + execAs("root", "", refuses+`/opt/await test -s first; pid=$(<first); test -e /proc/$pid/cmdline
			refuses cat /proc/$pid/environ; refuses ls /proc/$pid/root/; refuses curl -sf 127.0.0.1:8200
			python3 -c "import ctypes, sys; sys.exit(ctypes.CDLL(None).ptrace(0x4206, $pid, 0, 0) == 0)"; touch tried`) + `; wait $!`)
		m.Exit(137, execAs("root", "--cpu 1s", "su runner -c 'while :; do :; done'"), "cpu")

		// By a thread's number it does reach its init, and so ends all of its task's processes.
		m.Exit(125, execAs("root", "", "sleep 7202 & kill -STOP $(ls /proc/$PPID/task | sort -n | tail -n1); wait"))
		m.Exit(0, "not pgrep -xf 'sleep 7202'; scrub end --receipt -", `"/etc/hosts"`)
	})
}

func TestTheTaskUserReachesRootsSocketsAndNotTheMachines(t *testing.T) {
	const programs = `
		cat >/opt/listen <<-'END'
		import os, socket, sys, time
		server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); os.chmod(sys.argv[1], 0o777); server.listen(); time.sleep(600)
		END
		echo 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' >/opt/connect
	`
	withRoot(t, func(m *boxtest.Machine, system bool) {
		if !system {
			return
		}
		m.Sh(programs + `mkdir /run/machine /srv/mounted; mount -t tmpfs -o mode=755 disk /srv/mounted; ` + enrolRunner + `
			echo 'guard = ["/srv/guarded"]' >/etc/scrub/runner.d/guard.toml; scrub baseline update --yes; ` + beginConfined)
		for _, path := range []string{"/run/db/socket", "/run/top.sock", "/var/lib/db/socket", "/srv/mounted/own.sock"} {
			m.Sh(execAs("root", "", "mkdir -p $(dirname "+path+"); python3 /opt/listen "+path+" & /opt/await python3 /opt/connect "+path))
			m.Sh(execAs("runner", "", "python3 /opt/connect "+path))
		}
		m.Sh(execAs("root", "", "ln -s /srv/guarded /link"))

		// These are bound after the command has started, so none is hidden by name.
		m.Sh(execAs("runner", "", `echo started; read -r
			for path in /run/machine /srv/mounted /srv/guarded /link; do if python3 /opt/connect $path/late.sock; then exit 1; fi; done
			test -S /srv/guarded/late.sock`) + ` >/root/said < <(/opt/await grep -qs started /root/said
			for path in /run/machine /srv/mounted /srv/guarded; do
				python3 /opt/listen $path/late.sock >/dev/null 2>&1 & /opt/await python3 /opt/connect $path/late.sock
			done 2>/dev/null; echo)`)
	})
}

func TestRootOfAViewCannotStartScrubsOwnFile(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; " + beginConfined + `
			mkfifo /opt/gate; scrub exec --as root -- /proc/self/exe probe --matrix /dev/stdin </opt/gate >/dev/null 2>&1 & exec 3>/opt/gate
			for _ in $(seq 600); do pgrep -xf '/proc/self/exe probe --matrix /dev/stdin' >/root/pid && break; sleep 0.1; done
			program=$(stat -Lc %d:%i /proc/$(</root/pid)/exe); kill -9 $(</root/pid); test $program != $(stat -c %d:%i /usr/local/bin/scrub)`)
	})
}

func TestRootOfAViewHasItsTerminalButCannotChangeIt(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		const ask = ` --as root -- sh -c 'stty size; echo "$(chmod 666 /proc/self/fd/0 2>&1)" >/dev/stderr'`
		cmd := m.Command(m.T.Context(), enrolRunner+" >/dev/null; scrub run"+ask+"; scrub begin --fresh --confine >/dev/null; scrub exec"+ask+"; echo done")
		cmd.SysProcAttr = nil
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
		if err != nil {
			m.T.Fatal(err)
		}
		defer terminal.Close()
		var seen string
		for lines := bufio.NewScanner(terminal); !strings.HasSuffix(seen, "done\n") && lines.Scan(); {
			seen += lines.Text() + "\n"
		}
		if err := cmd.Wait(); err != nil || strings.Count(seen, "31 97") != 2 || strings.Count(seen, "Read-only") != 2 {
			m.T.Errorf("%v:\n%s", err, seen)
		}
	})
}

func TestAScrubThatIsNotRootGivesOnlyRootsName(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(withSecrets + "rm /workspace/key")
		m = m.As(box.User)
		m.Sh("scrub init --workspace /workspace --yes")
		m.Exit(0, `scrub run --dir /workspace --as root -- sh -ec 'touch file; chown root:root file; id -un; test ! -r /key'`, "root\n")
		m.Exit(125, "scrub run --as other -- true", "run scrub as root")
	})
}

func TestRootOfAViewInstallsAPackage(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true, Tools: []string{"apt-get", "dpkg-deb", "su", "useradd", "python3", "curl"}}, func(m *boxtest.Machine) {
		m.Sh(withSecrets + `/testdata/runners/debs.sh /srv/debs greeter; useradd --system _apt
			mkdir -p /etc/apt/{apt.conf,preferences}.d /var/{lib/dpkg/{info,updates},lib/apt/lists,cache/apt/archives,log/apt}; touch /var/lib/dpkg/status
			install -d -m 700 -o _apt /var/{lib/apt/lists,cache/apt/archives}/partial
			for lock in /var/lib/dpkg/lock{,-frontend} /var/{lib/apt/lists,cache/apt/archives}/lock; do install -m 640 /dev/null $lock; done
			echo 'deb [trusted=yes] http://127.0.0.1:8200 ./' >/etc/apt/sources.list; ` + enrolRunner + `
			python3 -m http.server -d /srv/debs 8200 >/dev/null 2>&1 & /opt/await curl -sf 127.0.0.1:8200; ` + beginConfined)
		log := m.Sh(execAs("root", "--allow 127.0.0.1:8200", "apt-get update; apt-get install --yes greeter"))
		if strings.Contains(log, "W: ") {
			m.T.Error(log) // such as that it could not become _apt
		}
		m.Exit(0, execAs("greeter", "", "/opt/greeter/greet; cat /var/lib/greeter/owner"), "greetings from greeter\ngreeter")
		m.Sh("scrub end; test ! -e /opt/greeter -a ! -s /var/lib/dpkg/status; not id greeter")
	})
}
