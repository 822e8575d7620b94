package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// TestScript runs each file of testdata/script as root of a box of its own. Beside
// testscript's commands, a script has these. Each SCRIPT is one quoted word for
// bash, which runs it as boxtest.Strict says, and both of its streams go to stdout.
// It finds the script's own files in $WORK, and `not`, `detach` and `await-helpers` on its PATH.
//
//	[!] sh SCRIPT         as root, in /
//	[!] task SCRIPT       as the task user, in /workspace
//	[!] as USER SCRIPT    as "runner" or "other", in /
//	exits CODE SCRIPT     as root; it must end with that code
//	enrol [FLAG]...       scrub init for the task user and /workspace
//	policy FILE           add one of the script's files to the policy, and record nothing
func TestScript(t *testing.T) {
	t.Parallel()
	folder := "../testdata/script"
	if _, err := os.Stat(folder); err != nil {
		folder = "/testdata/script" // in the box
	}
	scripts, err := filepath.Glob(folder + "/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatal("no scripts: ", err)
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			asBoxRoot(t, func(m *boxtest.Machine) {
				m.Sh("mkdir /root/work")
				testscript.Run(t, testscript.Params{Files: []string{script}, WorkdirRoot: "/root/work", Cmds: scriptCommands(m)})
			})
		})
	}
}

func scriptCommands(m *boxtest.Machine) map[string]func(*testscript.TestScript, bool, []string) {
	run := func(ts *testscript.TestScript, as *boxtest.Machine, script string) int {
		out, code := as.Try("WORK=" + ts.Getenv("WORK") + "; " + script)
		fmt.Fprint(ts.Stdout(), out)
		return code
	}
	expect := func(ts *testscript.TestScript, failure bool, as *boxtest.Machine, script string) {
		if code := run(ts, as, script); (code != 0) != failure {
			ts.Fatalf("exit %d", code)
		}
	}
	// command takes exactly so many words, so that a lost quote cannot drop an assertion.
	command := func(words int, negatable bool, body func(*testscript.TestScript, bool, []string)) func(*testscript.TestScript, bool, []string) {
		return func(ts *testscript.TestScript, negated bool, args []string) {
			if words >= 0 && len(args) != words || negated && !negatable {
				ts.Fatalf("wrong usage; see TestScript")
			}
			body(ts, negated, args)
		}
	}
	return map[string]func(*testscript.TestScript, bool, []string){
		"sh": command(1, true, func(ts *testscript.TestScript, negated bool, args []string) { expect(ts, negated, m, args[0]) }),
		"task": command(1, true, func(ts *testscript.TestScript, negated bool, args []string) {
			expect(ts, negated, m.As("runner"), "cd /workspace\n"+args[0])
		}),
		"as": command(2, true, func(ts *testscript.TestScript, negated bool, args []string) {
			expect(ts, negated, m.As(args[0]), args[1])
		}),
		"exits": command(2, false, func(ts *testscript.TestScript, _ bool, args []string) {
			if code := run(ts, m, args[1]); strconv.Itoa(code) != args[0] {
				ts.Fatalf("exit %d, not %s", code, args[0])
			}
		}),
		"enrol": command(-1, false, func(ts *testscript.TestScript, _ bool, args []string) {
			expect(ts, false, m, enrolRunner+" "+strings.Join(args, " "))
		}),
		"policy": command(1, false, func(ts *testscript.TestScript, _ bool, args []string) {
			expect(ts, false, m, "cat "+ts.MkAbs(args[0])+" >> /etc/scrub/runner.toml")
		}),
	}
}
