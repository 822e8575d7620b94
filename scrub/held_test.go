package scrub

import (
	"errors"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestEveryWipeSetsAsideAndSaysSo(t *testing.T) {
	boxtest.Parallel(t)
	apply := func(t *testing.T, m *Machine, only string) (*audit.Report, error) {
		seen, err := m.Audit(t.Context(), AuditOptions{})
		if err != nil {
			return nil, err
		}
		return m.Apply(t.Context(), slices.DeleteFunc(seen.Findings, func(f audit.Finding) bool { return !strings.HasSuffix(f.Name, only) }))
	}
	for name, wipe := range map[string]func(*testing.T, *Machine) (*audit.Report, error){
		"Verify":         func(t *testing.T, m *Machine) (*audit.Report, error) { return m.Verify(t.Context(), VerifyOptions{}) },
		"Leakcheck":      func(t *testing.T, m *Machine) (*audit.Report, error) { return m.Leakcheck(t.Context(), "") },
		"Apply":          func(t *testing.T, m *Machine) (*audit.Report, error) { return apply(t, m, "") },
		"Apply to parts": func(t *testing.T, m *Machine) (*audit.Report, error) { return apply(t, m, ".md") },
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Root: true}, func(box *boxtest.Machine) {
				box.Task("echo old > edited.md")
				m := enrolledInBox(t)
				box.Task("mkdir tree; echo rules > tree/CLAUDE.md; echo new > edited.md")
				box.Sh("echo admin > /workspace/notes.md")
				const files = "cd /workspace; stat -c '%n %U %a %y' *.md tree/*; cat *.md tree/*"
				before := box.Sh(files)
				report, err := wipe(t, m)
				if err != nil {
					t.Fatal(err)
				}
				box.Sh("cd /workspace; test ! -e notes.md -a ! -e tree/CLAUDE.md; grep -x old edited.md")
				if !strings.Contains(strings.Join(report.Warnings, "\n"), "`scrub undo 000001`") {
					t.Errorf("it warns only of %q", report.Warnings)
				}
				result, err := m.Undo(t.Context(), UndoOptions{Run: "000001"})
				if err != nil {
					t.Fatal(err)
				}
				if after := box.Sh(files); after != before {
					t.Errorf("%+v gave\n%s, not\n%s", result, after, before)
				}
			})
		})
	}
}

func TestInspectHeldShowsAFolderAsItWasAndFollowsNoLink(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(box *boxtest.Machine) {
		m := enrolledInBox(t)
		box.Task("mkdir -p d/sub; echo text > d/sub/f; ln -s /etc d/link; truncate -s 1M d/sparse")
		box.Sh("echo admin > /workspace/d/admins")
		if _, err := m.Verify(t.Context(), VerifyOptions{}); err != nil {
			t.Fatal(err)
		}
		box.Task("ln -s /etc d")
		folder, err := m.InspectHeld(t.Context(), "1", "/workspace/d")
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, e := range folder.Entries {
			look, err := m.InspectHeld(t.Context(), e.Run, e.Path)
			if err != nil || look.Folder != e.Folder {
				t.Fatalf("%+v: %+v, %v", e, look, err)
			}
			got = append(got, path.Base(e.Path)+": "+look.Summary+strings.Join(look.Lines, ""))
		}
		if want := []string{"admins: previewadmin", "link: a link to /etc", "sparse: binary, not shown", "sub: a folder"}; !slices.Equal(got, want) {
			t.Errorf("%q, not %q", got, want)
		}
		for _, path := range []string{"/workspace/d/link/passwd", "/workspace/d/passwd", "/workspace/d/../../etc/passwd", "/workspace/d/sub/f/x", "d", ""} {
			if look, err := m.InspectHeld(t.Context(), "1", path); err == nil || Hint(err) == "" {
				t.Errorf("%q: %+v, %v", path, look, err)
			}
		}
	})
}

func TestUninstallNeedsLeaveToDestroyWhatIsHeld(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(box *boxtest.Machine) {
		m := enrolledInBox(t)
		box.Sh("echo admin > /workspace/notes")
		if _, err := m.Verify(t.Context(), VerifyOptions{}); err != nil {
			t.Fatal(err)
		}
		m.Close()
		var shown Removal
		err := Uninstall(t.Context(), Options{User: "runner"}, func(r Removal) (bool, error) {
			shown = r
			return false, nil
		})
		if !errors.Is(err, ErrHeld) || len(shown.Held) != 1 || shown.Held[0].Path != "/workspace/notes" {
			t.Fatalf("%+v: %v", shown, err)
		}
		box.Sh("ls " + shown.PolicyFile + " " + shown.StateDir + "/held/*")
	})
}

func TestApplyBringsBackNoRevokedKey(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(box *boxtest.Machine) {
		box.Task("mkdir ~/.ssh; printf 'ssh-ed25519 AAAA%s\\n' left stays > ~/.ssh/authorized_keys")
		m := enrolledInBox(t)
		box.Task("sed -i /left/d ~/.ssh/authorized_keys; touch residue")
		seen, err := m.Audit(t.Context(), AuditOptions{})
		if err != nil {
			t.Fatal(err)
		}
		applied, err := m.Apply(t.Context(), seen.Findings)
		if err != nil {
			t.Fatal(err)
		}
		box.Task("not grep left ~/.ssh/authorized_keys; test ! -e residue")
		left := slices.DeleteFunc(applied.Findings, func(f audit.Finding) bool { return !f.Remains() })
		if len(left) != 1 || !strings.Contains(left[0].Error, "may have been revoked") {
			t.Errorf("%+v", left)
		}
	})
}
