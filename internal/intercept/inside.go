package intercept

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/unixmsg"
)

// mostCalls bounds those that wait for the caller at once, each of which may take a thread.
const mostCalls = 64

// StandIns is the range of the addresses that a task is given for names. No network routes it (RFC 2544).
// Its first address is the task's own.
var StandIns = netip.MustParsePrefix("198.18.0.1/15")

// ownIPv6 goes with it: glibc hides ::1 from a machine whose only other address is of IPv4.
var ownIPv6 = netip.MustParsePrefix("fd73:6372:7562::1/128")

// Own reports whether an address is the task's on every machine.
func Own(a netip.Addr) bool {
	a = a.Unmap()
	return a.IsLoopback() || a.IsUnspecified() || a == StandIns.Addr() || a == ownIPv6.Addr()
}

// Inside is the init's end of a Link.
type Inside struct {
	link    *net.UnixConn
	known   func(name string) []netip.Addr
	blinded sync.Once
}

// Open gives the task's loopback its addresses, with more that are to be its own, and returns the other
// end for NewLink. known looks a name up in the task's own files.
func Open(more []netip.Addr, known func(name string) []netip.Addr) (in *Inside, theirs *os.File, err error) {
	prefixes := []netip.Prefix{StandIns, ownIPv6}
	for _, a := range more {
		prefixes = append(prefixes, netip.PrefixFrom(a, a.BitLen()))
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	for _, p := range prefixes {
		network := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
		_ = netlink.AddrAdd(loopback, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD}) // an earlier command may have, or IPv6 may be off
	}
	in = &Inside{known: known}
	in.link, theirs, err = unixmsg.Pair()
	if err != nil {
		return nil, nil, err
	}
	go serve(in.link, in.dial)
	return in, theirs, nil
}

// dial connects the caller to a server of the task's.
func (in *Inside) dial(q question, line *net.UnixConn) {
	addresses := []netip.Addr{q.To.Addr()}
	if q.Name != "" {
		addresses = slices.DeleteFunc(in.known(q.Name), func(a netip.Addr) bool { return !Own(a) })
	}
	for _, a := range addresses {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(a, q.To.Port()).String(), 5*time.Second)
		if err != nil {
			continue
		}
		defer conn.Close()
		if f, err := conn.(*net.TCPConn).File(); err == nil {
			defer f.Close()
			_ = unixmsg.Send(line, answer{}, f) // it may have gone
		}
		return
	}
}

// Blind tells the caller, once, why plain connections cannot be carried.
func (in *Inside) Blind(why string) {
	in.blinded.Do(func() { in.tell(question{Blind: why}) })
}

// tell returns once the caller has heard, or has gone.
func (in *Inside) tell(q question) {
	line, err := ask(in.link, q)
	if err != nil {
		return
	}
	defer line.Close()
	_, _ = line.Read(make([]byte, 1)) // there is no answer
}

// Answer gives each call its verdict, until no process has the filter. Once the caller has gone, every
// call is left to the task's own network.
func (in *Inside) Answer(notices *os.File) {
	// This has the kernel switch straight to the waiting thread and back.
	_ = unix.IoctlSetInt(int(notices.Fd()), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // since Linux 6.6
	slots := make(chan struct{}, mostCalls)
	for {
		n, more := await(notices)
		if !more {
			return
		}
		c := call{n, notices}
		to, err := c.destination()
		if !to.IsValid() || Own(to.Addr()) {
			in.leave(c, err)
			continue
		}
		go func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			in.carry(c, to)
		}()
	}
}

// leave resumes a call, which may be one that could not be looked at.
func (in *Inside) leave(c call, err error) {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		in.Blind("scrub may not look into the task's processes, which takes CAP_SYS_PTRACE")
	}
	c.resume()
}

func (in *Inside) carry(c call, to netip.AddrPort) {
	socket, err := c.borrowSocket()
	if err != nil {
		in.leave(c, err)
		return
	}
	defer unix.Close(socket)
	if isUDP(socket) {
		in.tell(question{To: unmapped(to), UDP: true, Sends: c.sends()})
	}
	if c.sends() || !unconnected(socket) {
		c.resume()
		return
	}
	line, err := ask(in.link, question{To: unmapped(to), Blocks: blocks(socket)})
	if err != nil {
		c.resume()
		return
	}
	defer line.Close()
	var a answer
	_, err = unixmsg.Receive(line, &a)
	switch {
	case err != nil:
		c.resume()
	case a.Errno != 0:
		c.finish(a.Errno)
	default:
		farEnd, err := bridge(socket, to.Addr())
		if farEnd != nil {
			_ = unixmsg.Send(line, answer{}, farEnd) // or else the client sees it closed
			farEnd.Close()
		}
		c.finish(err)
	}
}
