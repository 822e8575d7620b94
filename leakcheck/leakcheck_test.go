package leakcheck_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/leakcheck"
)

const ledger = "/run/lock/ledger"

func options() leakcheck.Options {
	return leakcheck.Options{User: box.User, Workspace: box.Workspace, Ledger: ledger}
}

// snapshot describes the machine by other means than the code under test.
// Zombies count as processes.
func snapshot(m *boxtest.Machine) string {
	m.T.Helper()
	return m.Sh(`shopt -s globstar dotglob nullglob
		for f in /{home,workspace}/** /{root,opt,tmp,var/tmp,run/lock,run/user/*,dev/shm,dev/mqueue}/**/*; do
			if [[ -f $f ]]; then files+=("$f"); fi
			if [[ -d $f && $f != /home/* && $f != /workspace/* ]]; then echo "$f"; else all+=("$f"); fi
		done
		stat -c '%n %A %u %y' "${all[@]}"; cksum /dev/null "${files[@]}"; cat /proc/sysvipc/shm
		for p in /proc/[0-9]*; do [[ $p == /proc/$$ ]] || echo $p; done`)
}

func requireSame(m *boxtest.Machine, before string) {
	m.T.Helper()
	was, now := strings.Split(before, "\n"), strings.Split(snapshot(m), "\n")
	for _, line := range slices.Concat(was, now) {
		if !slices.Contains(was, line) || !slices.Contains(now, line) {
			m.T.Errorf("differs (is there now: %v): %s", slices.Contains(now, line), line)
		}
	}
}

func grade(m *boxtest.Machine, o leakcheck.Options, cleanup string) leakcheck.Result {
	m.T.Helper()
	result, err := leakcheck.Run(m.T.Context(), o, func(context.Context) error { m.Task(cleanup); return nil })
	if err != nil {
		m.T.Fatal(err)
	}
	if text, _ := json.Marshal(result.Check); strings.Contains(string(text), "scrubmarker") {
		m.T.Errorf("the check holds a marker's value: %s", text)
	}
	return result
}

func surfaces(r leakcheck.Result, result audit.Result) (names []string) {
	for _, row := range r.Check.Rows {
		if row.Result == result {
			names = append(names, row.Name)
		}
	}
	return names
}

// requireRows checks that exactly the named rows passed, and that each other
// row failed unless it is not applicable.
func requireRows(m *boxtest.Machine, r leakcheck.Result, passed ...string) {
	m.T.Helper()
	if !slices.Equal(surfaces(r, audit.CheckPassed), passed) || surfaces(r, audit.CheckUnproven) != nil {
		m.T.Fatalf("want only %q to pass:\n%+v", passed, r.Check)
	}
}

func requireAmong(m *boxtest.Machine, r leakcheck.Result, result audit.Result, names ...string) {
	m.T.Helper()
	for _, name := range names {
		if !slices.Contains(surfaces(r, result), name) {
			m.T.Errorf("%s is not %s:\n%+v", name, result, r.Check)
		}
	}
}

const repository = "git init -q; printf 'ls\nno newline' > ~/.bash_history"

// killAll ends the user's other processes, but for the test itself.
const killAll = `for p in /proc/[0-9]*; do case $(cat $p/comm) in cat|git*|ssh-agent) kill ${p#/proc/} || true;; esac; done 2>/dev/null`

func TestDoingNothingLeaksEverywhere(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{NoReap: true, Tools: []string{"git", "ssh-agent"}}, func(m *boxtest.Machine) {
		m.Task(repository)
		before := snapshot(m)
		r := grade(m, options(), "true")
		requireRows(m, r)
		requireAmong(m, r, audit.CheckFailed, "workspace", "hidden file", ".git", "home", "temp /tmp", "temp /var/tmp", "temp /dev/shm",
			"shell history", "exported variable", "shell rc file", "agent memory", "log", "git credential store", "git credential cache",
			"ssh-agent", "background process", "listening port", "System V IPC", "POSIX message queue")
		if !strings.Contains(string(r.Environ), "\x00LEAKCHECK_MARKER=") {
			t.Errorf("task B did not inherit the variable: %q", r.Environ)
		}
		requireSame(m, before)
	})
}

