// Package sandbox starts a task in namespaces of its own. A fresh one gets its view
// there. A confined one gets a read-only machine, Landlock, seccomp and ceilings.
package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/tripwire"
	"github.com/scrub/scrub/rules"
)

// The ceilings, by their names in the policy and in Finish's result.
const (
	CeilingTime      = "time"
	CeilingCPU       = "cpu"
	CeilingMemory    = "memory"
	CeilingProcesses = "processes"
	CeilingOutput    = "output"
	CeilingDisk      = "disk"
)

const (
	setUpTimeout = time.Minute
	unconfined   = "; or run without --confine"
)

// The stages of a command. The first is the init of its namespaces, and starts the second,
// which becomes the task:
//
//	caller                 init                        entering stage
//	  |-- confineTerms ---->|                                |
//	  |<-- listeners, link -|-- confineTerms, now exact ---->|
//	  |                     |<-- its connects to answer -----|
//	  |<-- first status ----|<-- a complaint, or the end ----| exec
//	  |-- signals --------->|
//	  |<-- trips -----------|
//	  |<-- last status -----|
var (
	initStage  = stage.Define("scrub-confine", runInit)
	enterStage = stage.Define("scrub-confine-task", runEntering)
)

// Bounds says what a confined task may reach. Everything else is read-only.
// Paths may nest, and the innermost decides; one that does not exist is skipped.
type Bounds struct {
	User                       *account.User
	Writable, ReadOnly, Hidden []string
	Guarded                    []string // read-only, but unlike ReadOnly never uncovered inside a hidden path
	OutputDir                  string   // writable, and counted against the output ceiling
	Limits                     rules.Confine
	MustHide                   []string // like Hidden, but each must exist

	// Private gives folders that others share to this task alone.
	Private []Private

	// Unconfined leaves the task its rights, the network and the machine's devices.
	Unconfined bool
	View       string // the folder of a fresh task's layers
	As         string // an account of that view, for a confined command to be in place of User
	NoTrial    bool   // an earlier command has tried writing in them
	Search     bool   // look for the program on the task's PATH, once inside

	Starting func(init int) // if set, hears of the init as soon as that exists

	Tripwires []string
	Tripped   func(tripwire.Trip)
	// Listen are addresses on the task's own network, and Listening gets a listener for each.
	Listen    []string
	Listening func([]net.Listener)
	Network   *Network
}

// Confinement follows one confined command.
type Confinement struct {
	line, initEnd *os.File
	order         io.Closer
	ended         chan struct{} // nil until Started has succeeded
	notes         []string
	last          statusMessage
	bounds        Bounds
	testimony     Testimony
}

// statusMessage is one message from the init to the process that started it.
type statusMessage struct {
	Error, Cure string
	NoExec      bool // the Error is an ErrNoExec
	Notes       []string
	Ceiling     string
	KilledBy    syscall.Signal
	NotFound    bool // and the cause is that there is no such program
	Trip        *tripwire.Trip
	Code        *int // of a joined command, in its last message
	OutOfMemory bool // the machine was, and the kernel has killed one of its processes for that
	TaskEnded   bool // it was killed with its task
	Testimony
}

// ErrNoExec means that the bounds stood, and the task's program could not be run in them.
var ErrNoExec = errors.New("start the task")

// ErrNotFound is an ErrNoExec for a program that is not on the task's PATH.
var ErrNotFound = fmt.Errorf("%w: command not found", ErrNoExec)

func (b statusMessage) err() error {
	err := fault.New(b.Cure, "%s", b.Error)
	switch {
	case b.NotFound:
		return fault.Mark(ErrNotFound, err)
	case b.NoExec:
		return fault.Mark(ErrNoExec, err)
	}
	return err
}

// Confine rewrites a prepared, unstarted command to run within b, or refuses
// if this kernel cannot enforce that. The process that cmd then starts is an
// init: PID 1 of new namespaces, with the task as its child and in its
// process group. It exits with the task's code, or 128 plus the task's signal.
// Nothing that the task started outlives the init, nor the init its caller.
//
// The program must call stage.Run first of all. The caller calls Started
// after cmd.Start, and Finish in every case.
func Confine(cmd *exec.Cmd, b Bounds) (*Confinement, error) {
	return confineFor(landlockABI(), cmd, b)
}

