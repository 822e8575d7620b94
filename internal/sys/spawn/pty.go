package spawn

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"sync"

	"github.com/charmbracelet/x/term"
	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
)

// Pty stands between the caller's terminal and a command that is not the caller's child. Nothing
// that the command leaves running can then read that terminal. A nil Pty does nothing.
type Pty struct {
	master, slave *os.File
	in, out       *os.File // the caller's; in is nil unless it is a terminal that this process may read
	modes         *unix.Termios
	resized       chan os.Signal
	done          chan struct{}
	relays        sync.WaitGroup
}

// Interpose gives a command a new terminal in place of each of its streams that is one. It
// returns nil if none is.
func Interpose(cmd *exec.Cmd, u *account.User) (*Pty, error) {
	in, out, diagnostics := terminalOf(cmd.Stdin), terminalOf(cmd.Stdout), terminalOf(cmd.Stderr)
	p := &Pty{out: cmp.Or(out, diagnostics, in), resized: make(chan os.Signal, 1), done: make(chan struct{})}
	if p.out == nil {
		return nil, nil
	}
	if err := p.open(u); err != nil {
		return nil, err
	}
	if in != nil {
		cmd.Stdin = p.slave
		if group := (terminal{fd: int(in.Fd())}).foreground(); group < 0 || group == unix.Getpgrp() {
			p.in = in
		}
	}
	if out != nil {
		cmd.Stdout = p.slave
	}
	if diagnostics != nil {
		cmd.Stderr = p.slave
	}
	return p, nil
}

func terminalOf(stream any) *os.File {
	if f, ok := stream.(*os.File); ok && f != nil && term.IsTerminal(f.Fd()) {
		return f
	}
	return nil
}

func (p *Pty) open(u *account.User) (err error) {
	p.master, p.slave, err = pty.Open()
	if err != nil {
		return err
	}
	modes, err := unix.IoctlGetTermios(int(p.out.Fd()), unix.TCGETS)
	if err == nil {
		modes.Oflag &^= unix.OPOST // the caller's terminal does that, for all that write to it
		err = errors.Join(unix.IoctlSetTermios(int(p.slave.Fd()), unix.TCSETS, modes), pty.InheritSize(p.out, p.slave))
	}
	if err == nil && !u.IsCaller() {
		err = p.slave.Chown(int(u.UID), -1)
	}
	if err != nil {
		return errors.Join(err, p.master.Close(), p.slave.Close())
	}
	return nil
}

// Relay passes keys, output and sizes on, until Close.
func (p *Pty) Relay() {
	if p == nil {
		return
	}
	p.relays.Go(func() { p.pass(p.master, p.out, true) })
	if p.in != nil {
		p.makeRaw()
		go p.pass(p.in, p.master, false)
	}
	signal.Notify(p.resized, unix.SIGWINCH)
	go func() {
		for range p.resized {
			_ = pty.InheritSize(p.out, p.slave) // it may have been closed
		}
	}()
}

// makeRaw leaves every key to the command's terminal.
func (p *Pty) makeRaw() {
	fd := int(p.in.Fd())
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return
	}
	raw := *modes
	raw.Iflag &^= unix.ICRNL | unix.INLCR | unix.IGNCR | unix.IXON | unix.ISTRIP
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if unix.IoctlSetTermios(fd, unix.TCSETS, &raw) == nil {
		p.modes = modes
	}
}

// pass reads only what is there, so that it takes no key that is typed after the end. With drain
// it then delivers what is left.
func (p *Pty) pass(from, to *os.File, drain bool) {
	const pause, mostLeft = 20, 64
	buffer, waiting := make([]byte, 4096), []unix.PollFd{{Fd: int32(from.Fd()), Events: unix.POLLIN}}
	for left := mostLeft; left > 0; {
		wait := pause
		if p.isDone() {
			wait, left = 0, left-1
		}
		ready, _ := unix.Poll(waiting, wait) // it may be interrupted
		if p.isDone() && !drain || ready == 0 && wait == 0 {
			return
		}
		if ready <= 0 {
			continue
		}
		n, err := from.Read(buffer)
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func (p *Pty) isDone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Close hangs the command's terminal up, and leaves the caller's as it was.
func (p *Pty) Close() {
	if p == nil {
		return
	}
	close(p.done)
	signal.Stop(p.resized)
	close(p.resized)
	p.relays.Wait()
	p.master.Close()
	p.slave.Close()
	if p.modes != nil {
		_ = unix.IoctlSetTermios(int(p.in.Fd()), unix.TCSETS, p.modes) // it may have hung up
	}
}
