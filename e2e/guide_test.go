package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// The page for CI runners needs systemd, so testdata/machine/checks/runner.sh follows that one.
func TestTheGuideCanBeFollowed(t *testing.T) {
	t.Parallel()
	const (
		enrolled = "scrub init --user runner --workspace /srv/work --yes; "
		leftover = `runuser -u runner -- sh -ec 'git init -q /srv/work; mkdir ~/.claude; echo hurry > ~/.claude/CLAUDE.md
			echo "machine example.com login ci password $(head -c 15 /dev/urandom | base32)" > ~/.netrc'`
	)
	for page, given := range map[string]struct{ reader, before string }{
		"README.md":                 {"runner", leftover},
		"docs/getting-started.md":   {"other", ":"},
		"docs/agents.md":            {"other", ":"},
		"docs/operating.md":         {"other", enrolled + "scrub --verify; echo '# none' > /root/new-keys"},
		"docs/when-a-gate-fails.md": {"other", enrolled + "scrub run -- true"},
	} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			text, _ := os.ReadFile("../" + page) // outside the box; an empty page fails
			needs := boxtest.Needs{Scrub: true, Root: true, Tools: []string{"sudo", "git", "curl", "python3"}, Env: []string{"PAGE=" + string(text)}}
			boxtest.Run(t, needs, func(m *boxtest.Machine) {
				if err := errors.Join(os.WriteFile("/opt/page", []byte(os.Getenv("PAGE")), 0o644), os.Unsetenv("PAGE")); err != nil {
					m.T.Fatal(err)
				}
				m.Sh(`/testdata/runners/sudo.sh; install -d -o runner /srv/work
					echo "other ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/operator; ` + given.before)
				m.As(given.reader).Sh("cd /srv/work; PATH=/usr/local/sbin:$PATH /testdata/guide/follow /opt/page")
			})
		})
	}
}

func TestAGuideThatHasRottedFails(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		for block, complaint := range map[string]string{
			"$ false":                    "exit 1, not 0",
			"$ true # exit 2":            "exit 0, not 2",
			"$ echo a; echo b\nb\na":     "the output lacks: a",
			"$ echo not clean\nclean...": "the output lacks: clean...",
			"":                           "has no commands",
		} {
			m.Exit(1, "printf '%s\\n' '```console' '"+block+"' '```' | grep . > /root/page; /testdata/guide/follow /root/page", complaint)
		}
	})
}
