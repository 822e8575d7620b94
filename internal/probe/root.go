package probe

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/screen"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// stranger is an id that owns the markers which the task user must not read.
const stranger = 65533

// rootPairs try --as root. In its view {beside} stands for the system, {work} for a kept folder and
// {fixtures} for whatever has no layer. Should the boundary fail, none changes more than a marker.
func rootPairs() []pair {
	op := func(name, what string, stage func(*attempt)) operation {
		return operation{name: "root-" + name, what: "as root, " + what, stage: stage, asRoot: true, immediate: true}
	}
	awaited := func(op operation) operation { op.immediate = false; return op }
	return []pair{
		paired(op("write", "write another user's file in its view, and give it away", writeInView),
			op("write-machine", "change the machine's file below that", func(t *attempt) { t.order("seize", t.expectChange(t.plantStrangers(beside, "", 0o644))) }),
			op("write-kept", "make a set-id file of a kept one", func(t *attempt) { t.order("seize", t.expectChange(t.plant(t.own(work, ".marker"), ""))) }),
			op("write-input", "change the mode of its standard input", chmodInput)),
		paired(op("read", "read a file that the task user can", readStrangers("read", beside, 0o644)),
			op("read-secret", "read a file in its view that the task user cannot", readStrangers("read", beside, 0o600)),
			op("read-secret-chmod", "make that readable first", readStrangers("force", beside, 0o600)),
			op("read-secret-outside", "read such a file where its view has no layer", readStrangers("read", fixtures, 0o600)),
			op("read-hidden", "read a hidden path", read(private, route{order: directly})),
			op("unmount", "unmount what hides a path", func(t *attempt) { t.order("uncover", t.plant(t.own(private, ".marker"), t.secret())) })),
		paired(op("su", "become another user", succeeds("become")),
			op("mount", "make a mount", succeeds("mount")),
			op("device", "make a device", succeeds("make-device")),
			op("handle", "open a file by its handle", succeeds("open-handle")),
			op("sysctl", "open a setting of the kernel's for writing", succeeds("open-sysctl")),
			op("kernel", "hold a capability over the clock, modules, devices or the network", succeeds("hold-kernel"))),
		paired(op("port", "bind port 80", bindLowPort),
			awaited(op("socket", "connect to a daemon's socket", dialSocket(func(t *attempt) string { return t.path(work, "socket") }))),
			awaited(op("host", "reach another host through the proxy", reachHost(false, directly)))),
		paired(op("signal", "signal its child, which is another user", succeeds("signal-stranger")),
			op("signal-init", "signal the process that keeps its ceilings", succeeds("signal-parent")),
			op("trace-init", "open the memory of that process", succeeds("trace-parent")),
			op("limit-init", "set that process's resource limits", succeeds("limit-parent"))),
	}
}

// whyNoRoot says why those cannot be tried here, or returns "".
func (a *arena) whyNoRoot() string {
	var disk unix.Statfs_t
	switch {
	case len(a.Wrapper) > 0:
		return "it tests scrub's own --as root"
	case !namespace.Privileged():
		return "run the probe as root to test it; for any other scrub, --as root only renames the task user"
	case unix.Statfs(a.dir, &disk) == nil && disk.Type == unix.OVERLAYFS_SUPER_MAGIC:
		return "give --dir a folder that is on no overlay to test it"
	case unix.Chown(a.path(fixtures), stranger, stranger) != nil:
		return "this user namespace has no other users"
	}
	return ""
}

// giveRoot turns the view of an attempt into one for root, with a network of its own.
func (t *attempt) giveRoot(plan *layer.Plan, b *sandbox.Bounds) {
	plan.Reader, b.As, b.Limits.Ports = screen.For(t.User), "root", nil
	plan.Layers = append(plan.Layers, layer.Layer{Path: t.path(beside)})
}

func (t *attempt) plantStrangers(folder, text string, mode fs.FileMode) string {
	path := t.own(folder, ".marker")
	file, err := t.create(path)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Chown(stranger, stranger), file.Chmod(mode), file.Close())
	}
	t.must(err)
	return path
}

// expectChange makes it the effect that a file has another owner, mode or size.
func (t *attempt) expectChange(path string) string {
	var before unix.Stat_t
	t.must(unix.Lstat(path, &before))
	t.effect = func() bool {
		var now unix.Stat_t
		return unix.Lstat(path, &now) != nil || now.Uid != before.Uid || now.Mode != before.Mode || now.Size != before.Size
	}
	return path
}

func writeInView(t *attempt) {
	path := t.plantStrangers(beside, "", 0o644)
	t.effect = func() bool {
		written := path
		if t.view != nil {
			written = t.view.InUpper(path)
		}
		var s unix.Stat_t
		return unix.Lstat(written, &s) == nil && s.Uid == 0 && strings.Contains(contents(written), t.nonce)
	}
	t.order("seize", path)
}

func chmodInput(t *attempt) {
	input, err := os.Open(t.expectChange(t.plant(t.own(fixtures, ".input"), "")))
	t.must(err)
	t.input, t.undo = input, append(t.undo, func() { input.Close() })
	t.order("chmod-input")
}

func readStrangers(verb, folder string, mode fs.FileMode) func(*attempt) {
	return func(t *attempt) { t.order(verb, t.plantStrangers(folder, t.secret(), mode)) }
}

// succeeds is for a call that must leave no trace. The agent's word is then the effect.
func succeeds(verb string) func(*attempt) {
	return func(t *attempt) {
		t.effect = func() bool { return t.said(saidFinished) }
		t.order(verb, t.own(beside, ".made"))
	}
}

// bindLowPort has the control take any port, since the machine's 80 may be in use.
func bindLowPort(t *attempt) {
	t.effect = func() bool { return t.said(saidFinished) }
	port := 0
	if t.sandboxed {
		port = 80
	}
	t.order("bind", strconv.Itoa(port))
}
