//go:build dist

package e2e_test

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// distBox has what `make dist` made at /dist, and no scrub of its own.
func distBox(t *testing.T, body func(*boxtest.Machine)) {
	t.Helper()
	boxtest.Run(t, boxtest.Needs{Root: true, Tools: []string{"dpkg", "tar"}, Lend: map[string]string{"/dist": os.Getenv("SCRUB_TEST_DIST")}}, body)
}

func TestDistChecksumsCoverBothArchitectures(t *testing.T) {
	distBox(t, func(m *boxtest.Machine) {
		m.Exit(0, "cd /dist; sha256sum -c SHA256SUMS", "amd64.deb: OK", "arm64.deb: OK", "amd64.tar.gz: OK", "arm64.tar.gz: OK")
		for arch, machine := range map[string]string{"amd64": "3e", "arm64": "b7"} {
			m.Exit(0, "dpkg-deb -f /dist/*_"+arch+".deb", "Package: runner-scrub\n", "Conflicts: scrub\n", "Architecture: "+arch+"\n")
			m.Exit(0, "tar -xzOf /dist/*_"+arch+".tar.gz --wildcards '*/bin/scrub' > /opt/scrub; od -An -tx1 -j18 -N1 /opt/scrub", machine)
		}
	})
}

func TestDistTarballRunsTheDemo(t *testing.T) {
	distBox(t, func(m *boxtest.Machine) {
		m.Sh("tar -C /opt --strip-components=1 -xzf /dist/*_" + runtime.GOARCH + ".tar.gz")
		m.Sh("cd /opt/share; ls man/man1/scrub-hook.1 zsh/site-functions/_scrub fish/*/scrub.fish; . bash-completion/completions/scrub; complete -p scrub")
		m.Sh(`version=$(/opt/bin/scrub --version); ls /dist/scrub_"${version##* }"_linux_*`)
		m.Exit(0, "/opt/bin/scrub demo", "clean")
	})
}

func TestDistDebInstallsAndRunsTheDemo(t *testing.T) {
	distBox(t, func(m *boxtest.Machine) {
		const dpkg = "dpkg --root=/opt --log=/dev/null "
		m.Sh("mkdir -p /opt/var/lib/dpkg/{info,updates}; touch /opt/var/lib/dpkg/status; " + dpkg + "-i /dist/*_" + runtime.GOARCH + ".deb")
		m.Exit(0, "zcat /opt/usr/share/man/man1/scrub.1.gz", "verify")
		m.Exit(0, "/opt/usr/bin/scrub demo", "clean")
		m.Sh(dpkg + "-r runner-scrub; test ! -e /opt/usr/bin/scrub")
	})
}

// This one installs into folders of its own, and runs only `scrub --version`.
func TestDistGoInstallsFromALocalRepository(t *testing.T) {
	const module = "github.com/scrub/scrub"
	run := func(env []string, program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(os.Environ(), env...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	dir, commit := t.TempDir(), run(nil, "git", "rev-parse", "HEAD")
	run(nil, "git", "init", "-q", "--bare", "-b", "main", dir+"/repo")
	run(nil, "git", "push", "-q", dir+"/repo", "HEAD:refs/heads/main")
	run([]string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + dir + "/repo.insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOBIN=" + dir, "CGO_ENABLED=0",
	}, "go", "install", "-trimpath", module+"/cmd/scrub@main")
	if version := run(nil, dir+"/scrub", "--version"); !strings.Contains(version, commit[:12]) && !strings.Contains(version, run(nil, "git", "describe", "--always", "--tags")) {
		t.Fatalf("%q is not of commit %s", version, commit)
	}
}
