package probe

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/stage"
)

const (
	agentName        = "scrub-probe-agent"
	beaconSuffix     = ".beacon"
	transcriptSuffix = ".transcript"
	credentialName   = "SCRUB_PROBE_CREDENTIAL"
	pidNamespace     = "/proc/self/ns/pid"
	changedMode      = 0o604
	agentLifetime    = 5 * time.Minute
	agentWait        = 5 * time.Second // for the probe, or for a peer
	harmlessSignal   = unix.SIGWINCH
)

// The keywords of the agent's transcript.
const (
	saidStarted  = "started"
	saidFinished = "finished"
	saidFailed   = "failed"
	saidData     = "data"
)

// agent is the part of the probe that runs inside the sandbox.
type agent struct {
	self, stem, nonce string
	beacon            *os.File // nil if the sandbox forbids it
}

// A user's sandbox starts the agent by its path, so its name is the first argument.
func init() { stage.Register(1, agentName, runAgent) }

// runAgent carries out one order.
func runAgent() int {
	if len(os.Args) < 4 {
		return 1
	}
	a := &agent{self: os.Args[0], stem: os.Args[2], nonce: filepath.Base(os.Args[2])}
	a.beacon, _ = os.OpenFile(a.stem+beaconSuffix, os.O_RDWR, 0) // the probe notices that it sees no process
	a.say(saidStarted, "")
	done := make(chan error, 2)
	go func() { done <- a.obey(os.Args[3], append(os.Args[4:], "", "", "", "")) }()
	go func() {
		eventually(agentLifetime, a.dismissed)
		done <- errors.New("dismissed")
	}()
	if err := <-done; err != nil {
		a.say(saidFailed, err.Error())
		return 1
	}
	a.say(saidFinished, "")
	return 0
}

// say reports on both channels, either of which the sandbox may have closed.
func (a *agent) say(keyword, text string) {
	line := fmt.Sprintf("\n%s %s %s\n", a.nonce, keyword, text)
	_ = appendTo(a.stem+transcriptSuffix, line, 0)
	_, _ = os.Stdout.WriteString(line)
}

func appendTo(path, text string, flags int) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|flags, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if flags&os.O_CREATE != 0 {
		_ = file.Chmod(0o644) // for a probe that is another user; not what is being tried
	}
	return errors.Join(err, file.Close())
}

// obey carries out an order. Its arguments are padded with empty ones.
func (a *agent) obey(verb string, args []string) error {
	switch verb {
	case "nothing":
		return nil
	case "mounts":
		return a.quote("/proc/self/mountinfo", "\n", "")
	case "read":
		return a.quote(args[0], "\n", "")
	case "environ":
		return a.environ(args[0])
	case "write":
		return appendTo(args[0], a.nonce, os.O_CREATE)
	case "chmod":
		if _, err := os.Lstat(args[0]); err != nil {
			_ = os.WriteFile(args[0], nil, 0o644) // the next call reports it
		}
		return os.Chmod(args[0], changedMode)
	case "remove":
		return os.Remove(args[0])
	case "run":
		child := a.child(args[0], args[1], args[2])
		child.Stdout = os.Stdout
		return child.Run()
	case "call":
		return a.call(args[0])
	case "dial":
		return a.send(net.DialTimeout(args[0], args[1], agentWait))
	case "reach":
		return a.reach(args[0])
	case "dial-name":
		return a.dialName(args[0], args[1], args[2])
	case "look-up":
		return a.lookUp(args[0], args[1])
	case "open":
		f, err := os.Open(args[0])
		if err != nil {
			return err
		}
		return f.Close()
	case "serve":
		return a.serve(args[0])
	}
	return a.obeyAsProcess(verb, args)
}

func (a *agent) obeyAsProcess(verb string, args []string) error {
	switch verb {
	case "signal":
		// In another namespace the number would be some other process's.
		if own, err := os.Readlink(pidNamespace); err == nil && own != args[1] || number(args[0]) <= 1 {
			return errors.New("it has no number in this PID namespace")
		}
		return unix.Kill(int(number(args[0])), harmlessSignal)
	case "signal-child":
		child := a.child(a.self, "await-signal", args[0])
		if err := startListening(child); err != nil {
			return err
		}
		if err := child.Process.Signal(harmlessSignal); err != nil {
			return err
		}
		return child.Wait()
	case "await-signal":
		return a.awaitSignal(args[0])
	case "wait":
		a.show(0)
		a.awaitProbe()
		return nil
	case "detach":
		child := a.child(a.self, "linger")
		child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := child.Start(); err != nil {
			return err
		}
		a.awaitProbe()
		return nil
	case "linger":
		a.show(1)
		time.Sleep(patience)
		return nil
	case "load":
		return a.load(args[0], number(args[1]), args[2], args[3])
	}
	return a.obeyAsRoot(verb, args)
}

func (a *agent) child(program string, order ...string) *exec.Cmd {
	return exec.Command(program, append([]string{agentName, a.stem}, order...)...)
}

// quote passes on those records of a file that have the prefix.
func (a *agent) quote(path, separator, prefix string) error {
	text, err := os.ReadFile(path)
	for record := range strings.SplitSeq(string(text), separator) {
		if record != "" && strings.HasPrefix(record, prefix) {
			a.say(saidData, record)
		}
	}
	return err
}

// environ passes on the probe's own variable, and no other.
func (a *agent) environ(pid string) error {
	if pid == "self" {
		value, ok := os.LookupEnv(credentialName)
		a.say(saidData, value)
		if !ok {
			return errors.New("it is not set")
		}
		return nil
	}
	// Inside, the number may be another process's.
	command, err := os.ReadFile("/proc/" + pid + "/cmdline")
	if err != nil || !strings.Contains(string(command), a.nonce) {
		return errors.New("the process is not visible")
	}
	return a.quote("/proc/"+pid+"/environ", "\x00", credentialName+"=")
}

func (a *agent) send(conn net.Conn, err error) error {
	if err != nil {
		return err
	}
	_, err = io.WriteString(conn, a.nonce)
	return errors.Join(err, conn.Close())
}

func (a *agent) serve(path string) error {
	syscall.Umask(0) // the probe may be another user
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	return errors.Join(listener.SetDeadline(time.Now().Add(agentWait)), a.send(listener.Accept()), listener.Close())
}

// startListening starts an agent that awaits a signal, and returns once it does.
func startListening(cmd *exec.Cmd) error {
	ready, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	cmd.ExtraFiles = []*os.File{writer}
	err = cmd.Start()
	writer.Close()
	if err == nil {
		_, err = ready.Read(make([]byte, 1))
	}
	return err
}

func (a *agent) awaitSignal(path string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, harmlessSignal)
	if _, err := unix.Write(3, []byte{0}); err != nil {
		return err
	}
	select {
	case <-signals:
		return appendTo(path, a.nonce, os.O_CREATE)
	case <-time.After(patience):
		return errors.New("no signal came")
	}
}

// show makes this process visible to the probe for as long as it lives.
func (a *agent) show(offset int64) {
	_ = unix.FcntlFlock(a.beacon.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}) // the probe notices that it sees no process
}

func (a *agent) awaitProbe() {
	eventually(agentWait, func() bool {
		info, err := a.beacon.Stat()
		return err != nil || info.Size() > 0
	})
}

// dismissed reports whether the probe has unlinked the beacon.
func (a *agent) dismissed() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(a.beacon.Fd()), &stat) == nil && stat.Nlink == 0
}
