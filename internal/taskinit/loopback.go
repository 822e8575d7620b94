package taskinit

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/nameserver"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/thread"
	"github.com/scrub/scrub/internal/sys/unixmsg"
)

// loopback is the task's own network. All commands reach its addresses, but each has its own
// hosts. So the init listens, and gives each connection or look-up to the caller of the command that made it.
type loopback struct {
	work   chan func()           // for a thread that is in it
	tables map[string][]*os.File // of its sockets, by protocol

	mu        sync.Mutex
	listeners map[string]*listener
	lookup    sync.Mutex
}

type listener struct {
	net.Listener
	users map[*child]int // each with the index that it has for the address
}

func (l *loopback) open() error {
	if l.work != nil {
		return nil
	}
	work, opened := make(chan func()), make(chan error)
	stay := func() error {
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			err = namespace.RaiseLoopback()
		}
		l.tables = map[string][]*os.File{}
		for _, name := range []string{"tcp", "tcp6", "udp", "udp6"} {
			if table, missing := os.Open("/proc/thread-self/net/" + name); err == nil && missing == nil {
				l.tables[name[:3]] = append(l.tables[name[:3]], table)
			}
		}
		opened <- err
		for err == nil {
			(<-work)()
		}
		return nil
	}
	go func() { _ = thread.Spend(stay) }() // opened has any error
	if err := <-opened; err != nil {
		return fault.New(namespace.Cure, "cannot give the task a network of its own: %w", err)
	}
	l.work, l.listeners = work, map[string]*listener{}
	return nil
}

// start calls fork on a thread that is in the child's network, once its addresses are listened to.
func (l *loopback) start(c *child, fork func() error) error {
	if !c.OwnNetwork {
		return fork()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.open(); err != nil {
		return err
	}
	done := make(chan error)
	l.work <- func() {
		err := l.listen(c)
		if err == nil {
			err = fork()
		}
		done <- err
	}
	return <-done
}

func (l *loopback) listen(c *child) error {
	for i, address := range c.Listen {
		if l.listeners[address] == nil {
			socket, err := listenAt(address)
			if err != nil {
				return fault.New("stop the task's own server there, or allow another port", "cannot offer an allowed host: %w", err)
			}
			l.listeners[address] = &listener{socket, map[*child]int{}}
			go l.accept(l.listeners[address])
		}
		l.listeners[address].users[c] = i
	}
	return nil
}

func listenAt(address string) (net.Listener, error) {
	if address != nameserver.Address {
		return net.Listen("tcp", address)
	}
	socket, err := nameserver.Bind()
	return nameserver.Listen(socket), err
}

// forget is for a child whose caller has gone. What it has left running has no hosts.
func (l *loopback) forget(c *child) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for address, socket := range l.listeners {
		delete(socket.users, c)
		if len(socket.users) == 0 {
			_ = socket.Close()
			delete(l.listeners, address)
		}
	}
}

func (l *loopback) accept(socket *listener) {
	for {
		conn, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		l.mu.Lock()
		users := maps.Clone(socket.users)
		l.mu.Unlock()
		l.pass(conn, users)
		conn.Close()
	}
}

func (l *loopback) pass(conn net.Conn, users map[*child]int) {
	link := l.farEnd(conn)
	for c, index := range users {
		if link == "" || !holds(c.listed, link) {
			continue
		}
		f, err := conn.(interface{ File() (*os.File, error) }).File()
		if err == nil {
			_ = unixmsg.Send(c.caller, reply{Accepted: index}, f) // the client sees it closed
			f.Close()
		}
		return
	}
}

// farEnd returns what /proc shows for a descriptor of the socket that has made a connection, or "".
func (l *loopback) farEnd(conn net.Conn) string {
	l.lookup.Lock()
	defer l.lookup.Unlock()
	from, to := inTable(conn.RemoteAddr()), inTable(conn.LocalAddr())
	protocol := conn.LocalAddr().Network()
	if protocol == "udp" { // its sender may be bound to no address, and connected to none
		from = append(from, anyAddress(conn.RemoteAddr().(*net.UDPAddr).Port)...)
		to = append(to, anyAddress(0)...)
	}
	const local, remote, inode = 1, 2, 9
	for range 3 { // a table that changes while it is read may leave a row out
		for _, table := range l.tables[protocol] {
			rows := bufio.NewScanner(io.NewSectionReader(table, 0, 1<<30))
			for rows.Scan() {
				row := strings.Fields(rows.Text())
				if len(row) > inode && row[inode] != "0" && slices.Contains(from, row[local]) && slices.Contains(to, row[remote]) {
					return "socket:[" + row[inode] + "]"
				}
			}
		}
	}
	return ""
}

// inTable returns an address as the tables of IPv4 and IPv6 have it.
func inTable(address net.Addr) (forms []string) {
	at := address.(interface{ AddrPort() netip.AddrPort }).AddrPort()
	whole := net.IP(at.Addr().AsSlice())
	for _, ip := range []net.IP{whole.To4(), whole.To16()} {
		var form string
		for word := range slices.Chunk(ip, 4) {
			form += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
		}
		forms = append(forms, fmt.Sprintf("%s:%04X", form, at.Port()))
	}
	return forms
}

func anyAddress(port int) []string {
	return []string{fmt.Sprintf("%08X:%04X", 0, port), fmt.Sprintf("%032X:%04X", 0, port)}
}

// holds reports whether a descendant of a stage has a descriptor open. A stage adopts its orphans.
func holds(stage int, link string) bool {
	family, _ := proc.Tree(stage) // a connection that cannot be traced is refused
	return slices.ContainsFunc(family, func(p proc.Stat) bool {
		open, _ := proc.Descriptors(p.PID) // it may have ended
		return slices.Contains(slices.Collect(maps.Values(open)), link)
	})
}
