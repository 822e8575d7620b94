package tree

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Birth returns when the entry at an absolute path was made, in nanoseconds, which
// no call can alter. It returns 0 if there is none, or its filesystem does not say.
func Birth(abs string) int64 {
	d, name, err := above(abs)
	if err != nil {
		return 0
	}
	defer d.close()
	var x unix.Statx_t
	err = unix.Statx(d.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_BTIME, &x)
	if err != nil || x.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return x.Btime.Sec*1e9 + int64(x.Btime.Nsec)
}

// Head returns the first bytes of the regular file at an absolute path, or "".
func Head(abs string, most int64) string {
	d, name, err := above(abs)
	if err != nil {
		return ""
	}
	defer d.close()
	fd, _, err := d.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	f := os.NewFile(uintptr(fd), abs)
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, most)) // what was read is its head
	return string(text)
}
