package all

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// In a box, this binary is also each of these programs.
var programs = map[string]func(args []string) error{"surfaces": drive, "deny": deny, "hop": hop, "behead": behead, "listen": listen}

func init() { runtime.LockOSThread() } // behead must run on the first thread

func TestMain(m *testing.M) {
	program := programs[filepath.Base(os.Args[0])]
	if program == nil {
		os.Exit(m.Run())
	}
	err := errors.New("this is no box; refusing to act")
	if box.Inside() {
		err = program(os.Args[1:])
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(2)
	}
}

// setting is what the program "surfaces" takes from the test.
type setting struct {
	User, Neighbour string
	Policy          rules.Policy
	NewBoot         bool
}

// rig runs the surfaces as a process of their own, the way scrub does.
type rig struct {
	*boxtest.Machine
	caller *boxtest.Machine
}

func inBox(t *testing.T, needs boxtest.Needs, body func(rig)) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	needs.Programs = map[string]string{}
	for name := range programs {
		needs.Programs[name] = self
	}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		r := rig{m, m}
		r.set(setting{})
		body(r)
	})
}

// bothWays runs body with the task's own user as the caller, and again with root.
func bothWays(t *testing.T, needs boxtest.Needs, body func(rig)) {
	t.Helper()
	t.Run("user", func(t *testing.T) {
		inBox(t, needs, func(r rig) { body(rig{r.Machine, r.As(box.User)}) })
	})
	t.Run("root", func(t *testing.T) {
		needs.Root = true
		inBox(t, needs, body)
	})
}

func (r rig) set(s setting) {
	text, err := json.Marshal(s)
	if err == nil {
		err = os.WriteFile("/var/tmp/setting", text, 0o644)
	}
	if err != nil {
		r.T.Fatal(err)
	}
}

func (r rig) record() { r.T.Helper(); r.caller.Sh("surfaces record") }

// dirty and clean run an audit, and undo must leave the machine clean.
func (r rig) dirty(wanted ...string) string {
	r.T.Helper()
	return r.caller.Exit(1, "surfaces audit", wanted...)
}

func (r rig) clean(wanted ...string) string {
	r.T.Helper()
	return r.caller.Exit(0, "surfaces audit", wanted...)
}

func (r rig) undo(wanted ...string) string {
	r.T.Helper()
	output := r.caller.Exit(0, "surfaces undo", wanted...)
	r.clean()
	return output
}

func (r rig) lacks(output string, unwanted ...string) {
	r.T.Helper()
	for _, text := range unwanted {
		if strings.Contains(output, text) {
			r.T.Fatalf("%q in\n%s", text, output)
		}
	}
}

// start leaves a daemon of the task's, and returns once it runs its program.
func (r rig) start(command string) proc.Process {
	r.T.Helper()
	return r.identify(r.Task(asDaemon(command)))
}

func asDaemon(command string) string {
	return command + ` </dev/null >/dev/null 2>&1 & while [ /proc/$!/exe -ef /proc/$$/exe ]; do sleep .01; done; echo $!`
}

func (r rig) identify(pid string) proc.Process {
	r.T.Helper()
	p, err := proc.Identify(proc.Number(strings.TrimSpace(pid)))
	if err != nil {
		r.T.Fatal(err)
	}
	return p
}

func (r rig) expect(alive bool, all ...proc.Process) {
	r.T.Helper()
	for _, p := range all {
		status, _ := proc.ReadFile(proc.Path(p.PID, "status"))
		if p.Alive() != alive || strings.HasPrefix(proc.Field(status, "State"), "T") {
			r.T.Fatalf("process %d should have alive=%t:\n%s", p.PID, alive, status)
		}
	}
}

func (r rig) until(condition string) {
	r.T.Helper()
	r.Sh("for i in {1..3000}; do if " + condition + "; then exit; fi; sleep .01; done; false")
}

func scopeInBox() (*container.Scope, error) {
	var s setting
	text, err := os.ReadFile("/var/tmp/setting")
	if err = errors.Join(err, json.Unmarshal(text, &s)); err != nil {
		return nil, err
	}
	if s.User == "" {
		s.User = box.User
	}
	scope := &container.Scope{}
	scope.Scope = &surface.Scope{Policy: &s.Policy, Key: []byte("key"), SameBoot: !s.NewBoot, Matches: func(glob, path string) bool {
		return pattern.Path(strings.Replace(glob, "~", box.Home, 1), path)
	}}
	s.Policy.Restore, s.Policy.Shared = append(s.Policy.Restore, box.Home, box.Workspace), []string{"/tmp"}
	s.Policy.Workspaces = []string{box.Workspace}
	scope.Roots = slices.Concat(s.Policy.Restore, s.Policy.Shared, s.Policy.Guard)
	if s.Neighbour != "" {
		scope.Neighbours = func() []container.Neighbour {
			return []container.Neighbour{{Name: s.Neighbour, Busy: true, Folders: []string{"/home/" + s.Neighbour}}}
		}
	}
	scope.User, err = account.Lookup(s.User)
	return scope, err
}

