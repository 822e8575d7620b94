package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/rules"
)

// The test binary is also the init, and as `box.test call NAME ARG` makes
// the system calls that a shell cannot.
func init() {
	if code, handled := stage.Run(); handled {
		os.Exit(code)
	}
	if len(os.Args) > 2 && os.Args[1] == "call" {
		if err := oddCall(os.Args[2], os.Args[len(os.Args)-1]); err != nil {
			fmt.Println(os.Args[2]+":", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func oddCall(name, arg string) (err error) {
	switch name {
	case "unix", "tcp", "udp":
		var conn net.Conn
		if conn, err = net.Dial(name, arg); err == nil {
			_, err = conn.Write([]byte("x"))
		}
	case "own-unix", "own-tcp":
		var listener net.Listener
		if listener, err = net.Listen(name[4:], arg); err == nil {
			_, err = net.Dial(name[4:], listener.Addr().String())
		}
	case "fastopen":
		fd, _ := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		err = unix.Sendto(fd, []byte("x"), unix.MSG_FASTOPEN, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: int(procNumber(arg))})
	case "mptcp":
		_, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
	case "userns":
		cmd := exec.Command("true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		err = cmd.Run()
	case "keyring":
		_, err = unix.KeyctlGetKeyringID(unix.KEY_SPEC_SESSION_KEYRING, false)
	case "memfd":
		_, err = unix.MemfdCreate("program", 0)
	case "type":
		key := byte('x')
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI, uintptr(unsafe.Pointer(&key))); errno != 0 {
			err = errno
		}
	case "fill":
		var memory []byte
		memory, err = unix.Mmap(-1, 0, int(procNumber(arg))<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
		fmt.Println("filled", len(memory))
		time.Sleep(time.Minute)
	default:
		err = errors.New("unknown call")
	}
	return err
}

// cell runs scripts under one set of bounds.
type cell struct {
	*boxtest.Machine
	Bounds
	abi int
}

type cellResult struct {
	*Confinement
	output, ceiling string
	code            int
	err             error
}

// inCell runs body in a box, where the task user is "runner" and may write the
// workspace and /tmp.
func inCell(t *testing.T, needs boxtest.Needs, body func(*cell)) {
	t.Helper()
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		user, err := account.Lookup(box.User)
		if err != nil {
			t.Fatal(err)
		}
		if landlockABI() < abiTCP {
			t.Skip("these tests need Landlock version 4")
		}
		body(&cell{m, Bounds{User: user, Writable: []string{box.Workspace, "/tmp"}}, landlockABI()})
	})
}

func (c *cell) command(script string) *exec.Cmd {
	cmd := spawn.Command(c.T.Context(), c.User, "bash", boxtest.Strict(c.T, script)...)
	cmd.Dir = box.Workspace
	return cmd
}

// start returns a function that waits for the command.
func (c *cell) start(cmd *exec.Cmd) (*Confinement, func() cellResult) {
	var output strings.Builder
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = &output, &output
	}
	confinement, err := confineFor(c.abi, cmd, c.Bounds)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, func() cellResult { return cellResult{err: err} }
	}
	err = confinement.Started(cmd.Process.Pid)
	return confinement, func() cellResult {
		_ = cmd.Wait()
		return cellResult{confinement, output.String(), confinement.Finish(cmd.ProcessState), cmd.ProcessState.ExitCode(), err}
	}
}

func (c *cell) run(script string) cellResult {
	_, wait := c.start(c.command(script))
	return wait()
}

func (c *cell) allows(scripts ...string) (output string) {
	c.T.Helper()
	for _, script := range scripts {
		r := c.run(script)
		if output = r.output; r.err != nil || r.code != 0 || r.ceiling != "" {
			c.T.Errorf("%s\ngave exit %d, ceiling %q, %v:\n%s", script, r.code, r.ceiling, r.err, r.output)
		}
	}
	return output
}

// denies wants each script to fail when confined, and then to work when not.
func (c *cell) denies(scripts ...string) {
	c.T.Helper()
	for _, script := range scripts {
		if r := c.run(script); r.err != nil || r.code == 0 {
			c.T.Errorf("%s\nwas not denied (%v):\n%s", script, r.err, r.output)
		} else if output, err := c.command(script).CombinedOutput(); err != nil {
			c.T.Errorf("%s\nfails unconfined too (%v):\n%s", script, err, output)
		}
	}
}

func (c *cell) listen(network, address string) string {
	listener, err := net.Listen(network, address)
	if err != nil {
		c.T.Fatal(err)
	}
	c.T.Cleanup(func() { _ = listener.Close() })
	if network == "unix" && address[0] == '/' {
		c.Sh("chmod 777 " + address)
	}
	return listener.Addr().String()
}

