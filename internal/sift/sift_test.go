package sift

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const home = "/nowhere/home"

// fate says what becomes of the one file of a made-up record, in which a scan has found nothing.
func fate(path string) string {
	path = (&account.User{Home: home}).Expand(path)
	n := tree.Node{Name: filepath.Base(path), Mode: unix.S_IFREG, Size: 1}
	for folder := filepath.Dir(path); n.Name != "/"; folder = filepath.Dir(folder) {
		child := n
		n = tree.Node{Name: filepath.Base(folder), Mode: unix.S_IFDIR}
		n.SetChildren([]tree.Node{child})
	}
	s := Sieve{
		Roots: []tree.Root{{Path: "/", Zone: tree.Restore, Node: &n}}, TaskRoots: []string{"/"},
		Catalogue: rules.NewCatalogue(home, nil, nil), User: &account.User{}, Home: home, Workspaces: []string{"/srv/ws"}, Temp: []string{"/tmp"},
	}
	never := func(string) bool { return false }
	left := s.LeaveOut(nil, never)
	switch {
	case len(left) == 1 && s.Roots[0].Find(path) == nil:
		return "left out"
	case len(s.Unnamed(Secrets{In: func(string) (audit.Finding, bool) { return audit.Finding{}, false }}, never)) == 1:
		return "stops"
	}
	return "stays"
}

func TestNoHistoryOrMemoryOfTheCatalogueIsRecordedUnnamed(t *testing.T) {
	tried := 0
	for _, file := range []string{"agents", "history", "credentials"} {
		var part struct{ Rule []rules.Rule }
		text, _ := os.ReadFile("../../rules/catalogue/" + file + ".toml")
		if err := toml.Unmarshal(text, &part); err != nil {
			t.Fatal(err)
		}
		for _, rule := range part.Rule {
			for _, hit := range rule.Hits {
				if rule.Kind != rules.History && rule.Kind != rules.AgentMemory || hit[0] == '$' || hit == "~/.ssh/known_hosts" {
					continue
				}
				tried++
				if got := fate(hit); got == "stays" || rule.Kind == rules.History && got != "left out" {
					t.Errorf("%s of %s %s", hit, rule.ID, got)
				}
			}
		}
	}
	if tried < 100 {
		t.Errorf("only %d examples were tried", tried)
	}
}

func TestFates(t *testing.T) {
	for want, paths := range map[string][]string{
		"left out": {
			"~/.claude/projects/p/memory/MEMORY.md", "~/.claude/history.jsonl", "~/.codex/state.sqlite", "~/.gemini/tmp/p/GEMINI.md",
			"~/.ssh/known_hosts.old", "~/.npm/_logs/a.log", "/tmp/krb5cc_0", "/tmp/a/node_modules/b",
		},
		"stops": {
			"~/.claude/CLAUDE.md", "~/.claude/skills/vendor/SKILL.md", "~/.codex/AGENTS.md", "~/.config/AGENTS.md", "/srv/ws/.cursor/rules/a.mdc",
			"~/.claude/.credentials.json", "~/.codex/auth.json", "~/.gem/credentials", "~/.aws/credentials", "~/.ssh/id_rsa",
			"~/.gnupg/private-keys-v1.d/a.key", "~/.cache/huggingface/token", "~/.config/gcloud/credentials.db", "/srv/ws/.netrc",
		},
		"stays": {
			"~/.bashrc", "~/.ssh/known_hosts", "~/.ssh/authorized_keys", "~/.ssh/a-cert.pub", "~/.gnupg/pubring.kbx", "~/.npmrc", "~/.claude.json",
			"~/.claude/settings.json", "~/.claude/local/claude", "~/.emacs.d/init.el", "~/.cargo/registry/src/a/id_rsa", "~/go/pkg/mod/a/CLAUDE.md",
			"~/.m2/repository/a/b~", "/opt/tools/a/id_rsa", "/tmp/agent.pid",
		},
	} {
		for _, path := range slices.Sorted(slices.Values(paths)) {
			if got := fate(path); got != want {
				t.Errorf("%s %s, and should be: %s", path, got, want)
			}
		}
	}
}
