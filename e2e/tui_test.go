package e2e_test

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	tuiEnrol  = "scrub init --user runner --workspace /workspace --yes"
	tuiPolicy = "$(ls /etc/scrub/runner.toml ~/.local/state/scrub/*.toml 2>/dev/null)"
	tuiEscape = "\x1b"
)

func tuiToken() string {
	sum := sha256.Sum256([]byte("tui"))
	return fmt.Sprintf("%s_%X%x", "ghp", sum[:9], sum[9:18])
}

// tuiOpen starts the interface and waits for the end of its audit.
func tuiOpen(m *boxtest.Machine, flags string) *terminal {
	m.T.Helper()
	term := startTerminal(m, "exec scrub tui "+flags)
	term.await("dirty")
	return term
}

func TestTUIFindInspectKeepOneScrubTheRestVerify(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		policy := m.Sh("cat " + tuiPolicy)
		m.Task(`echo "export DEPLOY=` + tuiToken() + `" >> ~/.bashrc
			printf 'echo \033]0;owned\007\n' >> ~/.bashrc
			echo 'machine example.test login ci password plum-jam' > ~/.netrc
			echo results > 'bench[1].csv'
			mkdir -p build/deep; touch build/deep/a.o /tmp/left /tmp/` + tuiToken() + `
			setsid sleep 1000 </dev/null >/dev/null 2>&1 &`)

		term := tuiOpen(m, "")
		term.await("credential", "/home/runner/.netrc", "machine example.test [redacted]")
		term.press("/bashrc\r\r", "diff from the baseline", "+export DEPLOY=[redacted]", `+echo \x1b]0;owned\x07`)
		term.press("q/\x15sleep\r", "process sleep (pid", "started", "/sleep 1000")
		term.press("/\x15/tmp/\r", "+ /tmp/[redacted]")
		term.press("/\x15bench\r", "results")
		term.press("p", "Why keep it?")
		term.press("compared between runs\r", "1 to keep")
		term.press("/\x15\rSr", "nothing has happened yet", `why = "compared between runs"`, "full proof of scrub --verify runs")
		m.Sh("test -e /home/runner/.netrc")
		term.press("y", "verdict  clean", "1 kept", "passed   baseline", "passed   back-to-back", "passed   gitleaks")
		term.press("2", "Survivors ·", "compared between runs")
		term.press("4", "000001", "apply", "Run 000002", "back-to-back passed")
		term.press("q")

		output := term.exits(0)
		for _, never := range []string{tuiToken()[4:20], "plum-jam", "\x1b]0;owned"} {
			if strings.Contains(output, never) {
				t.Errorf("%q reached the terminal", never)
			}
		}
		if added, intact := strings.CutPrefix(m.Sh("cat "+tuiPolicy), policy); !intact || !strings.Contains(added, "compared between runs") {
			t.Errorf("the policy became\n%s", added)
		}
		m.Sh(`test "$(ls /workspace)" = 'bench[1].csv'; test ! -e /tmp/left; test ! -e /home/runner/.netrc`)
		m.Exit(1, "grep DEPLOY /home/runner/.bashrc")
		m.Exit(1, "grep -sx sleep /proc/*/comm")
		m.Sh("scrub --verify; test -e '/workspace/bench[1].csv'")
	})
}

func TestTUILeavesWhatIsUnmarkedOrHasChanged(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("mkdir -p x-tree/deep; touch x-same x-swapped x-tree/deep/old unmarked")
		term := tuiOpen(m, "")
		term.press("/x-\rSr", "nothing has happened yet", "The full proof is not run")
		m.Task("echo new > new; mv new x-swapped; echo new > x-tree/deep/new")
		term.press("y", "verdict  dirty", "1 scrubbed · 2 not done", "it has changed or gone since it was shown")
		term.press("q")
		term.exits(1)
		m.Sh("cd /workspace; test ! -e x-same; ls x-swapped x-tree/deep/old x-tree/deep/new unmarked")
	})
}

func TestTUIDoesNotVerifyOverResidueThatWasNeverShown(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("touch shown")
		term := tuiOpen(m, "")
		term.press("Sr", "full proof of scrub --verify runs")
		m.Task("touch later")
		term.press("y", "verdict  dirty", "An audit only")
		term.press("1", "/workspace/later")
		term.press("q")
		term.exits(1)
		m.Sh(`test "$(ls /workspace)" = later`)
	})
}

func TestTUIAcceptsAFileAndKeepsAProcess(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("echo good > tool.conf; setsid sleep 1000 </dev/null >/dev/null 2>&1 &")
		term := tuiOpen(m, "")
		term.press("/tool.conf\ra/\x15sleep\rpour daemon\rr", "Made part of the baseline", `args = ["1000"]`)
		term.press("y", "verdict  clean", "1 kept · 1 accepted")
		term.press("q")
		term.exits(0)
		m.Task("echo bad > tool.conf; setsid sleep 2000 </dev/null >/dev/null 2>&1 &")
		m.Exit(0, "scrub --verify; cat /workspace/tool.conf", "good\n")
		if left := m.Sh(`for p in $(grep -slx sleep /proc/*/comm); do tr '\0' ' ' < ${p%comm}cmdline; done`); left != "sleep 1000 " {
			t.Errorf("still running: %q", left)
		}
	})
}

