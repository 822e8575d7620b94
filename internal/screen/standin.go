package screen

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Root cannot use what a screen refuses, not even to replace its content. So the private files that
// its tools need, such as locks and the password file, have stand-ins that hold nothing of the machine's.

const passwords = "/etc/shadow"

// toolsPaths are where those lie. One that is missed is refused, and so is no danger.
var toolsPaths = strings.Fields(`/* /etc/* /etc/apt/* /etc/security/* /etc/ssh/* /etc/ssl/* /etc/sudoers.d/* /run/* /var/*/*
	/var/cache/apt/archives/* /var/cache/debconf/* /var/lib/apt/lists/* /var/lib/dpkg/* /var/lib/dpkg/triggers/*
	/var/lib/rpm/* /var/log/apt/* /var/spool/cron/*`)

// StandIns returns the machine's paths that need one: among those that root's tools use, and more.
func (r *Reader) StandIns(more ...string) (paths []string) {
	for _, glob := range toolsPaths {
		matches, _ := filepath.Glob(glob) // the patterns are well formed
		more = append(more, matches...)
	}
	slices.Sort(more)
	for _, path := range slices.Compact(more) {
		info, err := os.Lstat(path)
		if err != nil || !info.IsDir() && !info.Mode().IsRegular() || info.Mode().Perm()&fs.FileMode(neededFor(info)) != 0 {
			continue
		}
		if !r.may(path, neededFor(info)) && r.Reaches(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// neededFor returns the right without which an entry is of no use.
func neededFor(info fs.FileInfo) uint32 {
	if info.IsDir() {
		return unix.X_OK
	}
	return unix.R_OK
}

// Content returns that of a file's stand-in. Each account is there, and has no password.
func Content(path string) []byte {
	switch path {
	case passwords:
		return rewrite("/etc/passwd", func(row []string) string { return row[0] + ":*:::::::" })
	case "/etc/gshadow":
		return rewrite("/etc/group", func(row []string) string { return row[0] + ":*::" + row[len(row)-1] })
	case "/etc/sudoers":
		return []byte("root ALL=(ALL:ALL) ALL\n")
	}
	return nil
}

func rewrite(table string, line func(row []string) string) (text []byte) {
	rows, _ := os.ReadFile(table) // a missing file has none
	for row := range strings.Lines(string(rows)) {
		if fields := strings.Split(strings.TrimSpace(row), ":"); len(fields) > 1 {
			text = append(text, line(fields)+"\n"...)
		}
	}
	return text
}
