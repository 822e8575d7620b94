package e2e_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestRunBehavesAsIfTheCommandRanAlone(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		got := m.Exit(7, `cd /workspace; exec 7< /etc/passwd; export LEAK=1 NAMED=2
echo in | scrub run --env NAMED --env GIVEN=3 sh -c 'echo $(id -un) $PWD $(cat) "$LEAK" $NAMED $GIVEN $(ls /proc/self/fd); touch left; exit 7'`)
		const held = "scrub: the task failed, so its files were set aside; `scrub undo 000001 --to DIR` copies them\n"
		if got != "runner /workspace in  2 3 0 1 2 3\n"+held {
			t.Errorf("the output is %q", got)
		}
		m.Exit(0, "test ! -e /workspace/left; cd /root; chmod 700 .; scrub run -- pwd", "/workspace")
		m.Exit(137, "scrub run -- sh -c 'kill -9 $$'")
		m.Exit(127, "scrub run -- no-such-program", "not found")
		m.Exit(126, "scrub run -- /etc/passwd")
		m.Exit(125, "scrub run --env UNSET -- true", "not set")
		m.Exit(0, "scrub run -- echo through > >(cat); wait $!", "through")
		m.Exit(42, lifeFunctions+`scrub run -- sh -c 'trap "exit 42" TERM; touch /tmp/up; sleep 60 & wait' &
await 'test -e /tmp/up'; scrub log > /dev/null; kill $!; wait $!`)
		m.Exit(0, "scrub audit; scrub log last", "SIGTERM")
	})
}

func TestATaskOfAnotherUserGetsNoneOfTheCallersKeys(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"keyctl"}}, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		m.Exit(0, `key=$(keyctl add user theirs private @s)
scrub run -- sh -c "! keyctl print $key && keyctl print \$(keyctl add user own mine @u)"; keyctl print $key; scrub audit`, "mine\nprivate\n")
	})
}

func TestRunFailsIfTheMachineIsNotCleanAfterwardsOrBefore(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /opt/data; touch /opt/data/theirs")
		lifeEnrol(m, "")
		m.Exit(125, "scrub run -- touch /opt/data/merger", "/opt/data/merger")
		lifeLacks(t, m.Exit(125, "scrub run -- echo started", "did not run"), "merger", "started")
		m.Sh("rm /opt/data/merger; scrub run -- true")
	})
}

func TestRunSharesTheTerminal(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		m.Sh(`echo 'trap "echo INT; hit=1" INT; trap "echo resumed" CONT; test -t 0 && echo up-$TERM
until [ "$hit" ]; do sleep .05; done; until read l; do :; done; sleep .3; exit 5' > /opt/task`)
		shell := m.Command(t.Context(), "TERM=dumb HISTFILE= exec bash --norc -i")
		tty, err := pty.Start(shell)
		if err != nil {
			t.Fatal(err)
		}
		defer tty.Close()
		watchdog := time.AfterFunc(5*time.Minute, func() { _ = shell.Process.Kill() })
		defer watchdog.Stop()
		var screen []byte
		for _, step := range [][2]string{
			{"scrub run -- bash /opt/task\n", "up-dumb"}, {"\x1a", "Stopped"},
			// fg names the job before it hands over the terminal, so only the task can tell that it has it.
			{"fg; echo code-$?\n", "resumed"}, {"\x03", "INT"}, {"line\n", "code-5"},
			// Ctrl-C ends a loop, as it would without scrub.
			{"for i in 1 2; do scrub run -- sh -c \"echo round-$i; exec sleep 30\"; done\n", "round-1"}, {"\x03", "# "},
		} {
			from := len(screen)
			fmt.Fprint(tty, step[0])
			for chunk := make([]byte, 4096); !strings.Contains(string(screen[from:]), step[1]); {
				n, err := tty.Read(chunk)
				if screen = append(screen, chunk[:n]...); err != nil {
					t.Fatalf("no %q on\n%s", step[1], screen)
				}
			}
		}
		fmt.Fprint(tty, "exit\n")
		_, _ = io.Copy(io.Discard, tty)
		_ = shell.Wait()
		if text := string(screen); strings.Count(text, "INT") != 1 || strings.Contains(text, "round-2") {
			t.Errorf("the screen shows\n%s", text)
		}
	})
}

