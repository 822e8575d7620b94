package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/taskinit"
	"github.com/scrub/scrub/internal/tripwire"
)

// Joined is a command that runs in its task's namespaces, beside any others.
type Joined struct {
	*Confinement
	cmd     *exec.Cmd
	options taskinit.Options
	tty     *spawn.Pty
}

// Join is Confine for a command that is to be started by its task's init, with Run. What it leaves
// running stays within its bounds until the task ends, but has no hosts, and its output is dropped.
func Join(cmd *exec.Cmd, b Bounds) (*Joined, error) {
	terms, err := drawTerms(landlockABI(), b, true)
	if err != nil {
		return nil, err
	}
	terms.Umask = umask()
	j := &Joined{cmd: cmd, options: taskinit.Options{OwnNetwork: terms.ownNetwork(), Listen: b.Listen, Vital: true}}
	b.Listen = nil
	j.Confinement, err = rewrite(cmd, terms, b)
	return j, err
}

// umask does not set it, which would race with other goroutines.
func umask() int {
	status, _ := proc.ReadFile("/proc/self/status") // scrub does not get this far without /proc
	mask, err := strconv.ParseInt(proc.Field(status, "Umask"), 8, 16)
	if err != nil {
		return 0o022
	}
	return int(mask)
}

// ErrLost means that a command's init has gone without a word. The command has then been killed.
var ErrLost = errors.New("the process that bounds the command was killed, and the task's other processes with it")

// Run returns once the command's first process has ended. Any error but ErrLost means that it did not start.
func (j *Joined) Run(init taskinit.Init, how spawn.Supervision) (ending spawn.Ending, err error) {
	defer func() { ending.Ceiling = j.Finish(nil) }()
	j.tty, err = spawn.Interpose(j.cmd, how.User)
	if err != nil {
		return ending, err
	}
	defer j.tty.Close()
	defer spawn.LendPipes(how.User, j.cmd.Stdin)()
	child, err := init.Spawn(j.cmd, j.options)
	if err != nil {
		return ending, err
	}
	defer child.Release()
	if len(child.Listeners) > 0 {
		j.bounds.Listening(child.Listeners)
	}
	j.tty.Relay()
	if err := j.awaitStart(); err != nil {
		return ending, err
	}
	ending = j.attend(how)
	if j.last.Code == nil {
		ending.Code, ending.Signal = exitKilled, syscall.SIGKILL
		return ending, ErrLost
	}
	ending.Code, ending.Signal = *j.last.Code, j.last.KilledBy
	return ending, nil
}

// TaskEnded reports, after Run, whether the command was killed because its task was ended.
func (j *Joined) TaskEnded() bool { return j.last.TaskEnded }

func (j *Joined) attend(how spawn.Supervision) (ending spawn.Ending) {
	var timeout, kill <-chan time.Time
	if how.Timeout > 0 {
		timeout = time.After(how.Timeout)
	}
	for {
		select {
		case <-j.ended:
			return ending
		case sig := <-how.Signals:
			ending.Note(sig)
			_ = j.Signal(sig.(syscall.Signal)) // it may have just ended
		case <-timeout:
			ending.TimedOut, kill, how.Cancel = true, time.After(spawn.Grace), nil
			_ = j.Signal(timeIsUp) // likewise
		case <-how.Cancel:
			ending.Withdrawn, kill, how.Cancel, timeout = true, time.After(spawn.Grace), nil, nil
			_ = j.Signal(timeIsUp) // likewise
		case <-kill:
			_ = syscall.Shutdown(lineOf(j.line), syscall.SHUT_WR) // its init kills it all, as for a caller that has died
		}
	}
}

// lineOf leaves the file as it is, where Fd would make it block.
func lineOf(f *os.File) (fd int) {
	fd = -1
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(own uintptr) { fd = int(own) }) // a closed one has none
	}
	return fd
}

// Aftermath is what the processes did that joined commands had left running.
type Aftermath struct {
	Testimony
	Trips    []tripwire.Trip
	Ceilings []string // at which some were killed
	Notes    []string
}

// AftermathOf reads what a task's init has gathered.
func AftermathOf(left taskinit.Remains) (a Aftermath) {
	a.Objects = left.Objects
	for _, report := range left.Reports {
		for all := json.NewDecoder(bytes.NewReader(report)); ; {
			var news statusMessage
			if all.Decode(&news) != nil {
				break
			}
			a.take(news)
		}
	}
	return a
}

func (a *Aftermath) take(news statusMessage) {
	a.add(news.Testimony)
	switch {
	case news.Trip != nil:
		a.Trips = append(a.Trips, *news.Trip)
	case news.Ceiling != "":
		a.Ceilings = append(a.Ceilings, news.Ceiling)
	case news.Error != "":
		a.Notes = append(a.Notes, news.Error)
	}
}
