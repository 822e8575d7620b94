package all

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/variable"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

// variableScope has recorded each of the environments.
func variableScope(t *testing.T, environments ...[]string) *surface.Scope {
	s := &surface.Scope{
		User: &account.User{UID: uint32(os.Geteuid())}, Key: []byte("key"), Login: []string{"EDITOR=it's vi", "PATH=/login/bin"},
		Policy: &rules.Policy{Keep: []rules.Keep{{Variable: "CI_*"}}},
	}
	var items []surface.Item
	for _, s.Environ = range environments {
		listing, err := variable.Surface{Scope: s}.List(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		items = append(items, listing.Items...)
	}
	s.Baseline = map[string][]surface.Item{"variable": items}
	return s
}

func TestVariables(t *testing.T) {
	s := variableScope(t, []string{"A=hunter1", "GONE=1", "PATH=/opt/one:/bin"}, []string{"A=hunter2", "PATH=/opt/two"})
	if stored, _ := json.Marshal(s.Baseline); strings.Contains(string(stored), "hunter") || strings.Contains(string(stored), "/opt") {
		t.Errorf("values in %s", stored)
	}
	for entry, leaked := range map[string]bool{
		"A=hunter1": false, "A=hunter2": false, "A=other": true, "B=hunter1": true, "EMPTY=": true,
		"EDITOR=it's vi": false, "EDITOR=ed": true, "PWD=/x": false, "CI_JOB=1": false, "malformed": false,
		"PATH=/usr/sbin:/opt/two:/login/bin:/opt/one": false, "PATH=/opt/new:/bin": true, "PATH=/bin:": true, "PATH=.": true,
	} {
		s.Environ = []string{entry}
		listing, _ := variable.Surface{Scope: s}.List(t.Context())
		changes := surface.Diff(s.Baseline["variable"], listing.Items)
		if (len(changes) > 0) != leaked {
			t.Errorf("%s: %d changes", entry, len(changes))
		} else if leaked && !strings.Contains(fault.Cure(variable.Surface{Scope: s}.Undo(t.Context(), changes[0])), `eval "$(scrub env)"`) {
			t.Errorf("%s: no cure", entry)
		}
	}
}

func TestEnvScriptInRealShells(t *testing.T) {
	s := variableScope(t, []string{"STAYS=1"})
	s.Environ = []string{
		"STAYS=1", "CI_JOB=1", "TOKEN=hunter2", "EDITOR=hunter3", "PATH=/hunter4:/usr/bin:/bin", "SHELLOPTS=noglob",
		"BASH_FUNC_ls%%=() { echo hunter5; }", "x;echo injected\necho injected=1",
	}
	script, err := variable.EnvScript(s)
	if err != nil || strings.Contains(script, "hunter") || strings.Contains(script, "injected") {
		t.Fatalf("%v\n%s", err, script)
	}
	for _, shell := range []string{"bash", "sh"} {
		cmd := exec.Command(shell, "-ec", `eval "$1"; env`, shell, script)
		cmd.Env = s.Environ[:len(s.Environ)-1]
		output, err := cmd.CombinedOutput()
		lines := strings.Split(string(output), "\n")
		if shell == "sh" { // some pass on names that they cannot touch
			lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "BASH_FUNC_") })
		}
		if text := strings.Join(lines, "\n"); err != nil || strings.Contains(text, "hunter") || strings.Contains(text, "SHELLOPTS") {
			t.Errorf("%s: %v\n%s", shell, err, output)
		}
		for _, want := range []string{"STAYS=1", "CI_JOB=1", "EDITOR=it's vi", "PATH=/usr/bin:/bin"} {
			if !slices.Contains(lines, want) {
				t.Errorf("%s: no %s in\n%s", shell, want, output)
			}
		}
	}
}