func TestTUIReadOnlyFollowsTheJournalAndTheWindow(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("touch left")
		term := tuiOpen(m, "--read-only")
		term.press("Sry", "Nothing can be changed")
		term.press("3", "Nothing has happened")
		m.Task("touch came-and-went; rm came-and-went")
		term.await("/workspace/came-and-went", "delete")
		term.resize(160, 50)
		term.press("1", "╮╭─ /workspace/left")
		term.press("q")
		term.exits(1)
		m.Sh("test -e /workspace/left")
	})
}

func TestTUIIsReadOnlyBesideAnIdleServeAndCallsItClean(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir)
		m.Sh("scrub init --preset github-actions --serve --in-place --yes\n" +
			runnerServing + "start; " + runnerServing + "await listening; " + runnerServing + "await waiting")
		term := startTerminal(m, "exec scrub tui")
		term.await("read-only clean")
		term.press("s", "scrub serve has the machine")
		term.press("q")
		term.exits(0)
		m.Sh(runnerServing + "signal TERM; " + runnerServing + "end")
	})
}

func TestTUIOpensAReportFromAnotherMachineWithoutColour(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("echo login > ~/.netrc")
		report := m.Exit(1, "scrub audit --format json")
		m.Sh("scrub uninstall --yes; cat > /tmp/report.json <<'END'\n" + report + "\nEND")
		term := startTerminal(m, "NO_COLOR=yes exec scrub tui --report /tmp/report.json")
		term.await("dirty", "/home/runner/.netrc", "A report holds names, never contents")
		term.press("s", "this is a saved report")
		term.press("q")
		if colour := regexp.MustCompile(`\x1b\[([\d;]*;)?(3[0-8]|9[0-7])[\d;]*m`).FindString(term.exits(1)); colour != "" {
			t.Errorf("%q under NO_COLOR", colour)
		}
		if said := startTerminal(m, "scrub tui --report /etc/passwd").exits(2); !strings.Contains(said, "not a scrub report") {
			t.Errorf("for a file that is no report: %s", said)
		}
	})
}

func TestTUIShowsKnownResidueWithoutABaseline(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task("echo 'machine example.test password plum-jam' > ~/.netrc")
		term := tuiOpen(m, "--user runner")
		term.await("/home/runner/.netrc", "machine example.test [redacted]")
		term.press("s", "there is no baseline")
		term.press("q")
		term.exits(1)
	})
}

func TestTUIHoldsTheLockAndRestoresTheTerminalOnASignal(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("touch left")
		term := tuiOpen(m, "")
		term.press("Sr", "nothing has happened yet")
		m.Exit(2, "scrub --verify")
		if err := term.cmd.Process.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		term.exits(2)
		m.Sh("test -e /workspace/left; scrub --verify")
	})
}

func TestTUIWithoutATerminalPointsToAudit(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Exit(2, "scrub tui", "needs a terminal", "scrub audit")
		for _, script := range []string{"scrub tui </dev/null", "scrub tui >/dev/null", "TERM=dumb scrub tui"} {
			if said := startTerminal(m, script).exits(2); !strings.Contains(said, "scrub audit") {
				t.Errorf("%s: %s", script, said)
			}
		}
	})
}

// A query would stall a CI job, whose pty never answers. And the "tmux" that a
// library would ask instead may be a task's.
func TestNoOtherCommandQueriesTheTerminal(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Sh(`mkdir /workspace/bin; printf '#!/bin/sh\necho asked tmux >/dev/tty\n' > /workspace/bin/tmux; chmod +x /workspace/bin/tmux`)
		output := startTerminal(m, `export TMUX=/nonexistent,1,0 PATH=/workspace/bin:$PATH
			scrub --help; `+tuiEnrol+`
			scrub; scrub audit; scrub --verify; scrub survivors; scrub env; scrub log; scrub baseline show; scrub scan /workspace
			scrub run -- sh -c 'echo "the task has $TERM"'`).exits(0)
		if rest := regexp.MustCompile(`\x1b\[[\d;]*[mK]`).ReplaceAllString(output, ""); strings.Contains(rest, tuiEscape) || strings.Contains(rest, "asked tmux") {
			t.Errorf("more than colour was sent:\n%q", rest)
		}
		if !strings.Contains(output, "the task has xterm-256color") {
			t.Errorf("TERM was lost:\n%s", output)
		}
	})
}

func TestTUIOpensAnAddedFolderAndShowsWhatATaskReachedFor(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol + `; scrub run --tripwire /etc/passwd --allow example.invalid:443 -- bash -c 'cat /etc/passwd
			exec 3<>/dev/tcp/127.0.0.1/${https_proxy##*:}; printf "CONNECT other.invalid:443 HTTP/1.1\r\n\r\n" >&3; read <&3'`)
		m.Task("mkdir -p build/deep; echo 'made by " + tuiToken() + "' > build/deep/note")
		term := tuiOpen(m, "")
		term.press("G", "deep/")
		term.press("l", "In /workspace/build", "note")
		term.press("l", "In /workspace/build/deep", "made by [redacted]")
		term.press("hh", "worst first")
		term.press("4\r", "/etc/passwd was opened", "other.invalid:443: 1 REFUSED")
		term.press("qq")
		term.exits(1)
	})
}
