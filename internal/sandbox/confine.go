// Package sandbox confines a task: namespaces, a read-only view of the machine,
// Landlock, seccomp and ceilings on what it may use.
package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

// The ceilings, by their names in the policy and in Finish's result.
const (
	CeilingTime      = "time"
	CeilingCPU       = "cpu"
	CeilingMemory    = "memory"
	CeilingProcesses = "processes"
	CeilingOutput    = "output"
)

const (
	supervisorName = "scrub-confine"
	childName      = "scrub-confine-task"
	setUpTimeout   = time.Minute
	unconfined     = "; or run without --confine"
)

// Bounds says what a confined task may reach. Everything else is read-only.
// Paths may nest, and the innermost decides; one that does not exist is skipped.
type Bounds struct {
	User                       *account.User
	Writable, ReadOnly, Hidden []string
	Guarded                    []string // read-only, but unlike ReadOnly never uncovered inside a hidden path
	OutputDir                  string   // writable, and counted against the output ceiling
	Limits                     rules.Confine
}

// Confinement follows one confined command.
type Confinement struct {
	line, supervisorEnd *os.File
	ended               chan struct{} // nil until Started has succeeded
	notes               []string
	last                statusMessage
}

// statusMessage is one message from the supervisor to the process that started it.
type statusMessage struct {
	Error, Cure string
	NoExec      bool // the Error is an ErrNoExec
	Notes       []string
	Ceiling     string
	KilledBy    syscall.Signal
}

// ErrNoExec means that the bounds stood, and the task's program could not be run in them.
var ErrNoExec = errors.New("start the confined task")

func (b statusMessage) err() error {
	if b.NoExec {
		return fault.New(b.Cure, "%w%s", ErrNoExec, strings.TrimPrefix(b.Error, ErrNoExec.Error()))
	}
	return fault.New(b.Cure, "%s", b.Error)
}

// Confine rewrites a prepared, unstarted command to run within b, or refuses
// if this kernel cannot enforce that. The process that cmd then starts is a
// supervisor: PID 1 of new namespaces, with the task as its child and in its
// process group. It exits with the task's code, or 128 plus the task's signal.
// Nothing that the task started outlives the supervisor, nor the supervisor its caller.
//
// The program must call ConfineMain first of all. The caller calls Started
// after cmd.Start, and Finish in every case.
func Confine(cmd *exec.Cmd, b Bounds) (*Confinement, error) {
	return confineFor(landlockABI(), cmd, b)
}

func confineFor(abi int, cmd *exec.Cmd, b Bounds) (*Confinement, error) {
	terms, err := drawTerms(abi, b)
	if err != nil {
		return nil, err
	}
	terms.Files = 3 + len(cmd.ExtraFiles)
	attr, err := supervisorNamespaces(terms)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(terms)
	if err != nil {
		return nil, err
	}
	dir := cmd.Dir
	if dir == "" {
		if dir, err = os.Getwd(); err != nil {
			return nil, fault.New("change to a folder that exists", "find the task's folder: %w", err)
		}
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("confine: %w", err)
	}
	c := &Confinement{
		line: os.NewFile(uintptr(ends[0]), "supervisor"), supervisorEnd: os.NewFile(uintptr(ends[1]), "caller"),
		notes: terms.shortfalls(),
	}
	// The supervisor has privilege, so the task's variables must mean nothing to it.
	env := cmd.Environ()
	for i := range env {
		env[i] = disguise + env[i]
	}
	cmd.Args = append([]string{supervisorName, string(text), dir, cmd.Path}, cmd.Args...)
	env = append(env, "GOMAXPROCS=2")
	cmd.Path, cmd.Dir, cmd.Env = "/proc/self/exe", "/", env
	cmd.ExtraFiles = append(slices.Clip(cmd.ExtraFiles), c.supervisorEnd)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	own := cmd.SysProcAttr
	own.Credential, own.Cloneflags, own.AmbientCaps = nil, attr.Cloneflags, attr.AmbientCaps
	own.UidMappings, own.GidMappings = attr.UidMappings, attr.GidMappings
	return c, nil
}

