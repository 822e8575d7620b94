package egress

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stream is a connection that can be closed for writing alone.
type stream interface {
	net.Conn
	CloseWrite() error
}

// wrapper is a stream on top of another, as one of TLS is.
type wrapper interface{ NetConn() net.Conn }

// relay passes on bytes as they come, the end of either direction, and a reset. It calls sent once the
// client has no more to send, and closes both.
func relay(client, server stream, sent func()) {
	defer client.Close()
	defer server.Close()
	near, far := &side{stream: client}, &side{stream: server}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer sent()
		pass(near, far)
	}()
	pass(far, near)
	<-done
}

// side remembers a reset, of which the kernel tells only the first call that meets it.
type side struct {
	stream
	wasReset atomic.Bool
}

func pass(from, to *side) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil { // the other direction still has what came before
				to.wasReset.Store(errors.Is(err, syscall.ECONNRESET))
				return
			}
		}
		switch {
		case err == nil:
			continue
		case errors.Is(err, io.EOF) && !from.wasReset.Load():
			_ = to.CloseWrite() // the other direction notices
		default:
			reset(to.stream)
		}
		return
	}
}

// reset breaks a connection off, once what was written to it has left.
func reset(conn net.Conn) {
	const patience = 10 * time.Second
	defer conn.Close()
	inner := conn
	for outer, wraps := inner.(wrapper); wraps; outer, wraps = inner.(wrapper) {
		inner = outer.NetConn()
	}
	socket, isTCP := inner.(*net.TCPConn)
	if !isTCP {
		return
	}
	deadline := time.Now().Add(patience)
	for unsent(socket) && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
	}
	_ = socket.SetLinger(0) // it may be closed
	socket.Close()
}

func unsent(socket *net.TCPConn) (some bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed one has none
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			some = err == nil && info.State != unix.BPF_TCP_CLOSE && info.Notsent_bytes > 0
		})
	}
	return some
}

// ahead is a stream of which a parser has read too far.
type ahead struct {
	stream
	rest io.Reader
}

func (a *ahead) Read(p []byte) (int, error) { return a.rest.Read(p) }
func (a *ahead) NetConn() net.Conn          { return a.stream }
