// Package nameserver is what a confined task looks names up in: a DNS server on its loopback that asks
// no other, and the files that lead its programs there.
package nameserver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/unixmsg"
)

// Address stands for the server among the addresses at which a command is listened to. Every resolver
// asks there if it has no resolv.conf.
const Address = hostPort + "/udp"

const (
	hostPort     = "127.0.0.1:53"
	largestQuery = 1232
	mostQueries  = 64 // that wait for their answers
	answerTime   = 5 * time.Second
)

// Bind returns the server's socket, on this thread's network. A server of the task's own comes first: it
// can bind the port too, and if it has the port to itself, this socket gets one that nobody asks at.
func Bind() (*net.UDPConn, error) {
	shared := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // any socket takes it
		})
	}}
	socket, err := shared.ListenPacket(context.Background(), "udp", hostPort)
	if err != nil {
		socket, err = net.ListenPacket("udp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, err
	}
	return socket.(*net.UDPConn), nil
}

// Listen makes a connection of each query, so that it can be traced and passed on as one. That yields the
// query and takes the answer. If it is closed without one, the client is refused.
func Listen(socket *net.UDPConn) net.Listener {
	return &listener{socket, make(chan struct{}, mostQueries)}
}

type listener struct {
	*net.UDPConn
	slots chan struct{}
}

func (l *listener) Addr() net.Addr { return l.LocalAddr() }

func (l *listener) Accept() (net.Conn, error) {
	query := make([]byte, largestQuery)
	n, from, err := l.ReadFromUDPAddrPort(query)
	if err != nil {
		return nil, err
	}
	own, theirs, err := unixmsg.Pair()
	if err != nil {
		return nil, err
	}
	conn, err := unixmsg.Conn[*net.UnixConn](theirs)
	if err != nil {
		return nil, errors.Join(err, own.Close())
	}
	l.slots <- struct{}{}
	go l.exchange(own, query[:n], from)
	return &queryConn{conn, conn, l.LocalAddr(), net.UDPAddrFromAddrPort(from)}, nil
}

func (l *listener) exchange(conn net.Conn, query []byte, client netip.AddrPort) {
	defer func() { <-l.slots }()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(answerTime)) // it is open
	_, _ = conn.Write(query)                         // the read then fails too
	reply := make([]byte, largestQuery)
	n, err := conn.Read(reply)
	reply = reply[:max(n, 0)]
	if err != nil {
		reply = Reply(query, nil)
	}
	if len(reply) > 0 {
		_, _ = l.WriteToUDPAddrPort(reply, client) // it asks again
	}
}

type queryConn struct {
	net.Conn
	socket        *net.UnixConn
	local, remote net.Addr
}

func (q *queryConn) File() (*os.File, error) { return q.socket.File() }
func (q *queryConn) LocalAddr() net.Addr     { return q.local }
func (q *queryConn) RemoteAddr() net.Addr    { return q.remote }
