package e2e_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Each round starts from the tree that the last one left, so one seed decides them all.
func TestAnyTreeComesBackFromAnyChanges(t *testing.T) {
	t.Parallel()
	rounds := 200
	if testing.Short() {
		rounds = 15
	}
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		seed := m.Seed()
		for round := range rounds {
			v := &vandal{Rand: rand.New(rand.NewPCG(seed, uint64(round)))}
			v.strikeAsRunner(m, 80)
			scrub.Sh("scrub baseline update --yes")
			before := m.Files("/workspace")
			v.shuts = true
			v.log = append(v.log, "-- the baseline was recorded here")
			v.strikeAsRunner(m, 1+v.IntN(50))
			out, code := scrub.Try("scrub --verify")
			if differences := before.Differences(m.Files("/workspace")); code != 0 || len(differences) > 0 {
				m.T.Fatalf("round %d: exit %d\n%s\n%s\n%s", round, code, strings.Join(differences, "\n"), out, strings.Join(v.log, "\n"))
			}
		}
	})
}

// The vandal here is another process, which works through the task's own root folder.
func TestNoChangeToAnyTreeOutlivesAFreshTask(t *testing.T) {
	t.Parallel()
	rounds := 100
	if testing.Short() {
		rounds = 8
	}
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; mkdir /run/go; printf '[[keep]]\npath = "/workspace/kept/**"\nwhy = "test"\n' >> ` + runnerPolicy)
		seed := m.Seed()
		for round := range rounds {
			v := &vandal{Rand: rand.New(rand.NewPCG(seed, uint64(round)))}
			v.strikeAsRunner(m, 80)
			m.Task("test -d kept -a ! -h kept || { rm -f kept; mkdir kept; }")
			// A kept name that goes would change the link count of a file that is not kept.
			m.Sh("cd /workspace; cp -a kept apart; rm -rf kept; mv apart kept; scrub baseline update --yes --all")
			before := m.Files("/workspace")
			m.Sh(`rm -f /run/go/* /root/code; { scrub run --fresh -- sh -c 'until test -e /run/go/end; do sleep .01; done' && echo 0 > /root/code || echo $? > /root/code; } > /root/out 2>&1 &`)
			v.view = "/proc/" + strings.TrimSpace(m.Sh("until pgrep -u runner -x sleep > /dev/null; do sleep .01; done; pgrep -u runner -of 'until test'")) + "/root"
			v.strikeAsRunner(m, 1+v.IntN(80))
			seen := m.Sh(listKept(v.view))
			out := m.Sh("touch /run/go/end; until test -s /root/code; do sleep .01; done; cat /root/out /root/code")
			differences := slices.DeleteFunc(before.Differences(m.Files("/workspace")), func(line string) bool { return strings.HasPrefix(line, `"/kept`) })
			if kept := m.Sh(listKept("")); !strings.HasSuffix(out, "\n0\n") || len(differences) > 0 || seen != "gone\n" && kept != seen {
				m.T.Fatalf("round %d:\n%s\n%s\nthe task left\n%s\nand what stayed is\n%s\n%s", round, strings.Join(differences, "\n"), out, seen, kept, strings.Join(v.log, "\n"))
			}
		}
	})
}

func listKept(root string) string {
	return "if test -d " + root + "/workspace/kept -a ! -h " + root + "/workspace/kept; then cd " + root + `/workspace/kept
		find . \( -type f -exec sha256sum {} + -printf '%p %m %T@\n' \) -o ! -type p -printf '%p %y %m %l\n' | sort; else echo gone; fi`
}

// vandal changes the workspace at random. Many of its attempts fail, as a
// task's would.
type vandal struct {
	*rand.Rand
	view  string // the root folder in which it works, if not its own
	shuts bool   // it may take away its own right to read
	log   []string
}

func (v *vandal) strikeAsRunner(m *boxtest.Machine, times int) {
	runner, err := account.Lookup("runner")
	if err != nil {
		m.T.Fatal(err)
	}
	if err := spawn.OnThread(runner, func() error { v.strike(times); return nil }); err != nil {
		m.T.Fatal(err)
	}
}

func (v *vandal) strike(times int) {
	names := []string{"a", "b", "c", "d", ".e", "f g", "\xff", "-h", "i\nj"}
	for range times {
		all, folders := []string{}, []string{}
		_ = filepath.WalkDir(v.view+"/workspace", func(path string, e fs.DirEntry, _ error) error {
			if all = append(all, path); e != nil && e.IsDir() {
				folders = append(folders, path)
			}
			return nil
		})
		old, fresh := all[v.IntN(len(all))], folders[v.IntN(len(folders))]+"/"+names[v.IntN(len(names))]
		if what, err := v.change(old, fresh); err == nil {
			v.log = append(v.log, fmt.Sprintf("%s %q %q", what, old, fresh))
		}
	}
}

func (v *vandal) change(old, fresh string) (string, error) {
	info, err := os.Lstat(old)
	if err != nil {
		return "", err
	}
	plain := info.Mode().IsRegular() || info.IsDir()
	switch v.IntN(16) {
	case 0, 1, 2:
		return "mkdir", os.Mkdir(fresh, 0o755)
	case 3, 4, 5:
		return "create", v.write(fresh, os.O_CREATE|os.O_EXCL, 0)
	case 6:
		err := v.write(old, 0, v.Int64N(info.Size()+1))
		if err == nil && v.IntN(2) == 0 {
			err = os.Chtimes(old, time.Time{}, info.ModTime())
		}
		return "edit", err
	case 7:
		return "sparse", v.write(old, 0, 1<<20+v.Int64N(1<<20))
	case 8:
		return "symlink", os.Symlink([]string{"a", "..", "/etc/passwd", "nowhere"}[v.IntN(4)], fresh)
	case 9:
		return "link", os.Link(old, fresh)
	case 10:
		return "rename", unix.Renameat2(unix.AT_FDCWD, old, unix.AT_FDCWD, fresh, uint(v.IntN(2)*unix.RENAME_EXCHANGE))
	case 11:
		if old != v.view+"/workspace" {
			return "remove", os.RemoveAll(old)
		}
	case 12:
		return "fifo", unix.Mkfifo(fresh, 0o640)
	case 13:
		if mode := v.Uint32N(0o10000); plain && v.shuts {
			return fmt.Sprintf("chmod %o", mode), unix.Chmod(old, mode)
		} else if plain && old != v.view+"/workspace" {
			return fmt.Sprintf("chmod %o", mode|0o500), unix.Chmod(old, mode|0o500)
		}
	case 14:
		return "xattr", unix.Lsetxattr(old, fmt.Sprint("user.", v.IntN(3)), []byte{byte(v.Uint32())}, 0)
	case 15:
		if plain {
			return "touch", os.Chtimes(old, time.Time{}, time.Unix(v.Int64N(4e9), v.Int64N(1e9)))
		}
	}
	return "", fs.ErrInvalid
}

func (v *vandal) write(path string, flags int, at int64) error {
	f, err := os.OpenFile(path, flags|os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteAt([]byte(strings.Repeat(fmt.Sprint(v.IntN(5)), []int{0, 1, 9, 70000}[v.IntN(4)])), at)
	return err
}
