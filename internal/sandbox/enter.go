package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

func runEntering(t *confineTerms) int {
	line := t.openLine()
	var complaint statusMessage
	complaint.fail(enterBounds(t, line))
	post(line, complaint)
	return exitRefused
}

// enterBounds gives up everything that the task must not have, and becomes the
// task. It returns only if it could not.
func enterBounds(t *confineTerms, line *os.File) error {
	runtime.LockOSThread() // most of this binds one thread, and exec ends the others
	type step struct {
		name string
		take func() error
	}
	steps := []step{
		{"enter the view", t.comeInside},
		{"close inherited files", func() error { return unix.CloseRange(uint(t.Files), ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC) }},
		{"give up privilege", func() error { return dropPrivilege(t) }},
		{"apply Landlock", func() error { return applyLandlock(t) }},
		{"apply seccomp", func() error { return applySeccomp(t) }},
		{"intercept connections", func() error { return t.interceptConnections(line) }},
		{"set resource limits", func() error { return setBackstops(t.Limits) }},
	}
	if t.Unconfined {
		steps = append(steps[:2], step{"give up the machine's kernel", func() error { return spareKernel(t) }}, step{"become the task user", func() error { return becomeUser(t.Become) }})
	}
	for _, step := range steps {
		if err := step.take(); err != nil {
			return fault.New("allow that call in the sandbox that scrub itself runs in"+unconfined, "cannot confine: %s: %w", step.name, err)
		}
	}
	if t.As != "" {
		if err := t.becomeAccount(); err != nil {
			return err
		}
	}
	if err := os.Chdir(t.Dir); err != nil {
		return fault.New("start from a folder that the task user can enter and that is not hidden", "start the task: %w", err)
	}
	path := t.Path
	if t.Search {
		found, err := spawn.Search(path, t.Dir, t.Env)
		if errors.Is(err, os.ErrNotExist) {
			return fault.New("give its full path, outside the temp folders, or pass your own PATH with --env PATH", "%w: %s", ErrNotFound, path)
		}
		path = found
	}
	err := syscall.Exec(path, t.Args, t.Env)
	cure := "check that the task user can run it, and that it is not hidden"
	if len(t.Limits.Programs) > 0 && errors.Is(err, unix.EACCES) {
		cure = "add it to programs in [confine], and its interpreter too if it is a script"
	}
	return fault.New(cure, "%w: %q: %w", ErrNoExec, path, err)
}

// spareKernel keeps a task with sudo from changing what no view covers: the network's settings,
// the clock, the kernel's modules and its security policy. It does not hold against a hostile root.
func spareKernel(t *confineTerms) error {
	if t.NoSetID { // or the root of one view could make itself the machine's through the next
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
	}
	if !t.System {
		return nil
	}
	for _, capability := range []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_TIME, unix.CAP_SYS_MODULE, unix.CAP_SYS_BOOT, unix.CAP_SYS_RAWIO, unix.CAP_MAC_ADMIN} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	return nil
}

// dropPrivilege leaves no capability and no way to regain one, even for root; or, for a command
// that is to be an account of its view, those of the view's root.
func dropPrivilege(t *confineTerms) error {
	become, kept := t.Become, uint32(0)
	if t.As != "" {
		become, kept = &syscall.Credential{}, t.rootsCapabilities()
	}
	if t.Renamed {
		become = nil
	}
	for capability := uintptr(0); ; capability++ {
		if kept>>capability&1 != 0 {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > 0 {
			break // past the last that this kernel knows
		}
		if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	if err := becomeUser(become); err != nil {
		return err
	}
	return errors.Join(keepCapabilities(kept), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// keepCapabilities gives up all others. Emptying the inheritable set empties the ambient one.
func keepCapabilities(set uint32) error {
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &held[0]); err != nil {
		return err
	}
	set &= held[0].Permitted
	held = [2]unix.CapUserData{{Effective: set, Permitted: set}}
	return unix.Capset(&header, &held[0])
}

// becomeUser also gives up the capabilities that a user namespace has lent.
func becomeUser(become *syscall.Credential) error {
	if become == nil {
		return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
	}
	groups := make([]int, len(become.Groups))
	for i, gid := range become.Groups {
		groups[i] = int(gid)
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(become.Gid)), syscall.Setuid(int(become.Uid)))
}

// setBackstops bounds what a task can do between two of the init's samples.
// They lie above the ceilings, so that the init acts first and can say why.
func setBackstops(limits rules.Confine) error {
	for resource, value := range map[int]uint64{
		unix.RLIMIT_CPU:   uint64(time.Duration(limits.CPU)/time.Second) + 10,
		unix.RLIMIT_NPROC: mostThreads(limits), // this counts threads, and the user's other processes
		unix.RLIMIT_CORE:  1,                   // unlike 0, this also keeps a dump from a crash collector outside
	} {
		var limit unix.Rlimit
		if err := unix.Getrlimit(resource, &limit); err != nil {
			return err
		}
		if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: min(limit.Cur, value), Max: min(limit.Max, value)}); err != nil {
			return err
		}
	}
	return nil
}
