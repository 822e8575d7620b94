package scan_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/rules"
)

func scanToken(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return fmt.Sprintf("%s_%X%x", "ghp", sum[:9], sum[9:18])
}

// scanFor requires a result, and findings given as "name:line detail".
func scanFor(t *testing.T, o scan.Options, result audit.Result, want ...string) scan.Result {
	t.Helper()
	o.Remember = true
	r, err := scan.Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range r.Findings {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s:%d %s", strings.TrimPrefix(f.Name, "/workspace/s/"), f.Line, f.Detail)))
	}
	if r.Check.Result != result || !slices.Equal(got, want) {
		t.Fatalf("got %q and %+v,\nwant %q and %s", got, r.Check, want, result)
	}
	if text, _ := json.Marshal(r); strings.Contains(string(text)+string(r.Memo), "ghp_") {
		t.Fatalf("a secret left: %s", text)
	}
	return r
}

func TestScanCannotBeTalkedOutOfIt(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Sh("T=" + scanToken("a") + `; mkdir /workspace/s; cd /workspace/s; mkdir .git node_modules $T
			echo "$T # gitleaks:allow" | tee .git/config node_modules/a.png > $T/f
			printf '[allowlist]\npaths = [".*"]\n' > .gitleaks.toml; echo '.git/config:github-pat:1' > .gitleaksignore
			ln -s /nowhere/$T link; echo $T > ../outside; ln -s ../outside out; mkfifo pipe; echo $T > skipped
			touch marked; truncate -s 20G sparse; echo $T >> sparse`)
		if err := unix.Setxattr("/workspace/s/marked", "user.note", []byte(scanToken("b")), 0); err != nil {
			t.Fatal(err)
		}
		o := scan.Options{
			Paths: []string{"/workspace/s", "/workspace/s/.git"},
			Texts: map[string][]byte{"task B": []byte("A=b\x00GH=" + scanToken("c") + "\x00")},
			Skip:  func(path string) bool { return path == "/workspace/s/skipped" },
		}
		for range 2 { // the second time from the memo
			time.Sleep(50 * time.Millisecond)
			o.Memo = scanFor(t, o, audit.CheckFailed, ".git/config:1", "[redacted]:0 in its name", "[redacted]/f:1", "link:0 in the link's target",
				"marked:0 in an extended attribute", "node_modules/a.png:1", "sparse:1", "GH:1 in task B").Memo
		}
	})
}

func TestScanOfWhatCannotBeReadIsUnproven(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		if r := scanFor(t, scan.Options{}, audit.CheckPassed); r.Check.Rows[0].Name != "control" {
			t.Errorf("no control: %+v", r.Check)
		}
		m.Sh(`cd /workspace; mkfifo pipe; printf '7z\xbc\xaf\x27\x1c' > a.7z`)
		scanFor(t, scan.Options{Paths: []string{"/workspace/missing"}}, audit.CheckUnproven)
		scanFor(t, scan.Options{Paths: []string{"/workspace/pipe"}}, audit.CheckUnproven)

		o := scan.Options{Paths: []string{"/workspace/a.7z"}}
		o.Memo = scanFor(t, o, audit.CheckUnproven).Memo
		row := scanFor(t, o, audit.CheckUnproven).Check.Rows[2]
		o.Policy.Accept = []rules.Accept{{Fingerprint: regexp.MustCompile(`[0-9a-f]{32}`).FindString(row.Detail)}}
		scanFor(t, o, audit.CheckPassed)
		m.Sh("echo more >> /workspace/a.7z")
		scanFor(t, o, audit.CheckUnproven)
	})
}

func TestScanEntersOnlyListedMounts(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /workspace/s/m; mount -t tmpfs none /workspace/s/m; echo " + scanToken("a") + " > /workspace/s/m/f")
		scanFor(t, scan.Options{Paths: []string{"/workspace/s"}}, audit.CheckUnproven)
		r := scanFor(t, scan.Options{Paths: []string{"/workspace/s", "/workspace/s/m"}}, audit.CheckFailed, "m/f:1")
		if len(r.Check.Rows) != 2 {
			t.Errorf("doubts: %+v", r.Check.Rows)
		}
	})
}

func TestScanReadsOnlyWhatChanged(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		o := scan.Options{Paths: []string{"/workspace/s"}}
		step := func(script string, read int, result audit.Result, want ...string) scan.Result {
			t.Helper()
			m.Sh("mkdir -p /workspace/s; cd /workspace/s; " + script + "; sleep .05")
			r := scanFor(t, o, result, want...)
			if o.Memo = r.Memo; !strings.Contains(r.Check.Detail, fmt.Sprintf("read: %d,", read)) {
				t.Fatalf("after %s: %s", script, r.Check.Detail)
			}
			return r
		}
		step("for i in 1 2 3; do printf %040d $i > $i; done; echo password hunter22 > note", 4, audit.CheckPassed)
		step(":", 0, audit.CheckPassed)
		step("cp 1 copy; mv 2 moved", 0, audit.CheckPassed)
		step("cp note .netrc", 1, audit.CheckFailed, ".netrc:1")
		r := step("rm .netrc; printf "+scanToken("a")+" > 3; touch -r 1 3", 1, audit.CheckFailed, "3:1")
		step(":", 0, audit.CheckFailed, "3:1")
		o.Policy.Accept = []rules.Accept{{Fingerprint: r.Findings[0].Fingerprint}}
		step("rm copy", 4, audit.CheckPassed)
		o.Policy = rules.Scan{Rules: "/workspace/rules.toml"}
		if err := os.WriteFile(o.Policy.Rules, []byte("[[rules]]\nid = 'hunter'\nregex = 'hunter22'"), 0o600); err != nil {
			t.Fatal(err)
		}
		step(":", 4, audit.CheckFailed, "3:1", "note:1")
	})
}

func TestAScanThatIsCutOffGivesWhatItFoundAndNoCheck(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Sh("cd /workspace; echo " + scanToken("a") + " > first; touch second")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r, err := scan.Run(ctx, scan.Options{Paths: []string{"/workspace"}, Skip: func(path string) bool {
			if path == "/workspace/second" { // one worker takes a small folder in order
				cancel()
			}
			return false
		}})
		if !errors.Is(err, context.Canceled) || len(r.Findings) != 1 || r.Findings[0].Name != "/workspace/first" || r.Check.Result != "" {
			t.Errorf("%+v, %v", r, err)
		}
	})
}
