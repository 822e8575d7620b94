package e2e_test

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func scanToken(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return fmt.Sprintf("%s_%X%x", "ghp", sum[:9], sum[9:18])
}

func TestScanCommand(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		token, runner := scanToken("a"), m.As("runner")
		m.Task("mkdir s clean shut; echo hello > clean/a; echo " + token + " | base64 > s/a; ln -s s link; ln -s " + token + " broken; touch shut/f; chmod 0 shut/f")
		runner.Exit(0, "cd /workspace; scrub scan clean")
		runner.Exit(2, "scrub scan", "no path")
		runner.Exit(2, "scrub scan /workspace/clean /workspace/missing", "nothing was scanned", "hint:")
		runner.Exit(2, "scrub scan /workspace/shut", "permission denied")
		runner.Exit(1, "scrub scan /workspace/broken", "target")
		runner.Exit(2, "scrub scan --policy /workspace/missing /workspace/clean")
		runner.Exit(1, "scrub scan /workspace/link", "/workspace/s/a")
		for _, format := range []string{"text", "json", "sarif", "junit", "markdown"} {
			if out := runner.Exit(1, "scrub scan /workspace/s --format "+format, "github-pat"); strings.Contains(out, token[4:]) {
				t.Errorf("%s shows the secret", format)
			}
		}

		fingerprint := regexp.MustCompile(`"fingerprint": ?"(\w+)"`).FindStringSubmatch(runner.Exit(1, "scrub scan /workspace/s --format json"))[1]
		runner.Exit(1, "scrub scan /workspace/s", fingerprint)
		m.Task(`printf 'user = "runner"\nrestore = ["/workspace"]\n[[scan.accept]]\nfingerprint = "` + fingerprint + `"\nwhy = "a fixture"\n' | tee s/scrub.toml s/policy.toml > accept.toml`)
		runner.Exit(1, "cd /workspace/s; scrub scan .")
		runner.Exit(0, "scrub scan --policy /workspace/accept.toml /workspace/s")
	})
}

func TestVerifyScansKeptPaths(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		m.Task("mkdir ~/logs")
		m.Sh(`scrub init --user runner --workspace /workspace --yes; printf '[[keep]]\npath = "~/logs/**"\nwhy = "logs"\n' >> /etc/scrub/runner.toml`)
		m.Task("echo hello > ~/logs/a; sleep .05")
		m.Exit(0, "scrub --verify --format json", "read: 1,")
		m.Exit(0, "scrub --verify --format json", "read: 0,")
		m.Task("echo " + scanToken("a") + " >> ~/logs/a")
		m.Exit(1, "scrub --verify", "logs/a", "github-pat")
	})
}
