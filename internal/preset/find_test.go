package preset

import (
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

func mustFind(t *testing.T, name, dir string) *Runner {
	t.Helper()
	r, err := findNamed(name, dir, "")
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestFindRefuses(t *testing.T) {
	const shell = "[[runners]]\nexecutor = \"shell\"\n"
	const paths = "build-path=~/builds\nhooks-path=hooks\n"
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		for _, c := range []struct{ preset, file, text, cause string }{
			{"github-actions", "r/other", "", "found no github-actions runner"},
			{"github-actions", "r/.runner", "{", "read /home/runner/r/.runner"},
			{"github-actions", "r/.runner", `{"workFolder": ".."}`, "more than jobs' files"},
			{"github-actions", "r/.runner", `{"workFolder": "/tmp"}`, "more than jobs' files"},
			{"gitlab", ".gitlab-runner/config.toml", "concurrent = 4\n" + shell, "4 jobs at once"},
			{"gitlab", ".gitlab-runner/config.toml", "concurrent = 2\n" + shell + "limit = 1\n" + shell + "limit = 1\n", "2 jobs at once"},
			{"gitlab", ".gitlab-runner/config.toml", shell + "builds_dir = \"a\"\n" + shell + "builds_dir = \"b\"\n", "different folders"},
			{"gitlab", ".gitlab-runner/config.toml", "[[runners]]\nexecutor = \"docker\"\n", "found no gitlab runner"},
			{"buildkite", ".buildkite-agent/buildkite-agent.cfg", paths + "spawn=2\n", "several jobs at once"},
			{"buildkite", ".buildkite-agent/buildkite-agent.cfg", "name=a\n", "lacks build-path"},
		} {
			m.Task("cd; mkdir -p $(dirname " + c.file + "); cat >" + c.file + " <<'END'\n" + c.text + "\nEND")
			_, err := findNamed(c.preset, "", "")
			refused(t, err, c.cause)
			m.Task("rm ~/" + c.file)
		}
		m.Task("cd; echo {} >r/.runner; mkdir j; touch j/agent.jar")
		_, err := findNamed("jenkins", "", "")
		refused(t, err, "two runners")
	})
}

func TestAdjustFollowsTheRunnersSettings(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Task(`mkdir work tools ~/r; cd ~/r; ln -s /workspace/work _work; echo '{}' >.runner
			printf 'RUNNER_TOOL_CACHE=/workspace/tools\r\n' >.env; echo 'a.service; reboot' >.service`)
		r := mustFind(t, "github-actions", "")
		p := &rules.Policy{User: r.User, Restore: []string{"~"}, Guard: []string{"/workspace", "/workspace/tools", "/workspace/work/x"}}
		if err := r.Adjust(p); err != nil {
			t.Fatal(err)
		}
		got := [][]string{p.Restore, p.Guard, p.Workspaces, p.Hints.OnRetire}
		want := [][]string{
			{"~", "~/r", "/workspace/tools", "/workspace/work"}, {"/workspace"}, {"/workspace/work"},
			{"systemctl", "stop", "--no-block", "my-runner.service"},
		}
		if !reflect.DeepEqual(got, want) || r.WorkAlias != "/home/runner/r/_work" {
			t.Fatalf("got %q and alias %q", got, r.WorkAlias)
		}
		if _, err := rules.Parse("policy", p.Render()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestInstallLeavesTheOperatorsFilesAlone(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true, Tools: []string{"sudo"}}, func(m *boxtest.Machine) {
		m.Sh(`mkdir -p /var/lib/state /etc/buildkite-agent/hooks; cd /etc/buildkite-agent; echo mine >hooks/pre-exit
			printf 'build-path=/workspace\nhooks-path=hooks\n' >buildkite-agent.cfg; chown -R runner . ; cp /usr/bin/true /opt/scrub`)
		r, advice := mustFind(t, "buildkite", ""), &strings.Builder{}
		e := Enrolment{Program: "/opt/scrub", Policy: "/etc/policy", State: "/var/lib/state"}
		if err := r.Install(e, advice); err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{"hooks/pre-exit exists", "\n/etc/scrub/hooks/runner/pre-exit.sh\n", "A job could delete the hooks"} {
			if !strings.Contains(advice.String(), want) {
				t.Errorf("no %q in\n%s", want, advice)
			}
		}
		m.Sh("echo replaced >/etc/sudoers.d/scrub-runner")
		refused(t, r.Install(e, io.Discard), "scrub did not write it")
		if err := Uninstall(e.State, "runner"); err != nil {
			t.Fatal(err)
		}
		left := strings.Fields(m.Sh("find /etc/{scrub,sudoers.d,systemd,buildkite-agent/hooks} /var/lib/state ! -type d"))
		if !slices.Equal(left, []string{"/etc/sudoers.d/scrub-runner", "/etc/buildkite-agent/hooks/pre-exit"}) {
			t.Fatalf("left %q", left)
		}

		m.Task("cp /usr/bin/true scrub")
		refused(t, r.Check("/workspace/scrub"), "runner can alter /workspace/scrub")
		if err := os.Chown("/workspace/scrub", 0, 0); err != nil {
			t.Fatal(err)
		}
		refused(t, r.Check("/workspace/scrub"), "runner can alter /workspace")
	})
}

func TestSeveralAgentsAreNoticedHoweverTheyAreAskedFor(t *testing.T) {
	for text, want := range map[string]bool{
		"spawn=1 spawn-per-cpu=": false, "spawn= spawn-per-cpu=0": false, "# ExecStart=agent start --spawn 4": false,
		"spawn=2 spawn-per-cpu=": true, "spawn= spawn-per-cpu=1": true, "ExecStart=agent start --spawn 10": true,
		"[Service]\nEnvironment=\"BUILDKITE_AGENT_SPAWN=4\"": true, "BUILDKITE_AGENT_SPAWN_PER_CPU=1": true,
	} {
		if spawnsSeveral(text) != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}

func findNamed(name, dir, user string) (*Runner, error) {
	s, err := lookup(name)
	if err != nil {
		return nil, err
	}
	return s.find(dir, user)
}
