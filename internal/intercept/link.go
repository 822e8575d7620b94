package intercept

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/sys/unixmsg"
)

// question goes either way, each with a line of its own for the answer.
type question struct {
	To     netip.AddrPort
	Name   string // in place of the address of To
	Blocks bool
	UDP    bool
	Sends  bool
	Blind  string
}

type answer struct{ Errno syscall.Errno }

func ask(link *net.UnixConn, q question) (line *net.UnixConn, err error) {
	line, theirs, err := unixmsg.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := unixmsg.Send(link, q, theirs); err != nil {
		return nil, errors.Join(err, line.Close())
	}
	return line, nil
}

// serve returns once either end of the link is closed.
func serve(link *net.UnixConn, handle func(question, *net.UnixConn)) {
	for {
		var q question
		files, err := unixmsg.Receive(link, &q)
		if err != nil {
			unixmsg.CloseAll(files)
			return
		}
		if line, err := unixmsg.Conn[*net.UnixConn](files...); err == nil {
			go func() {
				defer line.Close()
				handle(q, line)
			}()
		}
	}
}

// Link is the caller's connection to a command's init.
type Link struct{ conn *net.UnixConn }

// NewLink takes over the file that Open has returned.
func NewLink(f *os.File) (*Link, error) {
	conn, err := unixmsg.Conn[*net.UnixConn](f)
	return &Link{conn}, err
}

// Close leaves all further calls to the task's own network.
func (l *Link) Close() { l.conn.Close() }

// Serve hands each attempt to a goroutine, until Close. One that is neither accepted nor refused there is
// left to the task's own network. blind hears why, if some cannot be seen.
func (l *Link) Serve(handle func(*Attempt), blind func(why string)) {
	serve(l.conn, func(q question, line *net.UnixConn) {
		if q.Blind != "" {
			blind(q.Blind)
			return
		}
		handle(&Attempt{q.To, q.Blocks, q.UDP, q.Sends, line})
	})
}

// Dial connects to a server of the task's: at an address, or by a name in the task's own hosts file.
func (l *Link) Dial(host string, port uint16) (*net.TCPConn, error) {
	const patience = 10 * time.Second
	address, err := netip.ParseAddr(host)
	q := question{To: netip.AddrPortFrom(address, port)}
	if err != nil {
		q = question{To: netip.AddrPortFrom(netip.IPv4Unspecified(), port), Name: host}
	}
	line, err := ask(l.conn, q)
	if err != nil {
		return nil, err
	}
	defer line.Close()
	_ = line.SetDeadline(time.Now().Add(patience)) // it is open
	return receiveConn(line)
}

func receiveConn(line *net.UnixConn) (*net.TCPConn, error) {
	files, err := unixmsg.Receive(line, &answer{})
	if errors.Is(err, io.EOF) {
		err = syscall.ECONNREFUSED
	}
	if err != nil {
		unixmsg.CloseAll(files)
		return nil, err
	}
	return unixmsg.Conn[*net.TCPConn](files...)
}

// Attempt is a connect of the task's, which does not return until it is answered.
type Attempt struct {
	To     netip.AddrPort
	Blocks bool // its thread expects to wait
	UDP    bool // it is only to be heard of, and neither accepted nor refused
	Sends  bool // it is UDP's sendto, and no connect
	line   *net.UnixConn
}

// Refuse fails the call.
func (a *Attempt) Refuse(errno syscall.Errno) {
	_ = unixmsg.Send(a.line, answer{errno}) // the command may have ended
}

// Accept lets the call succeed, and returns the other end of its socket.
func (a *Attempt) Accept() (*net.TCPConn, error) {
	if err := unixmsg.Send(a.line, answer{}); err != nil {
		return nil, err
	}
	return receiveConn(a.line)
}
