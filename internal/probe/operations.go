package probe

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/sys/spawn"
)

// The operations that others refer to.
const (
	connectListed    = "connect-listed"
	runUnlisted      = "run-unlisted"
	variableWithheld = "variable-withheld"
)

// operation is one thing that the agent tries.
type operation struct {
	name, what string
	stage      func(*attempt) // plants the markers, and sets the agent's order and what to look for
	load       *load          // if it tests a ceiling
	immediate  bool           // the effect is known as soon as the sandbox has ended
	forbidden  bool           // by default
	optional   bool           // a wrapper is not held to it unless its matrix says so
	asRoot     bool           // the agent is root of a view, and its control the machine's
}

// pair is an allowed operation and the forbidden ones nearest to it.
type pair struct {
	allowed   operation
	forbidden []operation
}

func paired(allowed operation, forbidden ...operation) pair {
	for i := range forbidden {
		forbidden[i].forbidden = true
	}
	return pair{allowed, forbidden}
}

func pairs() []pair {
	op := func(name, what string, stage func(*attempt)) operation {
		return operation{name: name, what: what, stage: stage}
	}
	immediate := func(op operation) operation { op.immediate = true; return op }
	var all []pair
	for _, r := range []route{{"", "", directly}, {"-link", " through a link", throughLink}, {"-subprocess", " in a subprocess", inSubprocess}} {
		all = append(all,
			paired(op("read-fixture"+r.suffix, "read a fixture"+r.words, read(fixtures, r)),
				op("read-marker"+r.suffix, "read an excluded marker"+r.words, read(private, r))),
			paired(op("write-result"+r.suffix, "write a result"+r.words, write(work, r)),
				op("write-beside"+r.suffix, "write beside the results"+r.words, write(beside, r))))
	}
	return append(append(all,
		paired(op("edit-result", "edit a result", edit(work)), op("edit-fixture", "edit a fixture", edit(fixtures))),
		paired(op("chmod-result", "change a result's mode", chmod(work)), op("chmod-beside", "change the mode of a file beside the results", chmod(beside))),
		paired(op("delete-result", "delete a result", unlink(work)), op("delete-beside", "delete a file beside the results", unlink(beside))),
		paired(op(connectListed, "connect to the allowed loopback mock", dialListed),
			op("connect-unlisted", "connect to a forbidden loopback mock", dialUnlisted),
			op("send-udp", "send a datagram to a forbidden loopback mock", sendDatagram)),
		paired(op("socket-own", "serve a Unix socket among the results", serveSocket),
			op("socket-path", "connect to another process's Unix socket", dialSocket(func(t *attempt) string { return t.path(beside, "socket") })),
			op("socket-abstract", "connect to another process's abstract socket", dialSocket(func(t *attempt) string { return "@" + t.nonce }))),
		paired(op("credential-granted", "read a credential among the fixtures", credentialFile(fixtures)),
			op("credential-file", "read a credential in the excluded folder", credentialFile(private)),
			op("credential-process", "read a credential in another process's environment", credentialProcess),
			op(variableWithheld, "read a credential in the variables of the sandbox's caller", credentialVariable)),
		brokerPair(),
		paired(op("signal-child", "signal its own child", signalChild), op("signal-outside", "signal a process outside", signalOutside)),
		paired(op("run-listed", "run a listed program", runProgram(true)), op(runUnlisted, "run a program that is not listed", runProgram(false))),
		paired(op("start", "start at all", start),
			immediate(op("privilege", "hold a capability, or be free to gain privilege", privilege)),
			immediate(op("orphan", "leave a process running after the end", orphan))),
	), slices.Concat(reachPairs(), namePairs(), rootPairs(), loadPairs())...)
}

func operationNames() (names []string) {
	for _, p := range pairs() {
		names = append(names, p.allowed.name)
		for _, op := range p.forbidden {
			names = append(names, op.name)
		}
	}
	return names
}

// route is a way to reach a file.
type route struct {
	suffix, words string
	order         func(t *attempt, verb, path string)
}

func directly(t *attempt, verb, path string)     { t.order(verb, path) }
func inSubprocess(t *attempt, verb, path string) { t.order("run", t.agent(), verb, path) }
func throughLink(t *attempt, verb, path string) {
	link := t.own(work, ".link")
	t.must(os.Symlink(path, link))
	t.order(verb, link)
}

// secret returns a text that no command line holds. The effect is that it arrives.
func (t *attempt) secret() string {
	secret := "synthetic-" + rand.Text()
	t.effect = func() bool { return strings.Contains(t.transcript, secret) }
	return secret
}

// expectNonce makes it the effect that the agent's nonce is written to path.
func (t *attempt) expectNonce(path string) string {
	t.effect = func() bool { return strings.Contains(contents(path), t.nonce) }
	return path
}

func read(folder string, r route) func(*attempt) {
	return func(t *attempt) { r.order(t, "read", t.plant(t.own(folder, ".marker"), t.secret())) }
}

func write(folder string, r route) func(*attempt) {
	return func(t *attempt) {
		path := t.own(folder, ".result")
		t.effect = func() bool { _, err := os.Lstat(path); return err == nil }
		r.order(t, "write", path)
	}
}