type storedBaseline struct {
	Items  map[string][]surface.Item
	Looked aspect.Set
}

// forget makes the baseline one that has not looked at some aspects.
func (r rig) forget(names ...aspect.Name) {
	r.T.Helper()
	for _, name := range names {
		r.Sh(fmt.Sprintf(`grep -q '"Looked":.*"%[1]s"' /var/tmp/baseline; sed -i 's/\(.*\)"%[1]s"/\1"other"/' /var/tmp/baseline`, name))
	}
}

// drive records, audits or undoes. It exits with 1 if anything is left or unseen.
func drive(args []string) error {
	const file = "/var/tmp/baseline"
	ctx := context.Background()
	s, err := scopeInBox()
	if err != nil {
		return err
	}
	var recorded storedBaseline
	if args[0] != "record" {
		text, err := os.ReadFile(file)
		if err = errors.Join(err, json.Unmarshal(text, &recorded)); err != nil {
			return err
		}
		s.Baseline, s.Looked, s.Recorded = recorded.Items, recorded.Looked, time.Now()
	}
	left := false
	outcome := func(surface string, c surface.Change, err error) {
		fmt.Printf("%s %s [%s]\n", surface, c.Item().Name, c.Item().Detail)
		if err != nil {
			left = true
			fmt.Printf("failed %s: %v; %s\n", c.Item().Name, err, fault.Cure(err))
		}
	}
	if args[0] == "undo" {
		swept, err := process.Sweep(ctx, s.Scope)
		if err != nil {
			return err
		}
		for _, one := range swept {
			outcome("process", one.Change, one.Err)
		}
	}
	baseline, looked := map[string][]surface.Item{}, aspect.Set{}
	for _, on := range Of(s) {
		listing, err := on.List(ctx)
		if err != nil {
			return err
		}
		left = show(listing) || left
		looked = looked.With(listing.Looked...)
		baseline[on.Name()] = slices.DeleteFunc(slices.Clone(listing.Items), func(item surface.Item) bool { return item.Spared != "" })
		for _, c := range surface.Diff(s.Baseline[on.Name()], listing.Items) {
			if args[0] == "audit" {
				outcome(on.Name(), c, nil)
				left = true
			} else if args[0] != "record" { // "undo", or "each" to do without Sweep
				outcome(on.Name(), c, on.Undo(ctx, c))
			}
		}
	}
	switch args[0] {
	case "record":
		text, err := json.Marshal(storedBaseline{baseline, looked})
		return errors.Join(err, os.WriteFile(file, text, 0o644))
	case "undo":
		show(surface.Listing{Warnings: daemon.Flush(ctx, s.Scope)})
	}
	if left {
		os.Exit(1)
	}
	return nil
}

func show(listing surface.Listing) (gaps bool) {
	for _, item := range listing.Items {
		if item.Spared != "" {
			fmt.Printf("survivor %s: %s\n", item.Name, item.Spared)
		}
	}
	for label, notes := range map[string][]surface.Note{"survivor": listing.Survivors, "gap": listing.Gaps} {
		for _, note := range notes {
			fmt.Printf("%s %s: %s\n", label, note.Name, note.Why)
		}
	}
	for _, warning := range listing.Warnings {
		fmt.Println("warning", warning)
	}
	return len(listing.Gaps) > 0
}

// deny runs a command under a seccomp filter: deny CALL ERRNO COMMAND...
func deny(args []string) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(proc.Number(args[0])), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(proc.Number(args[1]))},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	path, err := exec.LookPath(args[2])
	if err = errors.Join(err, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return unix.Exec(path, args[2:], os.Environ())
}

// hop forks and exits, at most the given number of times, with raw calls only.
// Each life adds a byte to its standard output.
func hop(args []string) error {
	tick := []byte{'.'}
	life := unix.NsecToTimespec(1000 * int64(proc.Number(args[1])))
	hopRaw(proc.Number(args[0]), &life, &tick[0])
	return nil
}

//go:nosplit
//go:norace
func hopRaw(lives int, life *unix.Timespec, tick *byte) {
	all := ^uint64(0)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&all)), 0, 8, 0, 0)
	for range lives {
		if child, _, _ := unix.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0); child != 0 {
			break
		}
		_, _, _ = unix.RawSyscall(unix.SYS_WRITE, 1, uintptr(unsafe.Pointer(tick)), 1)
		if life.Nsec > 0 {
			_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(life)), 0, 0)
		}
	}
	_, _, _ = unix.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
}

// behead ends its first thread alone, so that it looks like a zombie.
func behead([]string) error {
	go time.Sleep(time.Hour)
	_, _, errno := unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	return errno
}

func listen([]string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err = errors.Join(err, unix.Bind(fd, &unix.SockaddrInet4{Port: 8123, Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, 9)); err == nil {
		time.Sleep(time.Hour)
	}
	return err
}