func TestRunEndsTheWholeTreeAndMarksWhatWasCutOff(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		m.Sh("mkdir /opt/in; echo data > /opt/in/f")
		lifeEnrol(m, "")
		m.Exit(0, lifeFunctions+`pid=$(scrub run --input /opt/in -- bash -c 'cp $SCRUB_INPUT/f $SCRUB_OUTPUT; echo `+lifeNewToken+` > $SCRUB_OUTPUT/t
setsid sleep 300 & echo $!; until grep -qx sleep /proc/$!/comm; do sleep .01; done'); gone $pid; cmp /opt/in/f `+lifeRuns+`/000001/outputs/f`, "hold a secret: t:1", "000001/outputs")
		lifeLacks(t, m.Exit(0, "scrub log 1 --all", "/opt/in (files: 1)", "sleep (pid"), "ghp_")
		m.Exit(1, "scrub run -- test -e "+lifeRuns+"/000001/outputs/f")
		m.Exit(124, `scrub run --timeout 5s -- sh -c 'trap "" TERM; echo half > $SCRUB_OUTPUT/f; setsid sleep 300 & sleep 300'`, "incomplete")
		m.Sh("test -e " + lifeRuns + "/000003/outputs.incomplete/f; scrub audit")
		m.Exit(125, "mkdir /workspace/in; scrub run --input /workspace/in -- true", "would wipe it")
		m.Sh("test -d /workspace/in")
	})
}

func TestATaskKilledWithItsScrubIsCleanedByTheNextBegin(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		token := rand.Text()
		m.Exit(0, lifeFunctions+`KEY=`+token+` scrub run --secret KEY -- sh -c 'echo half > $SCRUB_OUTPUT/f; echo $KEY > ~/.netrc
setsid sleep 300 & echo $! $$ > /tmp/p; mv /tmp/p /tmp/pids; wait' &
await 'test -e /tmp/pids'; read daemon task < /tmp/pids; kill -9 $!; wait $! || true; await "gone $task"
scrub audit > /root/audit || grep -q 'KEY .* still live' /root/audit
scrub begin; gone $daemon; test ! -e /home/runner/.netrc; test -z "$(ls /var/tmp)"; scrub --verify
test -e `+lifeRuns+`/000001/outputs.incomplete/f; test -z "$(grep -rl `+token+` /var/lib/scrub)"`, "KEY (run 000001) is still live")
	})
}

func TestRunRevokesItsTokensHoweverItEnds(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		token := rand.Text()
		var revoked atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+token {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			revoked.Add(1)
			w.WriteHeader(http.StatusNoContent)
		}))
		defer server.Close()
		lifeEnrol(m, "[[revoke]]\nsecret = 'KEY'\nkind = 'github'\nurl = '"+server.URL+"'")
		run := "KEY=" + token + " scrub run --secret KEY "
		lifeLacks(t, m.Exit(3, run+"-- sh -c 'test -n $KEY && exit 3'")+m.Exit(124, run+"--timeout 200ms sleep 9")+m.Sh("scrub audit"), "still live")
		m.Sh("scrub run -- sh -c 'echo " + token + " > ~/.netrc'") // merely found
		if revoked.Load() != 2 {
			t.Errorf("it was revoked %d times", revoked.Load())
		}
		m.Exit(125, "KEY=other scrub run --secret KEY -- true", "still live", "503")
	})
}

func TestRunCarriesOnlyWhatIsAskedFor(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		const run = "scrub run --carry 'notes=~/n' -- bash -ec "
		m.Exit(0, run+"'mkdir ~/n; echo one > ~/n/AGENTS.md'", "AGENTS.md")
		m.Sh("scrub run -- test ! -e /home/runner/n; scrub run --team other --carry 'notes=~/n' -- test ! -e /home/runner/n")
		m.Sh(run + "'echo two >> ~/n/AGENTS.md'")
		m.Exit(0, run+"'echo "+lifeNewToken+" > ~/n/t'", "was not saved", "holds a secret")
		m.Exit(0, "KEY="+rand.Text()+" scrub run --secret KEY --carry 'notes=~/n' -- sh -c 'echo $KEY > ~/n/t'", "was not saved", "the value of KEY")
		m.Exit(137, run+"'echo half >> ~/n/AGENTS.md; kill -9 $$'", "was not saved")
		if got := m.Sh(run + "'cat ~/n/*' 2> /dev/null; scrub run --carry notes@1=/tmp/x -- cat /tmp/x/AGENTS.md 2> /dev/null"); got != "one\ntwo\none\n" {
			t.Errorf("the tasks read %q", got)
		}
		m.Exit(125, "scrub run --carry notes=/etc/n -- true", "does not wipe there")
		m.Exit(125, "scrub run --carry ../x=/tmp/n -- true", "NAME=PATH")
	})
}

func TestAConfinedRunsReceiptNamesItsCeiling(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /workspace/in")
		lifeEnrol(m, "[confine]\ntime = '10s'")
		m.Exit(9, `scrub run --confine --input /workspace/in -- sh -c 'touch /workspace/ok && ! touch $SCRUB_INPUT/f && echo x > $SCRUB_OUTPUT/f && exit 9'`)
		m.Exit(124, "scrub run --confine -- sh -c 'echo half > $SCRUB_OUTPUT/f; setsid sleep 300 & sleep 300'")
		m.Exit(0, "test -e "+lifeRuns+"/000001/outputs/f; scrub audit; scrub log last --format json", `"ceiling": "time"`, "outputs.incomplete")
		m.Exit(42, lifeFunctions+`scrub run --confine -- sh -c 'trap "exit 42" TERM; touch /tmp/up; sleep 60 & wait' &
await 'test -e /tmp/up'; kill $!; wait $!`)
	})
}

