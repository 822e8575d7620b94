package tree_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/tree"
)

func TestWhatIsCommittedIsOnTheDisk(t *testing.T) {
	// The box then has a disk of its own, which nothing else syncs.
	boxtest.Run(t, boxtest.Needs{RealRoot: true}, func(m *boxtest.Machine) {
		for _, upper := range []string{"/workspace/moved", "/dev/shm/copied"} {
			for _, files := range []int{2, 100} {
				m.Sh(fmt.Sprintf(`rm -rf /workspace/lower %[1]s; mkdir -p /workspace/lower/kept %[1]s/kept/new; cd %[1]s/kept
					for i in $(seq %[2]d); do echo text > new/$i; done
					echo text > /workspace/lower/kept/linked; ln /workspace/lower/kept/linked . || echo other text > linked`, upper, files))
				how := tree.Commit{Globs: []string{"/workspace/lower/kept/**"}, May: func(string) error { return nil }, Temp: ".temp"}
				failures := how.Apply(t.Context(), upper, "/workspace/lower")
				if len(failures) > 0 {
					t.Fatal(failures)
				}
				wantOnDisk(t, "/workspace/lower/kept/linked")
				for i := range files {
					wantOnDisk(t, fmt.Sprint("/workspace/lower/kept/new/", i+1))
				}
			}
		}
	})
}

func wantOnDisk(t *testing.T, path string) {
	t.Helper()
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var pages unix.Cachestat_t
	err = unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &pages, 0)
	if err != nil {
		t.Skip("this needs cachestat, of Linux 6.5:", err)
	}
	if pages.Dirty+pages.Writeback > 0 {
		t.Fatalf("%s is only in memory: %+v", path, pages)
	}
}
