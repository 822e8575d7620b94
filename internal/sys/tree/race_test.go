package tree_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// noCopies serves a record whose files are all empty.
type noCopies struct{}

func (noCopies) Open(tree.Digest) (io.ReadCloser, error) { return nil, fs.ErrNotExist }

func lookUp(t *testing.T, name string) *account.User {
	t.Helper()
	user, err := account.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	return user
}

// Both folders hold the same names, so a single step through a link or a mount
// would remove or replace a marker.
func TestNothingOutsideIsTouchedWhileFoldersAreSwapped(t *testing.T) {
	least := int64(2000)
	if testing.Short() {
		least = 100
	}
	for name, old := range map[string]bool{"statx": false, "older kernels": true} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
				tree.ForgetStatx(old)
				m.Sh(`mkdir -p /opt/out/sub /workspace/kept/sub; echo precious | tee /opt/out/{f,g,sub/f}
					touch /workspace/kept/{f,sub/f}; chmod -R 777 /workspace`)
				outside := m.Files("/opt/out")
				scope := &tree.Scope{Roots: []tree.Root{{Path: "/workspace", Zone: tree.Restore}}, Who: tree.Access{User: lookUp(t, "runner")}}
				if err := tree.Record(t.Context(), scope, nil, &tree.Tally{}); err != nil {
					t.Fatal(err)
				}
				var done atomic.Bool
				var swaps, mounts atomic.Int64
				var rivals sync.WaitGroup
				other := lookUp(t, "other")
				rivals.Go(func() { _ = spawn.OnThread(other, func() error { swapForLinks(&done, &swaps); return nil }) })
				rivals.Go(func() { swapForMounts(&done, &mounts) })
				enough := func() bool { return swaps.Load() >= least && mounts.Load() >= least/10 }
				for round := int64(0); round < least || !enough() && round < 200_000; round++ {
					diff, err := tree.Compare(t.Context(), scope, tree.Comparison{})
					if err == nil {
						var changes []*tree.Change
						for i := range diff.Changes {
							changes = append(changes, &diff.Changes[i])
						}
						_, err = tree.Undo(t.Context(), anywhere, scope, noCopies{}, changes, nil)
					}
					if err != nil {
						t.Error(err)
						break
					}
				}
				done.Store(true)
				rivals.Wait()
				if !enough() {
					t.Errorf("only %d swaps and %d mounts", swaps.Load(), mounts.Load())
				}
				m.Same("outside the root", outside, m.Files("/opt/out"))
			})
		})
	}
}

// The rivals work without following links themselves, and most of their steps
// lose a race.
func swapForLinks(done *atomic.Bool, swaps *atomic.Int64) {
	for !done.Load() {
		for _, folder := range []string{"/workspace/added", "/workspace/kept"} {
			_ = os.Mkdir(folder, 0o777)
			_ = os.WriteFile(folder+"/g", nil, 0o666) // only root could write the marker
			_ = os.Remove(folder + "/f")
			_ = os.Symlink("/opt/out", "/workspace/link")
			for range 2 {
				if unix.Renameat2(unix.AT_FDCWD, folder, unix.AT_FDCWD, "/workspace/link", unix.RENAME_EXCHANGE) == nil {
					swaps.Add(1)
				}
			}
		}
	}
}

func swapForMounts(done *atomic.Bool, mounts *atomic.Int64) {
	for !done.Load() && (mounts.Load() < 200 || !testing.Short()) {
		_ = os.Mkdir("/workspace/mounted", 0o777)
		if unix.Mount("/opt/out", "/workspace/mounted", "", unix.MS_BIND, "") == nil {
			mounts.Add(1)
			_ = unix.Unmount("/workspace/mounted", unix.MNT_DETACH)
		}
	}
}

func TestRemoveStopsAtAMount(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /opt/out /workspace/d/m; touch /opt/out/f /workspace/d/f; mount --bind /opt/out /workspace/d/m")
		err := tree.Remove(t.Context(), anywhere, "/workspace/d")
		if failure, _ := errors.AsType[tree.Failure](err); failure.Path != "/workspace/d/m" || !errors.Is(err, tree.ErrMounted) {
			t.Errorf("it gave %v", err)
		}
		m.Sh("test -e /opt/out/f -a ! -e /workspace/d/f")
	})
}

func anywhere(string) error { return nil }
