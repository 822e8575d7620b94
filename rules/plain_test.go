package rules

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryPlainEntryRefinesACredentialRule(t *testing.T) {
	for _, p := range builtin().Plain {
		refines := slices.ContainsFunc(builtin().Rule, func(r Rule) bool { return r.ID == p.Rule && r.Kind == Credential })
		otherKind := p.Kind != Credential && slices.Contains(Kinds(), p.Kind)
		if !refines || !otherKind || p.Severity.Rank() == 0 || !strings.HasSuffix(p.Risk, ".") {
			t.Errorf("%+v", p)
		}
	}
}

func TestContentExplainsAFileWithoutASecret(t *testing.T) {
	const clone = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://example.test/a\n\n# ours\n[branch \"main\"]\n\tremote = origin\n"
	c := NewCatalogue(exampleHome, []Rule{{ID: "dotenv", Paths: []string{"**/.env"}}}, exampleVariable)
	for _, test := range []struct{ path, content, want string }{
		{"/ws/.git/config", clone, "workspace low"},
		{"/ws/.git/config", "\ufeff" + strings.ReplaceAll(clone, "\n", "\r\n"), "workspace low"},
		{"/ws/.git/config", clone + "[core]\n\thooksPath = /tmp\n", "persistence high"},
		{"/ws/.git/config", clone + "[core] fsmonitor = x\n", "persistence high"},
		{"/ws/.git/config", clone + "[alias]\n\tname = !x\n", "persistence high"},
		{"/ws/.git/config", "cut off", "persistence high"},
		{exampleHome + "/.gitconfig", "[user]\n\tname = a\n", "home low"},
		{"/ws/secrets.yaml", "", "workspace medium"},
		{"/ws/.claude/secrets.yaml", "", "agent-memory high"},
		{"/ws/.npmrc", "save-exact=true\n", "workspace low"},
		{"/ws/.npmrc", "registry=https://example.test\n", "persistence high"},
		{exampleHome + "/.aws/config", "", "persistence high"},
		{exampleVariable("AWS_CONFIG_FILE"), "", "persistence high"},
		{exampleHome + "/.aws/credentials", "", ""},
		{exampleHome + "/.ssh/a.pub", "", "home low"},
		{exampleHome + "/.ssh/a", "", ""},
		{exampleHome + "/.netrc", "", ""},
		{"/ws/.env", "", ""}, // the policy's rule
	} {
		got := ""
		content := func() ([]byte, bool) {
			if test.content == "cut off" {
				return []byte(clone), false
			}
			return []byte(test.content), true
		}
		if rule := c.WithoutSecret(c.File(test.path).ID, test.path, content); rule != nil {
			got = string(rule.Kind) + " " + string(rule.Severity)
		}
		if got != test.want {
			t.Errorf("%s with %q: got %q, want %q", test.path, test.content, got, test.want)
		}
	}
}

func TestUsualUndoesAMove(t *testing.T) {
	env := map[string]string{"PGPASSFILE": "/run/a", "GH_CONFIG_DIR": "/both", "DOCKER_CONFIG": "/both", "CODEX_HOME": exampleHome}
	c := NewCatalogue(exampleHome, nil, func(name string) string { return env[name] })
	for path, want := range map[string]string{
		"/run/a": exampleHome + "/.pgpass", "/run/ab": "/run/ab", exampleHome + "/.netrc": exampleHome + "/.netrc",
		"/both/hosts.yml": exampleHome + "/.config/gh/hosts.yml", "/both/config.json": exampleHome + "/.docker/config.json",
	} {
		if got := c.Usual(path); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}