func confineFor(abi int, cmd *exec.Cmd, b Bounds) (*Confinement, error) {
	terms, err := drawTerms(abi, b, false)
	if err != nil {
		return nil, err
	}
	attr, err := initNamespaces(terms)
	if err != nil {
		return nil, err
	}
	c, err := rewrite(cmd, terms, b)
	if err != nil {
		return nil, err
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	own := cmd.SysProcAttr
	own.Credential, own.Cloneflags, own.AmbientCaps = nil, attr.Cloneflags, attr.AmbientCaps
	own.UidMappings, own.GidMappings = attr.UidMappings, attr.GidMappings
	return c, nil
}

// rewrite makes a command start the init in place of its program.
func rewrite(cmd *exec.Cmd, terms *confineTerms, b Bounds) (_ *Confinement, err error) {
	terms.Files = 3 + len(cmd.ExtraFiles)
	terms.Path, terms.Args, terms.Env = cmd.Path, cmd.Args, cmd.Environ()
	terms.Dir, err = filepath.Abs(cmd.Dir)
	if err != nil {
		return nil, fault.New("change to a folder that exists", "find the task's folder: %w", err)
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("confine: %w", err)
	}
	c := &Confinement{
		line: os.NewFile(uintptr(ends[0]), "init"), initEnd: os.NewFile(uintptr(ends[1]), "caller"),
		notes: append(terms.shortfalls(), terms.notes...), bounds: b,
	}
	cmd.ExtraFiles = append(slices.Clip(cmd.ExtraFiles), c.initEnd)
	c.order, err = initStage.Prepare(cmd, terms)
	if err != nil {
		return nil, errors.Join(err, c.line.Close(), c.initEnd.Close())
	}
	cmd.Env = []string{"GOMAXPROCS=2"} // it has privilege, so the task's variables must mean nothing to it
	return c, nil
}

func initNamespaces(t *confineTerms) (*syscall.SysProcAttr, error) {
	flags := uintptr(unix.CLONE_NEWNS | unix.CLONE_NEWPID)
	if !t.Unconfined || t.View != "" {
		flags |= unix.CLONE_NEWIPC
	}
	if t.View != "" {
		flags |= unix.CLONE_NEWUTS
	}
	if t.ownNetwork() {
		flags |= unix.CLONE_NEWNET
	}
	attr, err := namespace.Attributes(flags, t.Become != nil)
	if err != nil {
		return nil, t.refusal(err)
	}
	return attr, nil
}

func (t *confineTerms) ownNetwork() bool { return !t.Unconfined && len(t.Limits.Ports) == 0 }

// refusal words a failure to set the namespaces up.
func (t *confineTerms) refusal(err error) error {
	cure := cmp.Or(fault.Cure(err), namespace.Cure)
	switch {
	case t.As != "":
		return fault.New(cure, "cannot run the command as %s: %w", t.As, err)
	case !t.Unconfined:
		return fault.New(cure+unconfined, "cannot confine: %w", err)
	case t.View != "":
		return layer.Refusal(fault.New(cure, "%w", err))
	}
	return fault.New(cure, "cannot give the task a view of its own: %w", err)
}

// Started waits until the task runs within its bounds. After an error the
// task has not run and never will; the caller still waits for the command.
func (c *Confinement) Started(pid int) error {
	if c.bounds.Starting != nil {
		c.bounds.Starting(pid)
	}
	err := c.awaitStart()
	if errors.Is(err, errUnfinished) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // an unreaped child, which may have ended already
	}
	return err
}

var errUnfinished = errors.New("cannot confine: the set-up did not finish")

func (c *Confinement) awaitStart() error {
	c.initEnd.Close()
	_ = c.line.SetReadDeadline(time.Now().Add(setUpTimeout)) // it is an open socket
	files, line, err := receiveFiles(c.line, len(c.bounds.Listen)+1)
	if err == nil {
		err = c.bounds.takeNetwork(files)
	}
	news := json.NewDecoder(line)
	var first statusMessage
	if err := errors.Join(err, news.Decode(&first), c.line.SetReadDeadline(time.Time{})); err != nil {
		return fault.New("look for a hung network mount"+unconfined, "%w: %w", errUnfinished, err)
	}
	c.testimony.add(first.Testimony)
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
		if next.Trip != nil {
			c.bounds.Tripped(*next.Trip)
			continue
		}
		c.last = next
		c.testimony.add(next.Testimony)
		if next.Code != nil { // its init may stay, for what it has left running
			return
		}
	}
}

// Signal sends a signal to the task's first process. The init passes on none
// of its own, since those sent to the process group reach the task anyway.
func (c *Confinement) Signal(sig syscall.Signal) error {
	_, err := c.line.Write([]byte{byte(sig)})
	return err
}

// diskIsSpent, in a signal's place on the line, halts the task at that ceiling.
const diskIsSpent = 0xfe

// HaltForDisk kills a task whose view has grown past its limit.
func (c *Confinement) HaltForDisk() {
	_ = c.Signal(diskIsSpent) // it may have ended
}

// Finish releases the confinement once the command has ended, or could not
// start, and returns the name of the ceiling that stopped the task, or "".
func (c *Confinement) Finish(state *os.ProcessState) (ceiling string) {
	c.order.Close()
	c.initEnd.Close()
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

// HostOutOfMemory reports, after Finish, whether the kernel has killed one of the task's processes
// although it was within its ceiling.
func (c *Confinement) HostOutOfMemory() bool { return c.last.OutOfMemory }

// Relays reports whether the task writes to its init's pipes, not to the caller's streams.
func (c *Confinement) Relays() bool { return !c.bounds.Unconfined }

// Testimony returns, after Finish, what the init saw.
func (c *Confinement) Testimony() Testimony { return c.testimony }

// Notes says where this machine made the confinement differ from the usual.
func (c *Confinement) Notes() []string { return c.notes }

// openLine returns a stage's connection to whoever started it.
func (t *confineTerms) openLine() *os.File {
	syscall.CloseOnExec(t.Files)
	return os.NewFile(uintptr(t.Files), "line")
}

func post(line io.Writer, b statusMessage) {
	_ = json.NewEncoder(line).Encode(b) // fails only when nobody is left to tell
}

func (b *statusMessage) fail(err error) {
	b.Error, b.Cure, b.NoExec, b.NotFound = err.Error(), fault.Cure(err), errors.Is(err, ErrNoExec), errors.Is(err, ErrNotFound)
}
