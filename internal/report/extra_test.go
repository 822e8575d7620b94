//go:build extra

package report

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func through(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed", program)
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	for _, user := range append([]string{"ci", ""}, hostile...) {
		r := sample()
		r.User = user
		if complaints := through(t, string(metrics(r, noon)), "promtool", "check", "metrics"); complaints != "" {
			t.Errorf("user %q: %s", user, complaints)
		}
	}
}

func TestGitHubsRendererFindsNoMarkupInNames(t *testing.T) {
	tags := func(name string) []string {
		html := through(t, written(t, tainted(name), Markdown, Options{All: true}), "cmark-gfm", "--unsafe", "-e", "table", "-e", "autolink", "-e", "strikethrough")
		return regexp.MustCompile(`<[^>]*>`).FindAllString(html, -1)
	}
	want := tags("x")
	if !strings.Contains(strings.Join(want, ""), "<td><code></code></td>") {
		t.Fatalf("no table was rendered: %v", want)
	}
	for _, name := range hostile {
		if diff := cmp.Diff(want, tags(name)); diff != "" {
			t.Errorf("%q changed the page:\n%s", name, diff)
		}
	}
}