// supervisorNamespaces returns how to start the supervisor, having tried that it works.
func supervisorNamespaces(t *confineTerms) (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC}
	if len(t.Limits.Ports) == 0 {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if unix.Capget(&header, &held[0]) != nil || os.Geteuid() != 0 || held[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		if t.Become != nil {
			return nil, fault.New("run scrub as root with CAP_SYS_ADMIN, or as the task user"+unconfined,
				"cannot confine: this process may not make namespaces for another user")
		}
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_PTRACE, unix.CAP_DAC_OVERRIDE}
	}
	// No file has an empty name, so ENOENT shows that everything before exec worked.
	if _, err := syscall.ForkExec("", []string{supervisorName}, &syscall.ProcAttr{Sys: attr}); !errors.Is(err, unix.ENOENT) {
		return nil, fault.New(namespaceCure, "cannot confine: namespaces are not allowed here: %w", err)
	}
	return attr, nil
}

const namespaceCure = "run scrub as root with CAP_SYS_ADMIN, or allow unprivileged user namespaces (on Ubuntu, kernel.apparmor_restrict_unprivileged_userns=0)" + unconfined

// Started waits until the task runs within its bounds. After an error the
// task has not run and never will; the caller still waits for the command.
func (c *Confinement) Started(pid int) error {
	c.supervisorEnd.Close()
	news := json.NewDecoder(c.line)
	var first statusMessage
	err := errors.Join(c.line.SetReadDeadline(time.Now().Add(setUpTimeout)), news.Decode(&first), c.line.SetReadDeadline(time.Time{}))
	if err != nil {
		_ = syscall.Kill(pid, syscall.SIGKILL) // an unreaped child, which may have ended already
		return fault.New("look for a hung network mount"+unconfined, "cannot confine: the set-up did not finish: %w", err)
	}
	if first.Error != "" {
		return first.err()
	}
	c.notes, c.ended = append(c.notes, first.Notes...), make(chan struct{})
	go c.listen(news)
	return nil
}

func (c *Confinement) listen(news *json.Decoder) {
	defer close(c.ended)
	for {
		var next statusMessage
		if news.Decode(&next) != nil {
			return
		}
		c.last = next
	}
}

// Signal sends a signal to the task's first process. The supervisor passes on none
// of its own, since those sent to the process group reach the task anyway.
func (c *Confinement) Signal(sig syscall.Signal) error {
	_, err := c.line.Write([]byte{byte(sig)})
	return err
}

// Finish releases the confinement once the command has ended, or could not
// start, and returns the name of the ceiling that stopped the task, or "".
func (c *Confinement) Finish(state *os.ProcessState) (ceiling string) {
	c.supervisorEnd.Close()
	if c.ended != nil {
		_ = c.line.SetReadDeadline(time.Now().Add(5 * time.Second)) // fails only on a second call
		<-c.ended
	}
	c.line.Close()
	if c.last.Error != "" {
		c.notes, c.last.Error = append(c.notes, c.last.Error), ""
	}
	if state != nil {
		if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			c.last.KilledBy = cmp.Or(c.last.KilledBy, status.Signal())
		}
	}
	return c.last.Ceiling
}

// KilledBy returns, after Finish, the signal that ended the task, or 0.
func (c *Confinement) KilledBy() syscall.Signal { return c.last.KilledBy }

// Notes says where this machine made the confinement differ from the usual.
func (c *Confinement) Notes() []string { return c.notes }

// ConfineMain acts as a stage of a confined command if this process was started
// for that. It then returns true, and the caller must exit with the code.
func ConfineMain() (code int, handled bool) {
	if len(os.Args) < 5 || os.Args[0] != childName && (os.Args[0] != supervisorName || os.Getpid() != 1) {
		return 0, false
	}
	var terms confineTerms
	if json.Unmarshal([]byte(os.Args[1]), &terms) != nil {
		return exitRefused, true
	}
	syscall.CloseOnExec(terms.Files)
	line := os.NewFile(uintptr(terms.Files), "line")
	if os.Args[0] == supervisorName {
		return keepWatch(&terms, line), true
	}
	postError(line, enterBounds(&terms, os.Args[2], os.Args[3], os.Args[4:]))
	return exitRefused, true
}

func post(line io.Writer, b statusMessage) {
	_ = json.NewEncoder(line).Encode(b) // fails only when nobody is left to tell
}

func postError(line io.Writer, err error) {
	post(line, statusMessage{Error: err.Error(), Cure: fault.Cure(err), NoExec: errors.Is(err, ErrNoExec)})
}