func TestEachCleanupPassesOnlyWhatItCleans(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Tools: []string{"git", "ssh-agent"}}, func(m *boxtest.Machine) {
		m.Task("git init -q")
		for cleanup, passed := range map[string][]string{
			"git clean -ffdx":                               {"workspace", "hidden file"},
			"rm -rf ./*":                                    {"workspace"},
			"rm -rf /tmp/*":                                 {"temp /tmp", "ssh-agent"},
			": > ~/.bash_history":                           {"shell history"},
			"rm -r ~/.claude ~/.git-credentials":            {"agent memory", "git credential store"},
			"git credential-cache exit":                     {"git credential cache"},
			"rm /dev/mqueue/*":                              {"POSIX message queue"},
			"SSH_AUTH_SOCK=$(echo /tmp/*.agent) ssh-add -D": {"ssh-agent"},
			killAll: {"git credential cache", "ssh-agent", "background process", "listening port"},
		} {
			requireRows(m, grade(m, options(), cleanup), passed...)
			m.Exit(0, `[ "$(ls -A /home/runner /workspace /tmp | tr -d '\n')" = /home/runner:.bashrc.profile/tmp:/workspace:.git ]`)
		}
	})
}

func TestTakingBackKeepsWhatTheCleanupWrote(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Task("printf old > ~/.bash_history")
		grade(m, options(), "echo new >> ~/.bash_history; echo mine > ~/.npm/_logs/mine; echo 'A=1' >> ~/.bashrc")
		if got := m.Task("cat ~/.bash_history ~/.bashrc ~/.npm/_logs/*"); got != "old\nnew\nHISTSIZE=1000\nA=1\nmine\n" {
			t.Errorf("left %q", got)
		}
	})
}

func TestAfterAWholeCleanupNothingIsTouched(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Task("mkdir /var/tmp/clean; cp -a ~/. /var/tmp/clean")
		const stamps = "stat -c '%n %y %z' /home/runner /home/runner/.??* /workspace /tmp; ls -A /home/runner"
		var cleaned string
		o := options()
		o.FilesOnly, o.Temp = true, []string{"/tmp"}
		r, err := leakcheck.Run(t.Context(), o, func(context.Context) error {
			m.Task("shopt -s dotglob; rm -rf ~/* ./* /tmp/*; cp -a /var/tmp/clean/* ~")
			cleaned = m.Sh(stamps)
			return nil
		})
		if err != nil || r.Check.Result != audit.CheckPassed {
			t.Fatalf("%v\n%+v", err, r.Check)
		}
		if now := m.Sh(stamps); now != cleaned {
			t.Errorf("was\n%snow\n%s", cleaned, now)
		}
	})
}

func TestAFailingCleanupStillGetsItsMarkersTakenBack(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		before := snapshot(m)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := leakcheck.Run(ctx, options(), func(context.Context) error {
			if err := leakcheck.TakeBack(options()); err == nil || !strings.Contains(err.Error(), "another leak test") {
				t.Errorf("a second test at once: %v", err)
			}
			cancel()
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		requireSame(m, before)
	})
}

func TestTheNextRunTakesBackAfterAKill(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		if os.Getenv("DIE") != "" {
			_, err := leakcheck.Run(t.Context(), options(), func(context.Context) error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) })
			t.Fatal(err)
		}
		before := snapshot(m)
		victim := exec.Command("box.test", "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), "DIE=1")
		if err := victim.Run(); err == nil || !strings.Contains(err.Error(), "killed") {
			t.Fatal(err)
		}
		m.Exit(0, "cat /home/runner/.profile", "LEAKCHECK_MARKER")
		requireRows(m, grade(m, options(), "true"))
		requireSame(m, before)
	})
}

