package outfile

import (
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Kind says what a file holds, which decides who may be given it.
type Kind int

// The kinds.
const (
	// Evidence is a task's work, or its receipt. It never goes to a task's user by way of sudo.
	Evidence Kind = iota
	// Report is what the caller could have had on standard output. A job that asks for one
	// through sudo gets it, in a folder where it could have saved that itself.
	Report
)

const unchanged = -1

// rights are those of a new file.
type rights struct {
	mode     fs.FileMode
	uid, gid int
}

func (t Tasks) rightsFor(kind Kind, p *place) rights {
	if !t.enrolled() {
		umask := unix.Umask(0o077)
		unix.Umask(umask)
		return rights{fs.FileMode(0o644 &^ umask), unchanged, unchanged}
	}
	private := rights{0o600, unchanged, unchanged}
	uid, err := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 31)
	if err != nil || os.Geteuid() != 0 {
		return private
	}
	if t.own(uint32(uid)) && (kind != Report || !p.writable) {
		return private
	}
	private.uid = int(uid)
	if gid, err := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 31); err == nil {
		private.gid = int(gid)
	}
	return private
}
