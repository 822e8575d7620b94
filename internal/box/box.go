// Package box runs a program in a throwaway Linux machine: its own mount, PID,
// IPC, network and host-name namespaces, a private root with a user "runner",
// and the host's /usr, read-only. The demo and the tests destroy things there.
package box

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// What every box has.
const (
	User      = "runner"
	UserID    = 61000 // the user "other" has the next id
	Home      = "/home/runner"
	Workspace = "/workspace"
	Path      = "/usr/local/bin:/usr/local/go/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	initName = "scrub-box-init"
	hostname = "scrub-box"
	idCount  = 65536
	goAhead  = '.' // tells the first process that its limits are in place
)

// ErrDenied means that this machine does not allow the namespaces.
var ErrDenied = errors.New("namespaces are not allowed here")

// Box describes a machine and the command to run in it. The command runs as
// the box's root if the caller is root. Otherwise the box has a single id, the
// command runs as User, and only that user's folders are writable.
type Box struct {
	Command  []string
	Env      []string          // beyond PATH, HOME and the like
	Programs map[string]string // name in /usr/local/bin → file on the host
	Scripts  map[string]string // name in /usr/local/bin → its text
	Lend     map[string]string // folder in the box → folder on the host, read-only
	// RealRoot leaves out the user namespace, so that chattr and fanotify
	// work. Root's keyrings are then the host's. A fanotify mark covers a
	// whole filesystem, so such a box has its own disk, and may mark none of the host's.
	RealRoot bool
	// OwnDisk puts the root on a filesystem of MaxDisk bytes, where the host
	// allows one. Otherwise it is a folder on the host's.
	OwnDisk bool
	Limits  Limits
	// NoReap makes PID 1 leave orphans as zombies, as `sleep infinity` does.
	NoReap         bool
	Stdout, Stderr io.Writer `json:"-"`
	// Held stays open in PID 1, where the box's root finds it as /proc/1/fd/5.
	Held *os.File `json:"-"`
}

// order is what Run tells the box's first process.
type order struct {
	Box
	Dir      string
	SingleID bool
	HasDisk  bool // as descriptor diskFD
}

// These follow the standard three and the pipe for complaints.
const diskFD, heldFD = 4, 5

// Run builds the machine, runs the command, discards everything and returns
// the command's exit code. The calling program must call Main first of all.
func (b Box) Run(ctx context.Context) (code int, err error) {
	o := order{Box: b, SingleID: os.Geteuid() != 0}
	if o.SingleID && b.RealRoot {
		return 0, fmt.Errorf("%w: this needs the real root user", ErrDenied)
	}
	o.Dir, err = os.MkdirTemp("", "scrub-box-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, discard(o.Dir)) }()
	attr, firstID := namespaces(o)
	var disk *os.File
	root := o.Dir + "/root"
	if b.OwnDisk || b.RealRoot {
		disk, err = newDisk(o.Dir)
		if err == nil {
			defer disk.Close()
			o.HasDisk, root = true, disk.Name()+"/root"
		} else if b.RealRoot {
			return 0, fmt.Errorf("%w: this needs a disk of its own: %w", ErrDenied, err)
		}
	}
	if err := layFiles(o, root, firstID); err != nil {
		return 0, fmt.Errorf("build the box: %w", err)
	}
	limits, hold := newCgroups(filepath.Base(o.Dir), b.Limits)
	defer func() { err = errors.Join(err, limits.remove()) }()
	// The real root user ignores limitSelf.
	if !hold && (b.RealRoot || b.Limits != Limits{}) {
		return 0, fmt.Errorf("%w: this needs cgroups of its own", ErrDenied)
	}
	return start(ctx, o, attr, limits, disk)
}

func start(ctx context.Context, o order, attr *syscall.SysProcAttr, limits cgroups, disk *os.File) (int, error) {
	text, err := json.Marshal(o)
	if err != nil {
		return 0, err
	}
	complaints, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer complaints.Close()
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env, cmd.SysProcAttr = []string{initName, string(text)}, []string{}, attr
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = o.Stdout, o.Stderr, []*os.File{writer, disk, o.Held}
	// The first process ends when this pipe closes, so a box never outlives its maker.
	lifeline, err := cmd.StdinPipe()
	if err == nil {
		defer lifeline.Close()
		err = cmd.Start()
	}
	writer.Close()
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	if err := limits.admit(cmd.Process.Pid); err != nil {
		return 0, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	_, _ = lifeline.Write([]byte{goAhead}) // a first process that has died shows in Wait
	complaint, _ := io.ReadAll(complaints) // a failed read shows in Wait
	err = cmd.Wait()
	if len(complaint) > 0 {
		return 0, fmt.Errorf("%w: %s", ErrDenied, complaint)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, errors.Join(err, ctx.Err())
}

// namespaces returns how to start the first process, and the host's id for the
// box's root.
func namespaces(o order) (*syscall.SysProcAttr, int) {
	attr := &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS,
	}
	if o.SingleID {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		return attr, 0
	}
	// Root of another user namespace has no spare ids to hand out, and no
	// power over the host either.
	if ids, _ := os.ReadFile("/proc/self/uid_map"); o.RealRoot || !strings.Contains(string(ids), "4294967295") {
		return attr, 0
	}
	firstID := 1<<30 + rand.IntN(8192)*idCount
	attr.Cloneflags |= syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{HostID: firstID, Size: idCount}}
	attr.GidMappings, attr.GidMappingsEnableSetgroups = attr.UidMappings, true
	// It keeps the host's id until it has mounted what it borrows, and only
	// ambient capabilities survive an exec under an id that is not mapped.
	attr.AmbientCaps = []uintptr{capDACOverride, capSetGID, capSetUID, capNetAdmin, capSysAdmin}
	return attr, firstID
}

const (
	capDACOverride = 1
	capSetGID      = 6
	capSetUID      = 7
	capNetAdmin    = 12
	capSysAdmin    = 21
)

// Inside reports whether this process runs in a box.
func Inside() bool {
	first, _ := os.ReadFile("/proc/1/cmdline") // unreadable means "no"
	name, _ := os.Hostname()
	_, err := os.Lstat("/etc/" + hostname)
	return err == nil && name == hostname && strings.HasPrefix(string(first), initName+"\x00")
}

// discard removes a box's files. Its mounts ended with its namespace.
func discard(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	// Best effort: RemoveAll reports whatever is still in the way.
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && (entry.IsDir() || entry.Type().IsRegular()) {
			clearFlags(path)
		}
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
