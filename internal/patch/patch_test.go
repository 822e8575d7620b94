package patch

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func unchanged(lines []string, changed []bool) (kept []string) {
	for i, line := range lines {
		if !changed[i] {
			kept = append(kept, line)
		}
	}
	return kept
}

func longestCommon(a, b []string) int {
	row := make([]int, len(b)+1)
	for _, line := range a {
		above := slices.Clone(row)
		for j := range b {
			row[j+1] = max(row[j], above[j+1])
			if line == b[j] {
				row[j+1] = above[j] + 1
			}
		}
	}
	return row[len(b)]
}

func TestTheEditsAreTheFewest(t *testing.T) {
	lines := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a", "b", "c", "d"}), 0, 200)
	rapid.Check(t, func(t *rapid.T) {
		a, b := lines.Draw(t, "a"), lines.Draw(t, "b")
		removed, added := compare(a, b, new(0))
		kept := unchanged(a, removed)
		if !slices.Equal(kept, unchanged(b, added)) || len(kept) != longestCommon(a, b) {
			t.Fatalf("it keeps %q and %q, and could keep %d", kept, unchanged(b, added), longestCommon(a, b))
		}
	})
}

func TestOnceTheStepsAreSpentTheWorkIsLinearAndTheEditsRight(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := func(count int) (lines []string) {
		for range count {
			lines = append(lines, fmt.Sprint(random.IntN(4)))
		}
		return lines
	}
	for _, sizes := range [][2]int{{50_000, 50_000}, {50_000, 9}, {9, 50_000}, {40, 41}} {
		a, b, steps := noise(sizes[0]), noise(sizes[1]), mostSteps+1
		removed, added := compare(a, b, &steps)
		if !slices.Equal(unchanged(a, removed), unchanged(b, added)) || steps-mostSteps > 50*(len(a)+len(b)) {
			t.Errorf("%v: wrong edits, or too many steps: %d", sizes, steps-mostSteps)
		}
	}
}

func git(t *testing.T, folder, input string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir, cmd.Env, cmd.Stdin = folder, []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(folder)}, strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func put(t *testing.T, path, content string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// Source code has many equal lines, among which a change can be put in many ways.
func TestHunksApplyAndAreAsSmallAsGits(t *testing.T) {
	source, err := os.ReadFile("compare.go")
	if err != nil {
		t.Fatal(err)
	}
	folder, random, lines := t.TempDir(), rand.New(rand.NewPCG(3, 4)), Regular(source, false).lines()
	var ours bytes.Buffer
	writer, wanted := Writer{Out: &ours}, map[string]string{}
	for i := range 200 {
		edited := slices.Clone(lines)
		for range 1 + random.IntN(1+i/4) {
			at, from := random.IntN(len(edited)+1), random.IntN(len(lines)-8)
			edited = slices.Replace(edited, at, min(at+random.IntN(5), len(edited)), lines[from:from+random.IntN(8)]...)
		}
		name := fmt.Sprint(i)
		wanted[name] = strings.Join(edited, "")
		put(t, filepath.Join(folder, "a", name), string(source))
		put(t, filepath.Join(folder, "b", name), wanted[name])
		if err := writer.Add(name, Regular(source, false), Regular([]byte(wanted[name]), false)); err != nil {
			t.Fatal(err)
		}
	}
	gits, _ := git(t, folder, "", "diff", "--no-index", "a", "b") // it exits 1 for a difference
	for _, start := range []string{"\n-", "\n+", "\n"} {
		got, limit := strings.Count(ours.String(), start), strings.Count(gits, start)
		if start == "\n" { // equally few edits can lie further apart
			limit += limit / 100
		}
		if got > limit {
			t.Errorf("%q: %d lines, and at most %d are wanted", start, got, limit)
		}
	}
	if out, err := git(t, filepath.Join(folder, "a"), ours.String(), "apply"); err != nil {
		t.Fatal(err, out)
	}
	for name, want := range wanted {
		if got, err := os.ReadFile(filepath.Join(folder, "a", name)); err != nil || string(got) != want {
			t.Errorf("%s is not as it was edited: %v", name, err)
		}
	}
}

func TestItRefusesTheNamesThatGitDoes(t *testing.T) {
	names := []string{".GIT/x", "a/.git ", ".git./x", "GIT~1", `a\.git`, ".git:x", ".gitmodules", "a/GITMOD~1", ".gitmodules/x", ".gitx", "a.git", "git~2", ".gitignore"}
	for _, name := range names {
		for _, file := range []File{Regular([]byte("x"), false), Link("x")} {
			var out bytes.Buffer
			(&Writer{Out: &out}).write(name, File{}, file)
			said, refusal := git(t, t.TempDir(), out.String(), "apply", "--check")
			if err := (&Writer{Out: &out}).Add(name, File{}, file); (err != nil) != (refusal != nil) {
				t.Errorf("%q, mode %s: %v, and git says %q", name, file.mode, err, said)
			}
		}
	}
}
