package preset

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestBuildkitesPathsAreReadAsTheAgentReadsThem(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(*boxtest.Machine) {
		const config = "/srv/agent/buildkite-agent.cfg"
		put(t, config, "build-path: /workspace/$USER#remark\r\nhooks-path=\"${HOME}/hooks\"\r\nplugins-path=/overridden\r\ngit-mirrors-path=$DATA/mirrors\r\n")
		put(t, unitFolder+"/buildkite-agent.service", "[Service]\nUser=runner\nEnvironment=BUILDKITE_PLUGINS_PATH=/srv/plugins\n"+
			"ExecStart=/usr/bin/true start --config="+config+" --tags os=linux\n")
		_, err := findNamed("buildkite", "", "")
		refused(t, err, "$DATA")
		put(t, unitFolder+"/buildkite-agent.service.d/data.conf", "[Service]\nEnvironment=DATA=/srv/data\n")
		r := mustFind(t, "buildkite", "")
		if got := append([]string{r.Work, r.Hooks}, r.Caches...); !slices.Equal(got, []string{"/workspace/runner", "/home/runner/hooks", "/srv/plugins", "/srv/data/mirrors"}) {
			t.Errorf("got %q", got)
		}
		l, err := r.Launch(t.Context(), nil)
		want := "/usr/bin/true start --config=" + config + " --tags os=linux --disconnect-after-job --spawn 1"
		if err != nil || strings.Join(l.Command, " ") != want || !slices.Contains(l.Env, "DATA=/srv/data") {
			t.Errorf("got %+v, %v", l, err)
		}
	})
}

func TestWiringGitLabEditsOnlyItsOwnKeys(t *testing.T) {
	const before = `# Ours.
concurrent = 1
[[runners]]
  name = "boxes"
  executor = "docker"
[[runners]] # the shell
  executor = "shell"
  # Why.
  pre_build_script = """
executor = "no key"
[[runners]]"""
  [runners.custom]
    run_exec = ""
  [runners.cache]
    Type = "s3"`
	for name, text := range map[string]string{"plain": before, "from Windows": "\ufeff" + strings.ReplaceAll(before, "\n", "\r\n")} {
		r := &Runner{User: "runner", Home: "/home/runner", Dir: t.TempDir(), Work: "/work", Caches: []string{"/cache"}}
		put(t, r.Dir+"/config.toml", text)
		if err := wireGitLab(r); err != nil {
			t.Fatal(name, err)
		}
		if faults := gitlabFaults(r, nil); len(faults) > 0 {
			t.Errorf("%s: %q", name, faults)
		}
		if err := unwireGitLab(r); err != nil {
			t.Fatal(name, err)
		}
		got, _ := os.ReadFile(r.Dir + "/config.toml")
		want := strings.NewReplacer("  executor = \"shell\"\n", "  executor = 'shell'\n  builds_dir = '/work'\n  cache_dir = '/cache'\n", "  [runners.custom]\n    run_exec = \"\"\n", "").Replace(before)
		if strings.ReplaceAll(string(got), "\r\n", "\n") != want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
	r := &Runner{Dir: t.TempDir(), Caches: []string{"/cache"}}
	put(t, r.Dir+"/config.toml", `runners = [{executor = "shell"}]`)
	refused(t, wireGitLab(r), "no table for the runner")
}

func TestALinkIsDownWhileTheRunnerSaysSo(t *testing.T) {
	const old = 2 * complaintLasts
	for _, c := range []struct {
		system, line string
		ago          time.Duration
		down, stale  bool
	}{
		{githubName, "2026-01-02 03:04:05Z: Runner connect error: x. Retrying until reconnected.", 0, true, false},
		{githubName, "2026-01-02 03:04:05Z: Runner connect error: x. Retrying until reconnected.", old, true, true},
		{githubName, "2026-01-02 03:04:05Z: Running job: Runner connect error: x", 0, false, false},
		{gitlabName, "WARNING: Checking for jobs... failed    status=couldn't execute POST", 0, true, false},
		{gitlabName, "WARNING: Checking for jobs... failed    status=couldn't execute POST", old, false, false},
		{gitlabName, `ERROR: Runner "x" is unhealthy and will be disabled for 1h0m0s seconds!`, old, true, true},
		{"buildkite", "WARN   agent failed to ping: connection refused (no successful ping yet)", 0, true, false},
		{"buildkite", "WARN   Post \"x\": connection refused (Attempt 1/30 Retrying in 10s)", 0, true, false},
		{"buildkite", "INFO   agent Waiting for instructions...", 0, false, false},
		{"jenkins", "", 0, false, false},
	} {
		link := (&Runner{System: c.system}).Link()
		link.Hear(c.line, time.Now().Add(-c.ago))
		if stale := link.Stale(); stale != c.stale || link.Down() != c.down || link.Stale() {
			t.Errorf("%s, %s ago: stale is %v, and down %v", c.line, c.ago, stale, link.Down())
		}
	}
}
