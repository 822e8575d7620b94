package spawn

import (
	"errors"
	"os/signal"

	"golang.org/x/sys/unix"
)

// terminal is the controlling terminal, if there is one, as it was before a task.
type terminal struct {
	fd    int           // negative if there is none
	modes *unix.Termios // nil if this process was in the background
}

func openTerminal() terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return terminal{fd: -1}
	}
	t := terminal{fd: fd}
	if t.foreground() == unix.Getpgrp() {
		t.modes, _ = unix.IoctlGetTermios(fd, unix.TCGETS) // if unknown, they are not restored
	}
	return t
}

func (t terminal) close() {
	if t.fd >= 0 {
		unix.Close(t.fd)
	}
}

func (t terminal) foreground() int {
	group, err := unix.IoctlGetUint32(t.fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return int(group)
}

// reaches reports whether a key that signals this process signals pid too.
func (t terminal) reaches(pid int) bool {
	group, err := unix.Getpgid(pid)
	return err == nil && group == unix.Getpgrp() && group == t.foreground()
}

// reclaim takes the terminal back from a task that has ended. One that was
// killed could not put the modes back. One of another user may have faked
// input, which the caller's shell must never read.
func (t terminal) reclaim(killed, stranger bool) {
	if t.modes == nil {
		return
	}
	// Each of these fails only if the terminal has hung up.
	if group := t.foreground(); group != unix.Getpgrp() {
		if group <= 0 || !errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
			return // the user has put this job in the background
		}
		signal.Ignore(unix.SIGTTOU)
		defer signal.Reset(unix.SIGTTOU)
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, unix.Getpgrp())
	}
	if killed {
		_ = unix.IoctlSetTermios(t.fd, unix.TCSETS, t.modes)
	}
	if stranger {
		_ = unix.IoctlSetInt(t.fd, unix.TCFLSH, unix.TCIFLUSH)
	}
}
