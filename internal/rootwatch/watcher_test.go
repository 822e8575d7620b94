package rootwatch

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/tree"
)

// The watcher here hears only of closings, which is all that an older kernel tells of a chattr.
func TestAChangedFlagEndsTheVouchingOnAnyKernel(t *testing.T) {
	const root, file = "/opt/disk", "/opt/disk/file"
	boxtest.Run(t, boxtest.Needs{RealRoot: true, Tools: []string{"chattr"}}, func(m *boxtest.Machine) {
		must := func(err error) {
			if err != nil {
				m.T.Fatal(err)
			}
		}
		watch := func() *watcher {
			for last := time.Now(); !tree.Now().After(last); { // until the clock of ctimes has moved on
				time.Sleep(time.Millisecond)
			}
			group, err := openEvents()
			must(err)
			must(group.follow(root, closings))
			w := &watcher{events: group, answer: answer{Roots: []string{root}}}
			w.alive, w.end = context.WithCancelCause(m.T.Context())
			for _, path := range []string{root, file} {
				id, err := identify(path)
				must(err)
				w.identities = append(w.identities, id)
			}
			slices.Sort(w.identities)
			return w
		}
		m.Sh("mkdir /opt/disk; mount -t tmpfs -o size=1m none /opt/disk; cd /opt/disk; touch file other")
		for script, vouches := range map[string]bool{"cat file; ls; chattr +A other": true, "chattr +A file": false, "chattr +A .": false} {
			w := watch()
			m.Sh("cd /opt/disk; " + script)
			if got := len(w.vouch().Roots) > 0; got != vouches {
				m.T.Errorf("after %s, it vouches: %v", script, got)
			}
		}
		w := watch()
		open, err := os.Open(file)
		must(err)
		defer open.Close()
		if len(w.vouch().Roots) == 0 {
			m.T.Error("a file that is merely open has ended the vouching")
		}
		must(open.Chmod(0o600)) // like a flag that is set through a descriptor, it closes nothing
		if len(w.vouch().Roots) > 0 {
			m.T.Error("it vouches for a file that has changed while open")
		}
	})
}