func (c *cell) leftNoOrphan() {
	c.T.Helper()
	if output, _ := c.Try("cat /proc/[0-9]*/comm"); strings.Contains(output, "sleep") {
		c.T.Errorf("a process was left:\n%s", output)
	}
}

func TestAConfinedTaskWritesOnlyInItsRoots(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		c.Task("mkdir ~/dir; echo x | tee ~/a ~/b ~/c ~/d; ln -s ~/a link; mkfifo ~/pipe")
		c.allows("mkdir -p a/b; echo x >a/b/f; mv a/b/f a/g; ln a/g h; chmod 600 h; mv h /tmp; rm -r a",
			"cat ~/a; echo >/dev/null; echo >/dev/stdout; echo >/dev/stderr; cat <(echo); head -c1 /dev/urandom; echo >/dev/shm/private",
			"! ln ~/d .")
		c.denies("touch ~/new", "echo >>~/a", "echo >>link", "truncate -s0 ~/a", "chmod 600 ~/a", "touch ~/a", "rm ~/b", "mv ~/c .",
			"rmdir ~/dir", "touch /var/tmp/x", "exec 3<>~/pipe", "echo 1 >/proc/self/oom_score_adj")
	})
}

func TestTheInnermostBoundDecides(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		c.Task("mkdir -p in/scratch ~/.local/state/scrub/runs/{1,2}; echo x | tee in/f ~/key ~/policy ~/.local/state/scrub/runs/1/f")
		c.Writable = append(c.Writable, "~", "/workspace/in/scratch", "/missing")
		c.ReadOnly, c.Hidden, c.Limits.Hide = []string{"/workspace/in", "~/policy"}, []string{"~/.local/state/scrub"}, []string{"~/key"}
		c.Task("mkdir data")
		c.Guarded = []string{"/workspace/data", "~/.local/state/scrub/runs/1"}
		c.OutputDir = box.Home + "/.local/state/scrub/runs/2"
		c.allows("cat in/f ~/policy; touch in/scratch/f ~/new ~/.local/new; echo result >" + c.OutputDir + "/f")
		c.Exit(0, "cat "+c.OutputDir+"/f", "result")
		c.denies("echo >in/f", "touch data/f", "echo >~/policy", "cat ~/key", "ls ~/.local/state/scrub", "cat ~/.local/state/scrub/runs/1/f",
			"chmod 755 ~/.local/state/scrub", "touch ~/.local/state/scrub/x", "rm ~/key", "mv in moved", "mv ~/.local ~/aside")
	})
}

func TestAConfinedTaskGainsNoPrivilege(t *testing.T) {
	inCell(t, boxtest.Needs{Root: true}, func(c *cell) {
		c.Sh("cp /usr/bin/id /opt/id; chmod 4755 /opt/id; touch /opt/root-only; chmod 600 /opt/root-only")
		const status = "id -un; grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2 | sort -u"
		if got := c.allows(status); got != "runner\n0000000000000000\n1\n" {
			t.Errorf("the task was %q", got)
		}
		c.denies(`test "$(/opt/id -u)" = 0`, "box.test call userns", "box.test call keyring")
		c.allows("not cat /opt/root-only; not cat /proc/1/environ; kill -KILL 1 || true; sleep 0.1")

		c.User, _ = account.Lookup("root")
		if got := c.allows(status); got != "root\n0000000000000000\n1\n" {
			t.Errorf("the task was %q", got)
		}
		c.denies("touch /etc/x", "chmod u+s /opt/root-only", "mount -t tmpfs none /tmp")
	})
}

func TestAWholeSystemRootStillHidesState(t *testing.T) {
	inCell(t, boxtest.Needs{Root: true}, func(c *cell) {
		c.Sh("mkdir -p /var/lib/scrub; touch /var/lib/scrub/f")
		c.User, _ = account.Lookup("root")
		c.Writable, c.Hidden = []string{"/", "/dev/shm"}, []string{"/var/lib/scrub"}
		c.allows("touch /etc/new /var/lib/new /dev/shm/new")
		c.Sh("rm /etc/new /var/lib/new /dev/shm/new")
		c.denies("cat /var/lib/scrub/f", "mv /var/lib /var/aside")
	})
}

