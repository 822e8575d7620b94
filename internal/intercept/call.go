package intercept

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// call is a connect or a sendto that waits for its verdict.
type call struct {
	notice
	notices *os.File
}

// resume has the kernel carry the call out.
func (c call) resume() { c.answer(verdict{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) }

// finish ends the call with an error of the system's, or with none.
func (c call) finish(err error) {
	errno, known := errors.AsType[unix.Errno](err)
	if err != nil && !known {
		errno = unix.ECONNREFUSED
	}
	c.answer(verdict{errno: -int32(errno)})
}

func (c call) answer(v verdict) {
	v.id = c.id
	_ = ioctl(c.notices, unix.SECCOMP_IOCTL_NOTIF_SEND, &v) // the caller may have been killed
}

// destination is not valid unless the call names an internet address.
func (c call) destination() (to netip.AddrPort, err error) {
	const shortestIPv6 = 24
	var raw [shortestIPv6]byte
	at, length := c.address()
	size := int(min(length, shortestIPv6))
	if size < unix.SizeofSockaddrInet4 {
		return to, nil
	}
	local := []unix.Iovec{{Base: &raw[0]}}
	local[0].SetLen(size)
	n, err := unix.ProcessVMReadv(int(c.thread), local, []unix.RemoteIovec{{Base: at, Len: size}}, 0)
	family, port := binary.NativeEndian.Uint16(raw[:]), binary.BigEndian.Uint16(raw[2:])
	switch {
	case n != size:
	case family == unix.AF_INET:
		to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:])), port)
	case family == unix.AF_INET6 && size == shortestIPv6:
		to = netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:])), port)
	}
	return to, err
}

// borrowSocket returns a descriptor of the very socket that is to be connected.
func (c call) borrowSocket() (int, error) {
	const ofThread = unix.O_EXCL // PIDFD_THREAD, since Linux 6.9
	process, err := unix.PidfdOpen(int(c.thread), ofThread)
	if errors.Is(err, unix.EINVAL) {
		process, err = unix.PidfdOpen(processOf(int(c.thread)), 0)
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(process)
	if err := ioctl(c.notices, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id); err != nil { // the number may be another's by now
		return -1, err
	}
	return unix.PidfdGetfd(process, int(int32(c.socket)), 0)
}

// processOf returns the process that a thread belongs to, or 0. It cannot ask /proc, which may be the
// machine's and have other numbers. Signal 0 sends nothing, and a process is seldom far below its threads.
func processOf(thread int) int {
	const numbers = 1 << 22
	if errors.Is(unix.Kill(thread, 0), unix.ESRCH) {
		return 0
	}
	for back := range numbers {
		process := (thread - back + numbers) % numbers
		if process > 0 && !errors.Is(unix.Tgkill(process, thread, 0), unix.ESRCH) {
			return process
		}
	}
	return 0
}

// unconnected reports whether a socket is TCP's, and has yet to begin.
func unconnected(socket int) bool {
	info, err := unix.GetsockoptTCPInfo(socket, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State == unix.BPF_TCP_CLOSE
}

func isUDP(socket int) bool {
	protocol, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	return err == nil && protocol == unix.IPPROTO_UDP
}

func blocks(socket int) bool {
	flags, err := unix.FcntlInt(uintptr(socket), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// bridge connects a socket over the loopback, in the family of the address that it was meant for, and
// returns the other end. With that comes EINPROGRESS if the socket's owner is to be told so.
func bridge(socket int, meant netip.Addr) (farEnd *os.File, err error) {
	const patience = 5 * time.Second
	via := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if meant.Unmap().Is6() {
		via = netip.IPv6Loopback()
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: via.AsSlice()})
	if err != nil {
		return nil, err
	}
	defer net.Listener(listener).Close()
	port := listener.Addr().(*net.TCPAddr).Port
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: via.As16(), Port: port}
	if meant.Is4() {
		address = &unix.SockaddrInet4{Addr: via.As4(), Port: port}
	}
	begun := unix.Connect(socket, address)
	if errors.Is(begun, unix.EINTR) { // the signal was this process's, and the handshake goes on
		begun = nil
	}
	if begun != nil && !errors.Is(begun, unix.EINPROGRESS) {
		return nil, begun
	}
	from := nameOf(socket)
	_ = listener.SetDeadline(time.Now().Add(patience)) // it is open
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if unmapped(conn.RemoteAddr().(*net.TCPAddr).AddrPort()) != from { // another command has found the port
			conn.Close()
			continue
		}
		farEnd, err = conn.File()
		conn.Close()
		if err != nil {
			return nil, err
		}
		return farEnd, begun
	}
}

func nameOf(socket int) netip.AddrPort {
	name, _ := unix.Getsockname(socket) // without one, no connection is taken for its
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	return netip.AddrPort{}
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }
