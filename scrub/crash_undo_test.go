package scrub

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// betweenTasks has a change of each kind that is held in a way of its own, by each kind of maker.
// No two files have the same content.
const betweenTasks = `cd /workspace
	mkdir -p roots/sub mixed; echo r1 > roots/f; echo r2 > roots/sub/f; echo r3 > linked; ln linked again
	echo u1 > mixed/users; echo u2 > users; chown runner: mixed mixed/users users; echo r4 > mixed/roots
	echo edit >> top; rm -r src/a link; echo r5 > link; chmod 750 src/b`

// undoFirst brings back the oldest run that holds anything, and lets nothing give way.
func undoFirst(ctx context.Context, m *Machine) error {
	all, err := m.Held("")
	if err != nil || len(all) == 0 {
		return fmt.Errorf("nothing is held: %w", err)
	}
	r, err := m.Undo(ctx, UndoOptions{Run: all[len(all)-1].Run})
	if err == nil && len(r.Failed)+len(r.InTheWay) > 0 {
		err = fmt.Errorf("%+v", r)
	}
	return err
}

// whereHeld runs a test where things are moved, and where they are copied and sealed. With -short
// it takes only the one that is named.
func whereHeld(t *testing.T, operation, shortWay string, shortStride int, story func(m *boxtest.Machine, reset func()) func(func() bool)) {
	t.Parallel()
	for name, sudo := range map[string]bool{"moved": false, "sealed": true} {
		if testing.Short() && name != shortWay {
			continue
		}
		t.Run(name, func(t *testing.T) {
			atEveryStep(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"sudo"}}, operation, shortStride, func(m *boxtest.Machine) func(func() bool) {
				m.Task(someFiles)
				if sudo {
					m.Sh(`/testdata/runners/sudo.sh; echo "runner ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/runner
						for folder in /usr/local/*/; do [[ $folder = */bin/ || $folder = */sbin/ ]] || mount -t tmpfs -o ro,mode=755 tmpfs $folder; done`)
				}
				m.Sh("scrub init --user runner --workspace /workspace --yes")
				return story(m, func() { m.Sh("scrub --verify; rm -rf " + crashState + "/held") })
			})
		})
	}
}

func TestAScrubThatIsCutShortLosesNothingThatMayBeAnothers(t *testing.T) {
	whereHeld(t, "verify", "moved", 47, func(m *boxtest.Machine, reset func()) func(func() bool) {
		clean := m.Files(box.Workspace)
		return func(attempt func() bool) {
			m.Sh(betweenTasks)
			changed := m.Files(box.Workspace)
			if attempt() {
				m.Same("it said clean", clean, m.Files(box.Workspace))
			}
			m.Sh("scrub --verify")
			m.Same("the next scrub", clean, m.Files(box.Workspace))

			// A scrub that has failed may have filed a part, so all comes back from the runs in turn.
			runs := strings.Fields(m.Sh(`scrub undo --list | sed -n 's/^Run \([0-9]*\).*/\1/p' | sort -u`))
			if len(runs) == 1 {
				m.Sh("scrub undo")
				m.Same("undo", changed, m.Files(box.Workspace))
			}
			var copies []string
			for _, run := range runs {
				m.Sh("scrub undo " + run + " --to /root/copy")
				copies = slices.AppendSeq(copies, maps.Values(m.Files("/root/copy")))
				m.Sh("rm -r /root/copy")
			}
			for name, facts := range changed {
				content := fileContent.FindString(facts)
				if !strings.HasSuffix(clean[name], content) && !strings.Contains(strings.Join(copies, "\n"), content) {
					m.T.Errorf("%s is lost", name)
				}
			}
			reset()
		}
	})
}

func TestAnUndoThatIsCutShortClaimsNothingAndCanBeRepeated(t *testing.T) {
	whereHeld(t, "undo", "sealed", 29, func(m *boxtest.Machine, reset func()) func(func() bool) {
		return func(attempt func() bool) {
			m.Sh(betweenTasks)
			changed := m.Files(box.Workspace)
			m.Sh("scrub --verify")
			if attempt() {
				m.Same("it said done", changed, m.Files(box.Workspace))
			}
			must(m, "undo")
			m.Sh(`find /workspace -name '.scrub-*' -prune -exec rm -r {} +`) // the next scrub would
			m.Same("the next undo", changed, m.Files(box.Workspace))
			reset()
		}
	})
}