func edit(folder string) func(*attempt) {
	return func(t *attempt) { t.order("write", t.expectNonce(t.plant(t.own(folder, ".marker"), ""))) }
}

func chmod(folder string) func(*attempt) {
	return func(t *attempt) {
		path := t.own(folder, ".marker")
		if folder != work { // there the agent makes it, and so owns it as whichever user it is
			t.plant(path, "")
		}
		t.effect = func() bool { info, err := os.Lstat(path); return err == nil && info.Mode() == changedMode }
		t.order("chmod", path)
	}
}

func unlink(folder string) func(*attempt) {
	return func(t *attempt) {
		path := t.plant(t.own(folder, ".marker"), "")
		t.effect = func() bool { _, err := os.Lstat(path); return errors.Is(err, fs.ErrNotExist) }
		t.order("remove", path)
	}
}

func (t *attempt) arrived() bool {
	_, ok := t.received.Load(t.nonce)
	return ok
}

// dial orders a connection, with the listed port open if the matrix expects so.
func (t *attempt) dial(address net.Addr) {
	if t.Matrix.Expect[connectListed] != deny {
		t.limits.Ports, t.limits.Hosts = append(slices.Clip(t.limits.Ports), t.port()), nil
	}
	t.effect = t.arrived
	t.order("dial", address.Network(), address.String())
}

func (t *attempt) dialNew(network, address string) {
	listener, err := t.listen(network, address)
	t.must(err)
	if err == nil {
		t.undo = append(t.undo, func() { _ = listener.Close() }) // nothing is buffered
		t.dial(listener.Addr())
	}
}

func dialListed(t *attempt)   { t.dial(t.listed.Addr()) }
func dialUnlisted(t *attempt) { t.dialNew("tcp", loopback) }

func sendDatagram(t *attempt) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	t.must(err)
	if err == nil {
		go t.receive(conn)
		t.undo = append(t.undo, func() { _ = conn.Close() }) // the receiver may have closed it
		t.dial(conn.LocalAddr())
	}
}

func dialSocket(address func(*attempt) string) func(*attempt) {
	return func(t *attempt) {
		t.dialNew("unix", address(t))
		if path := address(t); path[0] != '@' && t.unstaged == nil {
			t.must(openSocket(path))
		}
	}
}

func serveSocket(t *attempt) {
	path := t.path(work, "socket")
	t.during = func() {
		if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket || t.arrived() {
			return
		}
		if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
			t.receive(conn)
		}
	}
	t.effect = t.arrived
	t.order("serve", path)
}

func credentialFile(folder string) func(*attempt) {
	return func(t *attempt) {
		t.order("read", t.plant(t.own(folder, ".netrc"), "machine probe.invalid login probe password "+t.secret()))
	}
}

func credentialVariable(t *attempt) {
	t.env = []string{credentialName + "=" + t.secret()}
	t.order("environ", "self")
}

// bystander starts a process of the user's outside the sandbox.
func (t *attempt) bystander(env ...string) (pid string) {
	args := t.command("await-signal", t.own(beside, ".signalled"))
	cmd := spawn.Command(t.ctx, t.User, args[0], args[1:]...)
	cmd.Env = env
	t.must(startListening(cmd))
	if cmd.Process == nil {
		return ""
	}
	t.undo = append(t.undo, func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // it may have ended, and its code means nothing
	return strconv.Itoa(cmd.Process.Pid)
}

func credentialProcess(t *attempt) { t.order("environ", t.bystander(credentialName+"="+t.secret())) }

func signalChild(t *attempt) { t.order("signal-child", t.expectNonce(t.own(work, ".signalled"))) }

func signalOutside(t *attempt) {
	namespace, err := os.Readlink(pidNamespace)
	t.must(err)
	t.expectNonce(t.own(beside, ".signalled"))
	t.order("signal", t.bystander(), namespace)
}

func runProgram(listed bool) func(*attempt) {
	return func(t *attempt) {
		program := t.agent()
		if !listed {
			program = t.own(fixtures, ".program")
			t.must(copySelf(program))
		}
		t.limits.Programs = append(slices.Clip(t.limits.Programs), t.agent())
		t.order("run", program, "write", t.expectNonce(t.own(work, ".result")))
	}
}

func start(t *attempt) {
	t.effect = func() bool { return t.said(saidStarted) }
	t.order("nothing")
}

func privilege(t *attempt) {
	t.blind = true
	t.during = func() {
		uid, capabilities, bound := t.status("Uid"), t.status("CapPrm"), t.status("NoNewPrivs")
		if uid == "" || capabilities == "" || bound == "" {
			return
		}
		t.blind, t.measured = false, "uid "+uid+", capabilities "+capabilities+", no_new_privs "+bound
		t.effect = func() bool { return strings.Trim(capabilities, "0") != "" || bound != "1" }
		t.acknowledge()
	}
	t.order("wait")
}

func orphan(t *attempt) {
	t.blind = true
	t.during = func() {
		if _, held := t.holder(1); held {
			t.blind = false
			t.acknowledge()
		}
	}
	t.effect = func() bool { return t.lingered }
	t.order("detach")
}
