package boxtest_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// bash is the judge: each script has an assertion that is false.
func TestAFalseAssertionFailsTheScriptOrIsRefused(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		for _, script := range []string{
			"not true; true", "not misspelt; true", "false | cat; true", "x=$(false; echo); true",
			"false && true", "! true", "f() { ! true; }; f; true", "(false && true); true", "if true; then ! true; fi",
			"false || false; true", "sh -c 'true; false && true'; true", "sh -ec 'test a = b; true'",
		} {
			if _, code := m.Try(script); code == 0 {
				t.Errorf("%s: succeeded", script)
			}
		}
		m.Sh("not false; for i in 1 2; do test $i = 2 && break; done; if ! true && true; then false; fi; true && sleep 0 & wait")
	})
}

func TestLintRefusesWhatBashWouldIgnore(t *testing.T) {
	for script, why := range map[string]string{
		"! true; true":                          "not COMMAND",
		"! cat a | cat\ntrue":                   "not COMMAND",
		"false || ! true; true":                 "not COMMAND",
		"{ true; ! true; }; true":               "not COMMAND",
		"if true; then :; else ! true; fi; :":   "not COMMAND",
		"case a in a) ! true;; esac; true":      "not COMMAND",
		"for i in 1 2; do ! test $i = 1; done":  "not COMMAND",
		"f() { ! true; true; }; f":              "not COMMAND",
		"x=$(! true; true)":                     "not COMMAND",
		"scrub run -- sh -c '! true; true'":     "not COMMAND",
		"false && true; true":                   "left side",
		"! cat a && ! cat b; sleep 0.1":         "left side",
		`bash -ec "false && echo $x; true"`:     "left side",
		"scrub run -- sh -c 'test -e f; true'":  "without -e",
		"sudo /bin/sh -c 'grep -q a f; exit 0'": "without -e",
		"scrub log | grep -sq a":                "drop -q",
		"scrub log | grep -om1 a | cat":         "-m",
		"x=$(scrub log | head -1)":              "sed -n 1p",
		"scrub log | sed '/a/q'":                "drop the q",
		"echo 'unclosed":                        "cannot be checked",
	} {
		if err := boxtest.Lint(script); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v, want %q", script, err, why)
		}
	}
}
