package e2e_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// confineEnrol enrols "runner" with the given [confine] table, and returns the
// state folder.
func confineEnrol(m *boxtest.Machine, table string) (state string) {
	m.T.Helper()
	state, policy := "/var/lib/scrub/runner", "/etc/scrub/runner.toml"
	m.Sh("scrub init --user runner --workspace /workspace --yes")
	if os.Geteuid() != 0 {
		state = box.Home + "/.local/state/scrub"
		policy = strings.TrimSpace(m.Sh("find " + state + " -name '*.toml'"))
	}
	if table != "" {
		m.Sh("cat >>" + policy + " <<'END'\n[confine]\n" + table + "\nEND\nscrub baseline update --yes")
	}
	return state
}

func TestGoBuildAndGitCommitWorkUnderConfinement(t *testing.T) {
	t.Parallel()
	needs := boxtest.Needs{Scrub: true, Tools: []string{"git"}}
	if !box.Inside() {
		root, err := exec.Command("go", "env", "GOROOT").Output()
		if err != nil {
			t.Fatal(err)
		}
		needs.Lend = map[string]string{"/opt/go": strings.TrimSpace(string(root))}
	}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		confineEnrol(m, "")
		m.Exit(0, `cd /workspace; scrub run --confine -- bash -ec '
			echo "package main; func main() { println(\"built\", 6*7) }" > main.go
			/opt/go/bin/go mod init example.test/hello
			git init -q .; git add .
			git -c user.name=Task -c user.email=task@example.test commit -qm first
			git log --format="committed %s"
			/opt/go/bin/go build -gcflags "all=-N -l -dwarf=false" -o hello .
			./hello'`, "committed first", "built 42")
		m.Sh(`test -z "$(ls -A /workspace)"; test ! -e /home/runner/.cache; scrub audit`)
	})
}

func TestAConfinedRunReachesOnlyItsRoots(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /srv/{data,secret/inner}; echo x | tee /srv/data/f /srv/secret/inner/f; chown -R runner /srv/data /srv/secret/inner")
		m.Task("mkdir in; echo given >in/f")
		confineEnrol(m, `hide = ["/srv/secret"]`+"\n[[keep]]\ngap = '/opt/later'\nwhy = 'no root covers it'")
		m.Sh("install -d -o runner /opt/later")
		const run = "cd /workspace; scrub run --confine --input /workspace/in -- bash -ec "
		m.Exit(0, run+`'id -un; cat in/f /srv/data/f; touch new ~/new /tmp/new /dev/shm/new'`, "runner\ngiven\nx\n")
		for _, script := range []string{"echo >in/f", "echo >/srv/data/f", "chmod 600 /srv/data/f", "touch /opt/later/f"} {
			m.Exit(1, run+"'"+script+"'", "Read-only file system")
		}
		m.Exit(1, run+"'cat /srv/secret/inner/f'", "No such file")
		m.Sh(`test -z "$(ls -A /opt/later)"; grep -x x /srv/data/f`)
	})
}

func TestAConfinedRunCannotTouchStateEvenAsTheSameUser(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m = m.As(box.User)
		m.Sh("scrub init --workspace /workspace --yes")
		const run = "cd /workspace; scrub run --confine -- bash -ec "
		m.Exit(0, run+`'ls -d ~/.local/state/scrub'`)
		m.Exit(2, run+`'ls ~/.local/state/scrub'`, "Permission denied")
		m.Exit(1, run+`'touch ~/.local/state/scrub/x'`, "Read-only")
		m.Exit(1, run+`'mv ~/.local ~/aside'`, "busy")
		m.Sh("scrub audit")
	})
}

func TestACeilingIsInTheReceiptAndLeavesNothingThatLooksComplete(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		state := confineEnrol(m, "processes = 8\ntime = \"10s\"")
		const run = `cd /workspace; scrub run --confine -- bash -c 'echo half >$SCRUB_OUTPUT/result; `
		m.Exit(137, run+`for i in {1..20}; do setsid sleep 600 & done; sleep 600'`, "processes ceiling")
		m.Exit(124, run+`sleep 600'`, "time ceiling")
		m.Sh("! grep -x sleep /proc/[0-9]*/comm")
		for _, ceiling := range []string{"processes", "time"} {
			m.Sh(`grep -rE '"ceiling": ?"` + ceiling + `"' ` + state + "/runs")
		}
		results := strings.Fields(m.Sh("find " + state + " -name result"))
		if os.Geteuid() == 0 && len(results) != 2 { // the task's own user keeps no outputs
			t.Errorf("the outputs are %q", results)
		}
		for _, path := range results {
			if !strings.Contains(path, "incomplete") {
				t.Errorf("%s looks complete", path)
			}
		}
	})
}

func TestAConfinedRunPassesOnSignalsAndCodes(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		confineEnrol(m, "")
		m.Exit(7, "cd /workspace; echo 7 | scrub run --confine -- bash -c 'read n; exit $n'")
		m.Exit(9, `cd /workspace
			coproc { exec scrub run --confine -- bash -c 'trap "exit 9" TERM; echo ready; sleep 600 & wait'; }
			pid=$COPROC_PID; read -u ${COPROC[0]}; kill -TERM $pid; wait $pid`)
		m.Exit(124, "cd /workspace; scrub run --confine --timeout 1s -- sleep 600")
	})
}

func TestAConfinedRunRefusesWhatItCannotEnforce(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"setpriv"}}, func(m *boxtest.Machine) {
		confineEnrol(m, `programs = ["echo"]`)
		m.Exit(0, "cd /workspace; scrub run --confine -- echo it ran", "it ran")
		m.Exit(126, "cd /workspace; scrub run --confine -- id", "programs in [confine]")
		if output := m.Exit(125, "cd /workspace; setpriv --bounding-set -sys_admin --inh-caps -sys_admin scrub run --confine -- echo it ran", "cannot confine", "hint:"); strings.Contains(output, "it ran") {
			t.Errorf("the task ran unconfined:\n%s", output)
		}
	})
}
