// Package account describes the task user.
package account

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/fault"
)

// User is a Unix account.
type User struct {
	Name     string
	UID, GID uint32
	Groups   []uint32 // includes GID
	Home     string
	Shell    string
	SubUIDs  [][2]uint64 // first and count, from /etc/subuid
}

// Lookup finds an account by name or number. The caller's own number is an
// account even without a passwd entry, as is usual in containers.
func Lookup(name string) (*User, error) {
	entry := passwd(name)
	if entry == nil && (name == "root" || name == "0") { // a task that is root may have emptied the file
		entry = []string{"root", "", "0", "0", "", "/root", ""}
	}
	if entry == nil && name == strconv.Itoa(os.Geteuid()) && filepath.IsAbs(os.Getenv("HOME")) {
		entry = []string{name, "", name, strconv.Itoa(os.Getegid()), "", os.Getenv("HOME"), ""}
	}
	if entry == nil {
		return nil, fault.New("name an existing account with --user, or create it first", "there is no user %q", name)
	}
	uid, okUID := number(entry[2])
	gid, okGID := number(entry[3])
	if !okUID || !okGID {
		return nil, fault.New("correct its line in /etc/passwd", "user %q has no numeric ids", name)
	}
	u := &User{Name: entry[0], UID: uid, GID: gid, Home: filepath.Clean(entry[5]), Shell: entry[6]}
	if u.Shell == "" {
		u.Shell = "/bin/sh"
	}
	if home, err := filepath.EvalSymlinks(filepath.Dir(u.Home)); err == nil {
		u.Home = filepath.Join(home, filepath.Base(u.Home))
	}
	u.Groups = groups(u)
	for _, row := range table("/etc/subuid", 3) {
		first, okFirst := number(row[1])
		count, okCount := number(row[2])
		if okFirst && okCount && (row[0] == u.Name || row[0] == entry[2]) {
			u.SubUIDs = append(u.SubUIDs, [2]uint64{uint64(first), uint64(count)})
		}
	}
	return u, nil
}

// Current returns the account that this process runs as.
func Current() (*User, error) { return Lookup(strconv.Itoa(os.Geteuid())) }

// Owns reports whether uid is the user's own or one of its subordinate ids.
func (u *User) Owns(uid uint32) bool {
	return uid == u.UID || slices.ContainsFunc(u.SubUIDs, func(r [2]uint64) bool {
		return uint64(uid) >= r[0] && uint64(uid) < r[0]+r[1]
	})
}

// IsCaller reports whether this process runs as the user.
func (u *User) IsCaller() bool { return int(u.UID) == os.Geteuid() }

// Expand replaces a leading "~" with the user's home.
func (u *User) Expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(u.Home, path[1:])
	}
	return path
}

// Abbreviate is the inverse of Expand.
func (u *User) Abbreviate(path string) string {
	if rest, ok := strings.CutPrefix(path, u.Home); ok && u.Home != "/" && (rest == "" || rest[0] == '/') {
		return "~" + rest
	}
	return path
}

func passwd(name string) []string {
	if row := localEntry(name); row != nil {
		return row
	}
	if row := strings.Split(ask("getent", "passwd", "--", name), ":"); len(row) == 7 {
		return row
	}
	return nil
}

func localEntry(name string) []string {
	rows := table("/etc/passwd", 7)
	for _, column := range []int{0, 2} {
		if i := slices.IndexFunc(rows, func(row []string) bool { return row[column] == name }); i >= 0 {
			return rows[i]
		}
	}
	return nil
}

func groups(u *User) []uint32 {
	var ids []string
	for _, row := range table("/etc/group", 4) {
		if slices.Contains(strings.Split(row[3], ","), u.Name) {
			ids = append(ids, row[2])
		}
	}
	if localEntry(u.Name) == nil || groupsHaveDirectory() {
		ids = append(ids, strings.Fields(ask("id", "-G", "--", u.Name))...)
	}
	all := []uint32{u.GID}
	for _, id := range ids {
		if gid, ok := number(id); ok {
			all = append(all, gid)
		}
	}
	if u.IsCaller() {
		own, _ := os.Getgroups() // the files above already gave the usual answer
		for _, gid := range own {
			all = append(all, uint32(gid))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// groupsHaveDirectory reports whether more than /etc/group can put a user in a group.
func groupsHaveDirectory() bool {
	return slices.ContainsFunc(table("/etc/nsswitch.conf", 2), func(row []string) bool {
		remote := func(source string) bool { return source != "files" && source != "systemd" && source[0] != '[' }
		return (row[0] == "group" || row[0] == "initgroups") && slices.ContainsFunc(strings.Fields(row[1]), remote)
	})
}

// ask runs a system program, since a static binary cannot load the modules
// that serve LDAP accounts. It returns "" on any failure.
func ask(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/usr/bin/"+program, args...)
	cmd.Env, cmd.Dir = []string{}, "/"
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(out))
}

func table(path string, columns int) (rows [][]string) {
	data, _ := os.ReadFile(path) // a missing file has no rows
	for line := range strings.Lines(string(data)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) == columns {
			rows = append(rows, row)
		}
	}
	return rows
}

func number(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil
}
