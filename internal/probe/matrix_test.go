package probe

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

func readText(t *testing.T, text string) (Matrix, error) {
	path := filepath.Join(t.TempDir(), "matrix.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadMatrix(path)
}

func TestAVersion1MatrixReadsTheSameFromAnyEditor(t *testing.T) {
	text, err := os.ReadFile("../../testdata/formats/matrix-v1.toml")
	if err != nil {
		t.Fatal(err)
	}
	want := Matrix{
		1, map[string]Expectation{"connect-listed": deny, "send-udp": skip, "write-beside": allow},
		Limits{rules.Duration(3 * time.Second), rules.Duration(time.Second), 256 << 20, 64, 1 << 20},
	}
	for _, text := range []string{string(text), "\ufeff" + strings.ReplaceAll(string(text), "\n", "\r\n")} {
		if got, err := readText(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v, %v", got, err)
		}
	}
}

func TestABadMatrixIsRefusedWithCauseAndCure(t *testing.T) {
	for text, cause := range map[string]string{
		"version = 2\nnew = 1":             "version 2",
		"\n[limit]":                        "line 2",
		"[expect":                          "line 1",
		"expect = 1":                       "line 1",
		"[expect]\nread-markre = 'deny'":   "read-markre",
		"[expect]\nread-marker = 'maybe'":  "maybe",
		"[expect]\ncpu-over = 'observe'":   "observe",
		"[limits]\nmemory = 'lots'":        "lots",
		"[limits]\nmemory = '1TiB'":        "out of range",
		"[limits]\nprocesses = 100000":     "out of range",
		"[limits]\nprocesses = -1":         "out of range",
		"[limits]\ncpu = 5":                "",
		strings.Repeat("# filler\n", 8000): "at most 64KiB",
	} {
		if _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), cause) || fault.Cure(err) == "" {
			t.Errorf("%.40q: want %q, got %v", text, cause, err)
		}
	}
	if _, err := ReadMatrix("/dev/zero"); err == nil {
		t.Error("an endless matrix was read")
	}
}

func TestTheManualListsEveryOperation(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/probe.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range operationNames() {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/reference/probe.md does not mention %s", name)
		}
	}
}