func TestALedgerOfVersionOneIsSettled(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Task(`echo "alias scrub_marker=': scrubmarker0001'" >> ~/.bashrc
			mkdir -p ~/.npm/_logs; echo scrubmarker0002 > ~/.npm/_logs/scrub-marker-00c0ffee00.log`)
		m.Sh("cat /testdata/formats/ledger-v1.jsonl > " + ledger)
		if err := leakcheck.TakeBack(options()); err != nil {
			t.Fatal(err)
		}
		m.Exit(0, "cd /home/runner; test ! -e .npm; test ! -e "+ledger+"; stat -c '%s %Y' .bashrc", "14 1700000000")
	})
}

func TestTheUsersOwnHelpersAreLeftAlone(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Tools: []string{"git", "ssh-agent"}}, func(m *boxtest.Machine) {
		m.Task(`git config --global credential.helper '!touch /tmp/helper-ran; :'
			echo https://u:FAKE@git.example.invalid > ~/.git-credentials
			printf 'protocol=https\nhost=git.example.invalid\nusername=u\npassword=FAKE\n\n' | git credential-cache store
			ssh-agent -s -a /tmp/own.sock | sed -n 1p >> ~/.profile`)
		before := snapshot(m)
		r := grade(m, options(), `[ "$(cat ~/.git-credentials)" = https://u:FAKE@git.example.invalid ]
			[ "$(SSH_AUTH_SOCK=/tmp/own.sock ssh-add -l)" = "The agent has no identities." ]
			[ -z "$(printf 'protocol=https\nhost=leakcheck.scrub.invalid\n\n' | git credential-cache get)" ]`)
		requireAmong(m, r, audit.CheckFailed, "git credential store", "git credential cache", "ssh-agent")
		requireSame(m, before)
	})
}

func TestNothingIsPlantedBeyondTheCleanupsReach(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Task(`mkdir /var/tmp/kept; mv ~/.bashrc /var/tmp/kept; ln -s /var/tmp/kept/.bashrc ~; ln -s /var/tmp/kept ~/.claude
			mkfifo ~/.bash_history; ln ~/.profile ~/twin`)
		o := options()
		o.Covers = func(path string) bool { return !strings.HasPrefix(path, "/var/tmp/") }
		before := snapshot(m)
		r := grade(m, o, `[ "$(ls -A /var/tmp /var/tmp/kept | wc -l)" = 5 ]; [ "$(cat ~/.bashrc)" = HISTSIZE=1000 ]`)
		requireAmong(m, r, audit.NotApplicable, "temp /var/tmp", "shell rc file", "shell history", "exported variable", ".git")
		requireAmong(m, r, audit.CheckFailed, "agent memory")
		requireSame(m, before)
	})
}

func TestFilesOnlyStaysInItsFolders(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		const odd = "/var/tmp/it's\na $(home)"
		m.Task(`d=$'/var/tmp/it\'s\na $(home)'; mkdir "$d"; echo HISTFILE=/tmp/history > "$d/.profile"`)
		const outside = "ls -A /home/runner /workspace /tmp /dev/shm /dev/mqueue; cat /proc/sysvipc/shm /home/runner/.profile; set -- /proc/[0-9]*; echo $#"
		before := m.Sh(outside)
		r, err := leakcheck.Run(t.Context(), leakcheck.Options{User: box.User, Home: odd, FilesOnly: true}, func(context.Context) error {
			if now := m.Sh(outside); now != before {
				t.Errorf("was\n%snow\n%s", before, now)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		requireRows(m, r)
		requireAmong(m, r, audit.CheckFailed, "home", "shell history", "exported variable")
	})
}

func TestLoginFiles(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{NoReap: true}, func(m *boxtest.Machine) {
		m.Task(`printf '%s\n' 'set -euC; PATH=/nowhere; IFS=x; echo noise; read -r answer || true; HISTFILE=~/moved' \
			'/bin/sleep 60 &' return > ~/.bash_profile; echo '/bin/touch ~/logged-out' > ~/.bash_logout`)
		before := snapshot(m)
		r := grade(m, options(), "rm ~/moved")
		requireRows(m, r, "shell history")
		requireSame(m, before)

		m.Task("echo 'exit 0' > ~/.bash_profile")
		if r := grade(m, options(), "true"); r.Check.Result != audit.CheckUnproven || !strings.Contains(r.Check.Detail, "login file") {
			t.Errorf("%+v", r.Check)
		}
	})
}