func TestOnlyListedProgramsRun(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		c.Task("mkdir tools; cp /usr/bin/env tools/; cp /usr/bin/env copy")
		c.Limits.Programs = []string{"bash", "/usr/local/bin/box.test", "/workspace/tools"}
		c.allows("bash -c :; tools/env")
		c.denies("/usr/bin/env", "./copy", "set -- /lib64/ld-* /lib/ld-*; [ -e $1 ] || shift; $1 /usr/bin/env", "box.test call memfd")

		_, wait := c.start(spawn.Command(t.Context(), c.User, "env"))
		if r := wait(); r.code != exitRefused || !strings.Contains(fault.Cure(r.err), "programs") {
			t.Errorf("exit %d, %v, hint %q", r.code, r.err, fault.Cure(r.err))
		}
	})
}

func TestEgressIsNoneOrTheListedPorts(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		listed, other := c.listen("tcp", "127.0.0.1:0"), c.listen("tcp", "127.0.0.1:0")
		port := func(address string) string { return strings.TrimPrefix(address, "127.0.0.1:") }
		c.allows("box.test call own-tcp 127.0.0.1:0")
		c.denies("box.test call tcp " + listed)

		c.Limits.Ports = []int{int(procNumber(port(listed)))}
		c.allows("box.test call tcp " + listed)
		c.denies("box.test call tcp "+other, "box.test call udp "+listed, "box.test call own-tcp 127.0.0.1:0")
		c.allows("! box.test call fastopen "+port(other), "! box.test call mptcp") // a kernel may lack them anyway

		c.Limits.Ports = []int{dnsPort}
		c.allows("box.test call udp 127.0.0.1:53")
		if c.abi >= abiUDP {
			c.denies("box.test call udp " + other)
		}
	})
}

func TestEveryLandlockVersionKeepsOtherSocketsOutOfReach(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		inRoot, outside, abstract := c.listen("unix", "/tmp/daemon"), c.listen("unix", "/var/tmp/daemon"), c.listen("unix", "@daemon")
		for ; c.abi >= abiRename; c.abi-- {
			c.denies("box.test call unix "+inRoot, "box.test call unix "+outside, "box.test call unix "+abstract, "touch ~/x")
			r := c.run("box.test call own-unix /tmp/own; rm /tmp/own; box.test call own-unix @own")
			if noted := strings.Contains(fmt.Sprint(r.Notes()), "Unix sockets"); r.code != 0 || noted != (c.abi < abiSocketPaths) {
				t.Errorf("version %d: exit %d, notes %q\n%s", c.abi, r.code, r.Notes(), r.output)
			}
		}
	})
}

func TestWhatCannotBeEnforcedIsRefused(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		for cause, change := range map[string]func(*cell){
			"Landlock version 0": func(c *cell) { c.abi = 0 },
			"ports need 4":       func(c *cell) { c.abi, c.Limits.Ports = 3, []int{443} },
			"not a TCP port":     func(c *cell) { c.Limits.Ports = []int{65536 + 443} },
			"no-such-program":    func(c *cell) { c.Limits.Programs = []string{"no-such-program"} },
			"cannot be hidden":   func(c *cell) { c.Limits.Hide = []string{"~/.aws/*"} },
			"negative":           func(c *cell) { c.Limits.Processes = -1 },
			"/missing":           func(c *cell) { c.OutputDir = "/missing" },
		} {
			changed := *c
			change(&changed)
			if err := changed.run("touch ran").err; err == nil || !strings.Contains(err.Error(), cause) || fault.Cure(err) == "" {
				t.Errorf("want %q and a cure, got %v", cause, err)
			}
		}
		c.Sh("test ! -e /workspace/ran")
	})
}

// A vendor's kernel may have Landlock long before Linux of its number did.
func TestTheCureForAnOldLandlockNamesItsVersion(t *testing.T) {
	for abi, want := range map[int]string{1: "Landlock version 2 or later", 3: "Landlock version 4 or later"} {
		if cure := fault.Cure(checkLandlock(abi, rules.Confine{Ports: []int{443}})); !strings.Contains(cure, want) {
			t.Errorf("with version %d: %q", abi, cure)
		}
	}
}

