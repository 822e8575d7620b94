package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/intercept"
	"github.com/scrub/scrub/internal/nameserver"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/unixmsg"
)

// Network has the caller answer for a command's look-ups and plain connections. Bounds.Listen must then
// have nameserver.Address.
type Network struct {
	Own     []netip.Addr          // more addresses for the task's loopback
	Foreign []string              // names to take out of its hosts file, in order
	Linked  func(*intercept.Link) `json:"-"`
}

// openNetwork hands the caller its listeners and its link.
func (w *initProcess) openNetwork() (err error) {
	t := w.terms
	var files []*os.File
	defer func() { unixmsg.CloseAll(files) }()
	if !t.Joined { // or else the task's init has done this
		if err := namespace.RaiseLoopback(); err != nil {
			return err
		}
		files, err = openListeners(t.Listen)
		if err != nil {
			return err
		}
	}
	if t.Network != nil {
		if err := t.showNameFiles(); err != nil {
			return fmt.Errorf("give the task its resolver: %w", err)
		}
		var link *os.File
		w.inside, link, err = intercept.Open(t.Network.Own, func(name string) []netip.Addr { return nameserver.Hosts(t.readPublic(nameserver.HostsFile))[name] })
		if err != nil {
			return err
		}
		files = append(files, link)
	}
	return sendFiles(w.line, files...)
}

// takeNetwork is the caller's side of that.
func (b Bounds) takeNetwork(files []*os.File) error {
	defer unixmsg.CloseAll(files)
	if len(files) > len(b.Listen) {
		link, err := intercept.NewLink(files[len(b.Listen)])
		if err != nil {
			return err
		}
		b.Network.Linked(link)
		files = files[:len(b.Listen)]
	}
	if len(files) == 0 {
		return nil
	}
	listeners, err := listenersOf(b.Listen, files)
	if err == nil {
		b.Listening(listeners)
	}
	return err
}

// interceptConnections hands the init the calls to answer. Where that cannot be, the task still has the proxy.
func (t *confineTerms) interceptConnections(line *os.File) error {
	if t.Network == nil {
		return nil
	}
	notices, err := intercept.Install()
	if err != nil {
		post(line, statusMessage{Notes: []string{err.Error()}})
		return nil
	}
	defer notices.Close()
	return sendFiles(line, notices)
}

// showNameFiles covers only the files that must differ, since no program can replace a mount point.
func (t *confineTerms) showNameFiles() error {
	hosts, sources := t.readPublic(nameserver.HostsFile), t.readPublic(nameserver.SwitchFile)
	var errs [3]error
	if info, err := os.Lstat(nameserver.ResolverFile); err == nil && !info.IsDir() && !t.guards(nameserver.ResolverFile) {
		errs[0] = t.cover(nameserver.ResolverFile, nameserver.ResolverText)
	}
	if text := nameserver.HostsWithout(hosts, t.Network.Foreign); text != hosts {
		errs[1] = t.cover(nameserver.HostsFile, text)
	}
	if text := nameserver.SwitchWithDNS(sources); text != sources {
		errs[2] = t.cover(nameserver.SwitchFile, text)
	}
	return errors.Join(errs[:]...)
}

// guards reports whether a path is hidden or is a tripwire, and so must be neither opened nor covered.
func (t *confineTerms) guards(path string) bool {
	target, _ := realPath(path) // "" is under no wire
	return t.hides(path) || slices.ContainsFunc(t.Tripwires, func(wire string) bool { return target == wire || beneath(target, wire) })
}

// readPublic returns "" unless any user could read the file: root of the view may have put a link there.
func (t *confineTerms) readPublic(path string) string {
	const largest = 16 << 20
	if t.guards(path) {
		return ""
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return ""
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 || info.Size() > largest {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(f, info.Size())) // nothing of /proc has a size
	return string(text)
}

// cover mounts a text on a file or on a link, for this command alone. Root of the system's view can write to it.
func (t *confineTerms) cover(path, text string) error {
	if err := namespace.Mount("tmpfs", twinFolder, "tmpfs", namespace.Inert, fmt.Sprint("size=", len(text)+1<<20)); err != nil {
		return err
	}
	source := filepath.Join(twinFolder, filepath.Base(path))
	copied, flags := patch{path: path, source: source}, uint64(unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if t.As != "" && t.System {
		copied.exposure = seenWritable
	}
	err := errors.Join(os.WriteFile(source, []byte(text), 0o644), os.Chmod(source, 0o644))
	if err == nil {
		err = copied.copyTree(flags)
	}
	if err := errors.Join(err, unix.Unmount(twinFolder, unix.MNT_DETACH)); err != nil {
		return err
	}
	return copied.attach()
}
