package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// testdata/manual has the Go that each release's manual shows or links, as it was
// released. If it no longer builds, mend the API and not the example.
func TestTheExamplesOfEachReleasedManualStillBuild(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Glob("../testdata/manual/*/*")
	if err != nil || len(examples) == 0 {
		t.Fatal("no examples: ", err)
	}
	build := exec.CommandContext(t.Context(), "go", append([]string{"build", "-o", os.DevNull}, examples...)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