func TestTwoHundredRunsLeaveNoGrowth(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "[task]\nkeep_runs = 5")
		rounds := 200
		if testing.Short() {
			rounds = 20
		}
		const measure = `await-helpers; find / /dev/shm -xdev | wc -l; set -- /proc/[0-9]*; echo $#; du -sb --exclude runs /var/lib/scrub`
		runs := func(count int) (files, processes, bytes int) {
			said := m.Sh(fmt.Sprintf(`for i in $(seq %d); do
scrub run --carry n=/tmp/n -- sh -c "echo $i | tee /tmp/n ~/f$i > \$SCRUB_OUTPUT/f; sleep 60 &" 2> /root/out || { cat /root/out; exit 1; }
done
`, count) + measure)
			if _, err := fmt.Sscan(said, &files, &processes, &bytes); err != nil {
				t.Fatal(err, said)
			}
			return files, processes, bytes
		}
		const digits = 256 // that counters and times may gain
		files, processes, bytes := runs(6)
		filesNow, processesNow, bytesNow := runs(rounds - 6)
		if filesNow != files || processesNow != processes || bytesNow > bytes+digits {
			t.Errorf("files, processes and bytes went from %d, %d and %d to %d, %d and %d", files, processes, bytes, filesNow, processesNow, bytesNow)
		}
		m.Exit(0, "for i in 1 2 3 4 5 6; do scrub --verify > /dev/null; done; ls "+lifeRuns+" | xargs",
			fmt.Sprintf("%06d %06d %06d %06d %06d\n", rounds-3, rounds-2, rounds-1, rounds, rounds+1))
	})
}

func TestATaskOfAnotherUserCanOpenTheCallersPipesByName(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		for _, flag := range []string{"", "--confine"} {
			got := m.Sh("cd /workspace; set -o pipefail; echo in | { scrub run " + flag + " -- sh -ec 'cat /dev/stdin > /dev/stdout; echo err > /dev/stderr' 2>&1\n" +
				"stat -Lc %u /dev/stdin /dev/stdout; } | cat")
			if got != "in\nerr\n0\n0\n" {
				t.Errorf("with %q the output is %q", flag, got)
			}
		}
	})
}

func TestAnOutputThatALeftoverProcessWasWritingIsIncomplete(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		m.Exit(125, `scrub run --carry w=/tmp/w -- bash -c 'echo work > /tmp/w; (echo part; sleep 60; echo rest) > $SCRUB_OUTPUT/log & until test -s $SCRUB_OUTPUT/log; do sleep .01; done'`, "incomplete", "still writing")
		m.Sh("scrub run --carry w=/tmp/w -- grep work /tmp/w")
		lifeLacks(t, m.Sh(`scrub run -- bash -c 'echo all > $SCRUB_OUTPUT/log; exec 3< $SCRUB_OUTPUT/log; sleep 60 &'`), "incomplete")
	})
}

func TestASecretOfNoKnownShapeIsMaskedInNames(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		token := rand.Text()
		out := m.Exit(125, "cd /workspace; KEY="+token+" scrub run --secret KEY --carry n=/tmp/n -- sh -c 'mkdir /tmp/n; touch $KEY $SCRUB_OUTPUT/$KEY /tmp/n/$KEY'",
			"the outputs hold a secret: [redacted] (the value of KEY)", "bundle n was not saved")
		lifeLacks(t, out+m.Exit(0, "scrub log last; cat "+lifeRuns+"/*/*.json*", "/workspace/[redacted]"), token)
	})
}

func TestEachRevocationOfASecretRuns(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		entry := "[[revoke]]\nsecret = 'KEY'\nkind = 'command'\ncommand = "
		lifeEnrol(m, entry+"['touch', '/root/first']\n"+entry+"['test', '-e', '/root/works']\n"+entry+"['touch', '/root/third']")
		m.Exit(125, "KEY=one scrub run --secret KEY -- true", "still live")
		lifeLacks(t, m.Sh("rm /root/first /root/third; touch /root/works; KEY=two scrub run --secret KEY -- true"), "still live")
	})
}

func TestACarriedCheckoutsInstructionsAreNotLostAmongGitsFiles(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		lifeEnrol(m, "")
		out := m.Exit(0, "scrub run --carry w=/tmp/w -- sh -c 'git init -q /tmp/w; cd /tmp/w; touch AGENTS.md CLAUDE.md .git/hooks/pre-push'",
			"w/AGENTS.md", "w/CLAUDE.md", "w/.git/hooks/pre-push")
		lifeLacks(t, out, "HEAD", ".sample")
	})
}