func TestACeilingEndsTheWholeTreeAndIsNamed(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		c.Task("mkdir /tmp/out")
		c.OutputDir = "/tmp/out"
		const brief = rules.Duration(300 * time.Millisecond)
		for _, test := range []struct {
			ceiling string
			limits  rules.Confine
			script  string
		}{
			{CeilingTime, rules.Confine{Time: brief}, "trap '' TERM; kill -STOP $$"},
			{CeilingCPU, rules.Confine{CPU: brief}, "while :; do :; done"},
			{CeilingCPU, rules.Confine{CPU: brief}, "while :; do /bin/true; done"},
			{CeilingMemory, rules.Confine{Memory: 100 << 20}, "for i in 1 2 3; do box.test call fill 40 & done"},
			{CeilingProcesses, rules.Confine{Processes: 10}, "for i in {1..20}; do sleep 60 & done"},
			{CeilingOutput, rules.Confine{Output: 1000}, "yes"},
			{CeilingOutput, rules.Confine{Output: 1000}, "head -c 1001 /dev/zero >&2; exit"},
			{CeilingOutput, rules.Confine{Output: 1000}, "mkdir /tmp/out/d; head -c 600 /dev/zero | tee /tmp/out/a >/tmp/out/d/b; chmod 0 /tmp/out/d; exit"},
		} {
			c.Limits = test.limits
			r := c.run("set -m; sleep 60 & set +m; " + test.script + "\nsleep 60")
			if r.ceiling != test.ceiling || r.code != exitKilled || r.KilledBy() != syscall.SIGKILL || len(r.output) > 1000 {
				t.Errorf("%s\ngave ceiling %q, exit %d, %v, %d bytes", test.script, r.ceiling, r.code, r.err, len(r.output))
			}
			c.leftNoOrphan()
		}
	})
}

func TestATaskWithinItsCeilingsIsLeftAlone(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		c.Limits = rules.Confine{Output: 1000, Processes: 10, Memory: 100 << 20}
		if got := c.allows("head -c 1000 /dev/zero"); len(got) != 1000 {
			t.Errorf("%d bytes came through", len(got))
		}
		c.allows("for i in {1..9}; do sleep 0.3 & done; wait",
			// Eight forks share these 20 MB, which must count once.
			"printf -v big %20000000s; mkfifo never; exec 3<>never; for i in {1..8}; do { read -t 0.5 <&3 || :; } & done; wait")
	})
}

func TestAConfinedTaskBehavesAsIfAlone(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		cmd := c.command(`read line; echo "$line $PWD $ODD $1 $(umask)"; echo second >&2; echo third; env | grep -c ^TASK_ || :; sleep 60 & exit 7`)
		cmd.Args, cmd.Env, cmd.Stdin = append(cmd.Args, "bash", "\xff"), append(cmd.Env, "ODD=\xfe"), strings.NewReader("first\n")
		_, wait := c.start(cmd)
		if r := wait(); r.code != 7 || r.KilledBy() != 0 || r.output != "first /workspace \xfe \xff 0022\nsecond\nthird\n0\n" {
			t.Errorf("exit %d, %v: %q", r.code, r.err, r.output)
		}
		c.leftNoOrphan()

		confinement, wait := c.start(c.command("sleep 60"))
		if err := confinement.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		if r := wait(); r.code != 143 || r.KilledBy() != syscall.SIGTERM || r.ceiling != "" {
			t.Errorf("exit %d, signal %v, ceiling %q", r.code, r.KilledBy(), r.ceiling)
		}
	})
}

func TestAConfinedTaskInheritsNoStrayFile(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		fd, err := unix.Open(box.Home, unix.O_RDONLY, 0)
		if err == nil {
			err = unix.Dup3(fd, 50, 0)
		}
		if err != nil {
			t.Fatal(err)
		}
		c.denies("test -e /proc/self/fd/50")
	})
}

func TestAConfinedTaskEndsWithItsCaller(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		confinement, wait := c.start(c.command("sleep 60 & sleep 60"))
		confinement.line.Close() // as the caller's death would
		if r := wait(); r.code != exitKilled {
			t.Errorf("exit %d, %v", r.code, r.err)
		}
		c.leftNoOrphan()
	})
}

func TestAConfinedTaskKeepsItsTerminalButCannotTypeInIt(t *testing.T) {
	inCell(t, boxtest.Needs{}, func(c *cell) {
		keyboard, terminal, err := pty.Open()
		if err == nil {
			err = terminal.Chmod(0o666)
		}
		if err != nil {
			t.Fatal(err)
		}
		// bash holds back a trap that comes just before a read until the read ends, hence the short ones.
		cmd := c.command(`test -t 1; tty; echo a >/dev/tty; echo b >/dev/stdout; box.test call type || :
trap 'exit 9' INT; echo ready; for i in {1..300}; do read -t .1 || :; done`)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
		_, wait := c.start(cmd)
		terminal.Close()
		var screen strings.Builder
		for err == nil && !strings.HasSuffix(screen.String(), "ready\r\n") {
			_, err = io.CopyN(&screen, keyboard, 1)
		}
		fmt.Fprint(keyboard, "\x03")
		want := "/dev/console\r\na\r\nb\r\ntype: operation not permitted\r\nready\r\n"
		if r := wait(); r.code != 9 || screen.String() != want {
			t.Errorf("exit %d, %v, screen %q", r.code, r.err, screen.String())
		}
	})
}
