package gitignore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func sh(t *testing.T, folder, script string) string {
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env = folder, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func put(t *testing.T, path, content string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// seen lists the files below top that are not ignored.
func seen(t *testing.T, top string) (paths []string, doubts []error) {
	var walk func(f *Folder)
	walk = func(f *Folder) {
		entries, err := os.ReadDir(f.path)
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range entries {
			old := !strings.HasPrefix(e.Name(), "new")
			switch {
			case e.Name() == ".git":
			case e.IsDir():
				if below := f.Enter(e.Name(), old); below != nil {
					walk(below)
				}
			case !f.Ignores(e.Name(), old):
				paths = append(paths, filepath.Join(f.path, e.Name())[len(top)+1:])
			}
		}
	}
	read := func(path string, _ int64) ([]byte, error) { return os.ReadFile(path) }
	walk(Top(top, Files{Read: read, Doubt: func(err error) { doubts = append(doubts, err) }}))
	slices.Sort(paths)
	return paths, doubts
}

func TestItIgnoresWhatGitDoes(t *testing.T) {
	top, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	folder := func() string { return pick("", "a/", "b/", "a/a/", "a/b/", "é/", "a/a/b/", "b/a/b/") }
	rules := func() (text string) {
		for range 1 + random.IntN(4) {
			text += pick("", "", "!") + pick("", "", "/")
			for i := range 1 + random.IntN(3)*random.IntN(2) {
				text += strings.Repeat("/", min(i, 1)) + pick("a", "a", "b", "*", "**", "***", "?", "??", "*.o", "x.*", "**.o", "[!a]", "[a-b]", "[]x]", "[[:upper:]]*", "[[:punct:]]",
					"é", "{x,y}", `\#`, "#", `\!`, `s\ `, "[", `x\`, `\*`, "x", "")
			}
			text += pick("", "", "/") + pick("\n", "\n", "\r\n", "  \n")
		}
		return text
	}
	sh(t, top, "git init -q")
	put(t, filepath.Join(top, ".git/info/exclude"), "\ufeffy\n")
	var forced []string
	for i := range 400 {
		in := fmt.Sprint(i, "/")
		put(t, filepath.Join(top, in, ".gitignore"), rules())
		put(t, filepath.Join(top, in, folder(), ".gitignore"), rules())
		for j := range 12 {
			path := in + folder() + pick("x", "y", "x.o", "X.c", "{x,y}", "#", "!", "s ", "]", "[", "*", "ü", "\xff")
			put(t, filepath.Join(top, path), "")
			if j == 0 {
				forced = append(forced, path)
			}
		}
	}
	put(t, filepath.Join(top, ".git/forced"), strings.Join(forced, "\x00")+"\x00")
	listed := sh(t, top, "git update-index --add -z --stdin < .git/forced; git ls-files -zco --exclude-standard")
	want := slices.Sorted(strings.SplitSeq(strings.TrimSuffix(listed, "\x00"), "\x00"))
	got, doubts := seen(t, top)
	for _, path := range slices.Concat(got, want) {
		_, ours := slices.BinarySearch(got, path)
		if _, gits := slices.BinarySearch(want, path); ours != gits {
			in, _, _ := strings.Cut(path, "/")
			t.Errorf("%q: git sees it: %t; the rules are %q", path, gits, sh(t, top, "grep -r '' --include=.gitignore "+in))
		}
	}
	if doubts != nil {
		t.Error(doubts)
	}
}

func TestCheckoutsAndTheirIndexes(t *testing.T) {
	const start = `git init -q; printf '*.o\nout\n' > .gitignore; touch old.o new.o; git add .gitignore; commit() { git -c user.name=a -c user.email=a@example.test commit -qm a; }; commit; `
	for script, c := range map[string]struct {
		want   string
		doubts int
	}{
		"git init -q in; touch in/a.o in/b; echo b > in/.git/info/exclude":                                   {"in/a.o", 0},
		"git init -q out; touch out/a":                                                                       {"", 0},
		"git init -q out; (cd out; touch a; git add a; commit; touch b.o); git add -f out":                   {"out/a out/b.o", 0},
		"git worktree add -q in; touch in/a in/b.o in/c.o; echo a > .git/info/exclude; git -C in add -f b.o": {"in/.gitignore in/b.o", 0},
		"git update-index --split-index":                                                                     {"old.o", 1},
		"rm -r .git; echo gitdir: /nowhere > .git":                                                           {"old.o", 1},
		"rm -r .git": {"", 0},
		"mkdir in; touch in/1; seq 10000 > in/.gitignore": {"in/.gitignore in/1", 1},
	} {
		top := t.TempDir()
		sh(t, top, start+script)
		got, doubts := seen(t, top)
		if diff := cmp.Diff(strings.Fields(".gitignore "+c.want), got); diff != "" || len(doubts) != c.doubts {
			t.Errorf("%s: %v\n%s", script, doubts, diff)
		}
	}
}
