package e2e_test

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// Linux lists no attributes once their names pass 64 KiB.
func TestAnOverlongListOfAttributesGoesWithItsInode(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		flood := func(names ...string) {
			for _, name := range names {
				for i := range 300 {
					if err := unix.Setxattr("/workspace/"+name, fmt.Sprintf("user.%0240d", i), nil, 0); errors.Is(err, unix.EOPNOTSUPP) {
						t.Skip("tmpfs has no user attributes before Linux 6.6")
					} else if err != nil {
						t.Fatal(err)
					}
				}
			}
		}
		m.Sh("mount -t tmpfs -o size=16m,uid=61000,mode=755 none /workspace")
		m.Task("mkdir -p dir/inner holder; echo one | tee file dir/inner/file holder/kept")
		m.Sh(enrolRunner + `; printf '[[keep]]\npath = "/workspace/holder/kept"\nwhy = "test"\n' >> /etc/scrub/runner.toml; scrub baseline update --yes`)
		clean := m.Files("/workspace")

		m.Task("mkdir added; touch dir/left")
		flood("file", "dir", "dir/inner", "added")
		m.Sh("scrub --verify; scrub audit --full")
		m.Same("the scrub", clean, m.Files("/workspace"))

		m.Task("touch left")
		flood("holder", ".")
		m.Exit(1, "scrub --verify", "it holds what has to stay", "it is a mount point")
		m.Sh("test -s /workspace/holder/kept; test -s /workspace/file; test ! -e /workspace/left")
	})
}
