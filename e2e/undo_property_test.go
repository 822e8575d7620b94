package e2e_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

func TestAScrubAndThenUndoGiveBackTheSameTree(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setUp, scrubber string
		makers          []string
	}{
		"moved":           {setUp: enrolRunner},
		"on another disk": {setUp: "mount -t tmpfs -o mode=755,size=64m tmpfs /workspace; chown runner: /workspace; " + enrolRunner},
		"tasks are root":  {setUp: "scrub init --user root --workspace /workspace --yes"},
		"scrub is a task": {setUp: enrolRunner, scrubber: box.User, makers: []string{box.User}},
	} {
		t.Run(name, func(t *testing.T) {
			asBoxRoot(t, func(m *boxtest.Machine) {
				scrub := m.As(c.scrubber)
				scrub.Sh(c.setUp)
				if c.makers == nil {
					c.makers = []string{"root", box.User, box.User, "other"}
				}
				limitChecks(t, 2)
				rapid.Check(t, func(t *rapid.T) { scrubAndUndo(t, m, scrub, c.makers) })
			})
		})
	}
}

// limitChecks applies with -short, unless -rapid.checks or -rapid.seed is given.
func limitChecks(t *testing.T, checks int) {
	if err := flag.Set("rapid.nofailfile", "true"); err != nil { // the box would take it along
		t.Fatal(err)
	}
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid.checks" || f.Name == "rapid.seed" })
	if !testing.Short() || given {
		return
	}
	const shortDivisor = 5 // rapid's own
	err := errors.Join(flag.Set("rapid.checks", fmt.Sprint(checks*shortDivisor)), flag.Set("rapid.seed", fmt.Sprint(boxtest.ShortSeed)))
	if err != nil {
		t.Fatal(err)
	}
}

func scrubAndUndo(t *rapid.T, m, scrub *boxtest.Machine, makers []string) {
	recorded := rapid.SliceOfN(edits([]string{box.User}, 0o700), 10, 40).Draw(t, "recorded")
	changes := rapid.SliceOfN(edits(makers, 0), 5, 40).Draw(t, "changes")
	wipe := rapid.SampledFrom([]string{"scrub --verify", "scrub run --no-watch --dir / -- true"}).Draw(t, "wipe")
	must := func(script string) string {
		out, code := scrub.Try(script)
		if code != 0 {
			t.Fatalf("exit %d from %s\n%s", code, script, out)
		}
		return out
	}
	same := func(what string, want, got boxtest.Snapshot) {
		if differences := want.Differences(got); len(differences) > 0 {
			t.Fatalf("%s:\n%s", what, strings.Join(differences, "\n"))
		}
	}

	m.Sh(`cd /workspace; find . -mindepth 1 -delete; chown runner: .; chmod 755 .; rm -rf /var/lib/scrub/*/held /home/runner/.local/state/scrub/held`)
	for _, name := range append(userAttributes, accessACL, defaultACL) {
		_ = unix.Removexattr(box.Workspace, name) // it has few of them, if any
	}
	applyEdits(t, recorded)
	must("scrub baseline update --yes")
	clean := m.Files(box.Workspace)
	applyEdits(t, changes)
	m.Sh("echo new > /workspace/sure-to-be-held; chown runner: /workspace/sure-to-be-held")
	changed := withTimesAndHoles(m)

	must(wipe)
	same("after the scrub", clean, m.Files(box.Workspace))
	must("scrub undo")
	same("after undo", changed, withTimesAndHoles(m))
	must(wipe)
	same("after the next scrub", clean, m.Files(box.Workspace))
}

// withTimesAndHoles describes the workspace with what a snapshot leaves out.
func withTimesAndHoles(m *boxtest.Machine) boxtest.Snapshot {
	all := m.Files(box.Workspace)
	for name := range all {
		var s unix.Stat_t
		if err := unix.Lstat(box.Workspace+name, &s); err != nil {
			m.T.Fatal(err)
		}
		all[name] += fmt.Sprintf(" modified %v, large on disk: %v", s.Mtim, s.Blocks*512 > farOffset/2)
		if s.Mode&unix.S_IFMT != unix.S_IFDIR {
			all[name] += fmt.Sprint(", names: ", s.Nlink)
		}
	}
	return all
}

