package gitindex

import (
	"bytes"
	"os"
	"os/exec"
	"testing"
)

func checkout(t *testing.T, script string) string {
	top := t.TempDir()
	cmd := exec.Command("bash", "-ec", `mkdir -p a/deep; touch a/deep/one a/deep/other 'b c' untracked; add() { git add a 'b c'; };`+script)
	cmd.Dir, cmd.Env = top, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return top
}

func TestReadsWhatGitWrites(t *testing.T) {
	for _, script := range []string{
		"git init -q; add",
		"git init -q; add; git update-index --skip-worktree a/deep/one",
		"git init -q; add; git update-index --index-version 4",
		"git init -q --object-format=sha256; add",
		"git init -q --separate-git-dir=elsewhere; add",
	} {
		tracked, err := Tracked(checkout(t, script))
		if err != nil || string(bytes.Join(tracked, []byte(","))) != "a/deep/one,a/deep/other,b c" {
			t.Errorf("%s: %q, %v", script, tracked, err)
		}
	}
}

func TestAnIndexThatDoesNotSayAllIsAnError(t *testing.T) {
	for _, script := range []string{"git update-index --split-index", "truncate -s 100 .git/index", "rm .git/index; mkfifo .git/index"} {
		if tracked, err := Tracked(checkout(t, "git init -q; add;"+script)); err == nil {
			t.Errorf("%s: %v", script, tracked)
		}
	}
}
