package leakcheck

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/sh"
	"github.com/scrub/scrub/internal/sys/spawn"
)

var errShell = errors.New("the login shell did not answer")

// shellDeadline bounds one shell's life, login files included.
const shellDeadline = 30 * time.Second

// Beyond the standard three, which are /dev/null so that login files can
// neither read a command nor fake a reply, a shell has these descriptors:
//
//	6  the listening socket (task A only)
//	7  the lifeline of the background processes (task A only)
//	8  commands, one on each line
//	9  replies
const (
	// The shell is not interactive, so it writes no history. It ends without
	// `exit`, so it runs no logout file. If scrub dies, it takes its jobs along.
	serve = `[ -z "${ZSH_VERSION-}" ] || emulate sh
set +eu +C; unalias -a; unset IFS; scrub_nl='
'
while read -r scrub_line <&8; do eval "$scrub_line"; done
[ -n "$scrub_keep" ] || kill -9 $scrub_agent 0`

	// detached keeps a daemon from holding the shell's descriptors.
	detached = " 6<&- 7<&- 8<&- 9>&-"
)

// shell is a login shell of the task user that runs the commands it is sent.
type shell struct {
	cmd       *exec.Cmd
	commands  *os.File
	replies   *os.File
	reader    *bufio.Reader
	endMark   string
	cancel    context.CancelFunc
	wasReaper int32
}

func (t *trial) login(ctx context.Context, port, lifeline *os.File) (*shell, error) {
	theirCommands, commands, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirCommands.Close()
	replies, theirReplies, err := os.Pipe()
	if err != nil {
		commands.Close()
		return nil, err
	}
	defer theirReplies.Close()

	ctx, cancel := context.WithTimeout(ctx, shellDeadline)
	context.AfterFunc(ctx, func() { commands.Close(); replies.Close() })
	s := &shell{commands: commands, replies: replies, reader: bufio.NewReaderSize(replies, 64<<10), endMark: randomHex(8), cancel: cancel}
	s.cmd = spawn.Command(ctx, t.user, spawn.LoginShell(t.user), "-l", "-c", serve)
	s.cmd.ExtraFiles = []*os.File{3: port, 4: lifeline, 5: theirCommands, 6: theirReplies}
	err = t.asUser(func() {
		if unix.Access(t.user.Home+"/.", unix.X_OK) == nil {
			s.cmd.Dir = t.user.Home
		}
	})
	if err != nil {
		cancel()
		return nil, err
	}
	s.wasReaper = t.adoptOrphans()
	if err := s.cmd.Start(); err != nil {
		cancel()
		restoreReaper(s.wasReaper)
		return nil, fmt.Errorf("%w: %w", errShell, err)
	}
	return s, nil
}

// run sends one line of commands, and passes what they print to reply, in
// lines or, where a line is very long, in pieces.
func (s *shell) run(commands string, reply func([]byte)) error {
	_, err := fmt.Fprintf(s.commands, "{ %s; printf '\\n%s\\n'; } >&9\n", commands, s.endMark)
	for err == nil || errors.Is(err, bufio.ErrBufferFull) {
		var line []byte
		line, err = s.reader.ReadSlice('\n')
		if string(line) == s.endMark+"\n" {
			return nil
		}
		reply(line)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE) {
		return fmt.Errorf("%w: a login file of %s ends it or replaces it", errShell, s.cmd.Path)
	}
	return fmt.Errorf("%w within %v: a login file of %s may be waiting for something", errShell, shellDeadline, s.cmd.Path)
}

// output returns what the commands print, up to more than any environment holds.
func (s *shell) output(commands string) ([]byte, error) {
	var all []byte
	err := s.run(commands, func(piece []byte) {
		if len(all) < 16<<20 {
			all = append(all, piece...)
		}
	})
	return bytes.TrimSuffix(all, []byte("\n")), err
}

// leave lets the shell end, and its background jobs live on as our children.
func (s *shell) leave() {
	fmt.Fprintln(s.commands, "trap - EXIT; scrub_keep=1")
	s.commands.Close()
	s.wait()
}

// kill ends the shell and what its login files put in the background.
func (s *shell) kill() {
	group := -s.cmd.Process.Pid // not reaped yet, so still ours
	_ = unix.Kill(group, unix.SIGKILL)
	reaped := make(chan struct{})
	s.wait()
	go func() {
		defer close(reaped)
		for more := true; more; {
			more = reapOne(group)
		}
	}()
	await(reaped, exitDeadline)
}

func (s *shell) wait() {
	_ = s.cmd.Wait() // the replies have said how it went
	restoreReaper(s.wasReaper)
	s.cancel()
}

// tool returns a system program's quoted path, whatever the login made of PATH.
func tool(name string) (word string, installed bool) {
	path, err := spawn.Find(name)
	if err != nil {
		return name, false
	}
	return sh.QuoteOnOneLine(path), true
}