const (
	farOffset  = 4 << 20
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

var userAttributes = []string{"user.a", "user.b", "user.c"}

// edit is one change to the workspace. It picks its entries by number, so it fits any tree.
type edit struct {
	Maker, Kind, Name string
	Entry, Folder     int
	Value             uint32
	keptMode          uint32 // the rights that a change of mode leaves
}

func edits(makers []string, keptMode uint32) *rapid.Generator[edit] {
	kinds := strings.Fields("mkdir create mkdir create edit edit-quietly sparse symlink link fifo rename exchange remove retype chown chmod touch xattr acl default-acl")
	names := []string{"a", "b", "a.b", ".c", "d e", "\xff", "-f", "g\nh", "*", strings.Repeat("i", 255)}
	return rapid.Custom(func(t *rapid.T) edit {
		return edit{
			Maker: rapid.SampledFrom(makers).Draw(t, "maker"), Kind: rapid.SampledFrom(kinds).Draw(t, "kind"), Name: rapid.SampledFrom(names).Draw(t, "name"),
			Entry: rapid.IntRange(0, 999).Draw(t, "entry"), Folder: rapid.IntRange(0, 999).Draw(t, "folder"), Value: rapid.Uint32().Draw(t, "value"), keptMode: keptMode,
		}
	})
}

// applyEdits passes over those that the kernel refuses. Another user gets a folder to write in, as from an admin.
func applyEdits(t *rapid.T, all []edit) {
	for _, e := range all {
		var entries, folders []string
		_ = filepath.WalkDir(box.Workspace, func(path string, entry fs.DirEntry, _ error) error { // root can read all
			entries = append(entries, path)
			if entry.IsDir() {
				folders = append(folders, path)
			}
			return nil
		})
		old, folder := entries[e.Entry%len(entries)], folders[e.Folder%len(folders)]
		maker, err := account.Lookup(e.Maker)
		if err != nil {
			t.Fatal(err)
		}
		if e.Maker == "other" {
			_ = os.Chmod(folder, 0o777) // root may
		}
		if spawn.OnThread(maker, func() error { return e.apply(old, folder+"/"+e.Name) }) == nil {
			t.Logf("%s: %s %q %.60q %#o", e.Maker, e.Kind, old, folder+"/"+e.Name, e.Value)
		}
	}
}

func (e edit) apply(old, fresh string) error {
	info, err := os.Lstat(old)
	if err != nil {
		return err
	}
	top, plain := old == box.Workspace, info.Mode().IsRegular() || info.IsDir()
	switch {
	case e.Kind == "mkdir":
		return os.Mkdir(fresh, 0o755)
	case e.Kind == "create":
		return e.write(fresh, os.O_CREATE|os.O_EXCL, 0)
	case e.Kind == "edit":
		return e.write(old, 0, info.Size())
	case e.Kind == "edit-quietly" && info.Mode().IsRegular():
		defer os.Chtimes(old, info.ModTime(), info.ModTime()) //nolint:errcheck // not every maker may
		return e.write(old, 0, 0)
	case e.Kind == "sparse":
		return e.write(fresh, os.O_CREATE, farOffset)
	case e.Kind == "symlink":
		return os.Symlink([]string{"a", "..", "/etc/passwd", "nowhere"}[e.Value%4], fresh)
	case e.Kind == "link":
		return os.Link(old, fresh)
	case e.Kind == "fifo":
		return unix.Mkfifo(fresh, 0o640)
	case e.Kind == "touch":
		return unix.UtimesNanoAt(unix.AT_FDCWD, old, []unix.Timespec{{}, {Sec: int64(e.Value), Nsec: 1 + int64(e.Value%1e9/2)}}, unix.AT_SYMLINK_NOFOLLOW)
	case e.Kind == "xattr":
		return unix.Lsetxattr(old, userAttributes[e.Value%3], []byte{byte(e.Value)}, 0)
	case e.Kind == "acl":
		return unix.Lsetxattr(old, accessACL, aclFor(box.UserID+1, e.Value%8), 0)
	case e.Kind == "default-acl":
		return unix.Lsetxattr(old, defaultACL, aclFor(box.UserID+1, e.Value%8), 0)
	case top:
		return fs.ErrInvalid
	case e.Kind == "rename":
		return unix.Rename(old, fresh)
	case e.Kind == "exchange":
		return unix.Renameat2(unix.AT_FDCWD, old, unix.AT_FDCWD, fresh, unix.RENAME_EXCHANGE)
	case e.Kind == "remove":
		return os.RemoveAll(old)
	case e.Kind == "retype" && os.RemoveAll(old) == nil:
		if info.IsDir() {
			return e.write(old, os.O_CREATE, 0)
		}
		return os.Mkdir(old, 0o750)
	case e.Kind == "chown":
		owners := []int{0, box.UserID, box.UserID + 1}
		return os.Lchown(old, owners[e.Value%3], owners[e.Value/3%3])
	case e.Kind == "chmod" && plain:
		return unix.Chmod(old, e.Value%0o10000|e.keptMode)
	}
	return fs.ErrInvalid
}

func (e edit) write(path string, flags int, at int64) error {
	f, err := os.OpenFile(path, flags|os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteAt([]byte(strings.Repeat(fmt.Sprint(e.Value%7), []int{1, 9, 0, 70000}[e.Value%4])), at)
	return err
}

// aclFor gives one more user some rights, in the kernel's own format.
func aclFor(uid, rights uint32) []byte {
	const version, owner, user, group, mask, others, nobody = 2, 0x01, 0x02, 0x04, 0x10, 0x20, ^uint32(0)
	acl := binary.LittleEndian.AppendUint32(nil, version)
	for _, entry := range [][3]uint32{{owner, 7, nobody}, {user, rights, uid}, {group, 5, nobody}, {mask, 7, nobody}, {others, 5, nobody}} {
		acl = binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, entry[2])
	}
	return acl
}