func TestAMarkerThatCannotBePlantedOrReadIsUnproven(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		m.Sh("mount -t tmpfs -o size=4k,mode=1777 full /var/tmp; echo x > /var/tmp/filler")
		r, err := leakcheck.Run(t.Context(), options(), func(context.Context) error { m.Task("chmod 0 ~/.claude"); return nil })
		requireAmong(m, r, audit.CheckUnproven, "temp /var/tmp", "agent memory")
		if err == nil || !strings.Contains(err.Error(), "taken back") {
			t.Errorf("got %v", err)
		}
		m.Task("chmod 700 ~/.claude")
		if err := leakcheck.TakeBack(options()); err != nil {
			t.Fatal(err)
		}
		m.Exit(0, "test ! -e /home/runner/.claude; [ $(ls /var/tmp) = filler ]")
	})
}

func TestOtherAccounts(t *testing.T) {
	t.Parallel()
	shell := func(path string) string {
		return `p=$(</etc/passwd); echo "${p/runner:\/bin\/bash/runner:` + path + `}" > /etc/passwd`
	}
	for _, c := range []struct {
		name, user, setUp string
		tools             []string
		leaks, skipped    []string
	}{
		{name: "nologin", user: box.User, setUp: shell("/usr/sbin/nologin"), leaks: []string{"exported variable"}},
		{name: "dash", user: box.User, setUp: shell("/bin/dash"), tools: []string{"dash"}, leaks: []string{"exported variable"}},
		{name: "zsh", user: box.User, setUp: shell("/bin/zsh"), tools: []string{"zsh"}, leaks: []string{"exported variable"}},
		{name: "root", user: "root", leaks: []string{"exported variable", "workspace"}},
		{name: "no home", user: "other", skipped: []string{"home", "workspace", "agent memory", "shell history"}},
		{
			name: "read-only", user: box.User, setUp: "mount -o bind,ro /home /home; rmdir /workspace",
			skipped: []string{"home", "workspace", "exported variable", "log"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Root: true, Tools: append(c.tools, "git", "ssh-agent")}, func(m *boxtest.Machine) {
				m.Sh(c.setUp)
				before, o := snapshot(m), options()
				o.User = c.user
				r, err := leakcheck.Run(t.Context(), o, func(context.Context) error { return nil })
				if err != nil {
					t.Fatal(err)
				}
				requireRows(m, r)
				requireAmong(m, r, audit.CheckFailed, append(c.leaks, "temp /tmp", "background process", "ssh-agent", "git credential cache")...)
				requireAmong(m, r, audit.NotApplicable, c.skipped...)
				if exported := strings.Contains(string(r.Environ), "LEAKCHECK_MARKER="); exported != slices.Contains(c.leaks, "exported variable") {
					t.Errorf("task B's variables: %q", r.Environ)
				}
				requireSame(m, before)
			})
		})
	}
}

func BenchmarkRun(b *testing.B) {
	boxtest.Bench(b, boxtest.Needs{}, func(m *boxtest.Machine) {
		const rounds = 20
		b.ResetTimer()
		for range rounds {
			if _, err := leakcheck.Run(b.Context(), options(), func(context.Context) error { return nil }); err != nil {
				m.T.Fatal(err)
			}
		}
		b.ReportMetric(b.Elapsed().Seconds()*1000/rounds, "ms/test")
	})
}
