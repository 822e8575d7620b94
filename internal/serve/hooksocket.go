package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/sys/peer"
	"github.com/scrub/scrub/internal/sys/proc"
)

// The hook socket is where a served runner's hook announces its job. It needs no
// sudo, and has no name on any disk.

const (
	callTime      = 10 * time.Second
	mostCallBytes = 1 << 20
)

func hookSocketName(uid int) string { return fmt.Sprint("@scrub-serve-", uid) }

// announcement is what a hook says. All of it is a job's text.
type announcement struct {
	Event     string            `json:"event"`
	Variables map[string]string `json:"variables"`
}

// answer is what it hears. After a refusal, the connection stays open for as long as
// the hook must not return.
type answer struct {
	Admitted bool   `json:"admitted"`
	Text     string `json:"text"`
	Warm     string `json:"warm,omitempty"` // what the job begins with
}

func (a answer) tell(tell func(text string)) {
	for _, text := range []string{a.Text, a.Warm} {
		if text != "" {
			tell(text)
		}
	}
}

// hookCall is one hook's call.
type hookCall struct {
	announcement
	conn *net.UnixConn
	pid  int
}

func (k hookCall) reply(a answer) {
	_ = json.NewEncoder(k.conn).Encode(a) // a hook that hears nothing fails
}

func (k hookCall) hangUp() {
	_ = k.conn.Close() // all has been said
}

// listenForHooks delivers the hookCalls of this process's descendants until ctx ends.
func listenForHooks(ctx context.Context, uid int) (<-chan hookCall, error) {
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: hookSocketName(uid)})
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, fault.New("stop it first; `scrub status` names it", "another `scrub serve` is running for this user")
	} else if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() }) // that ends the loop
	hookCalls := make(chan hookCall)
	go func() {
		for ctx.Err() == nil {
			conn, err := socket.AcceptUnix()
			if err != nil {
				time.Sleep(tick)
				continue
			}
			k, ok := hear(conn)
			if !ok {
				k.hangUp()
				continue
			}
			select {
			case hookCalls <- k:
			case <-ctx.Done():
				k.hangUp()
			}
		}
	}()
	return hookCalls, nil
}

func hear(conn *net.UnixConn) (k hookCall, ok bool) {
	k = hookCall{conn: conn, pid: int(peerOf(conn).Pid)}
	if !isDescendant(k.pid) || conn.SetDeadline(time.Now().Add(callTime)) != nil {
		return k, false
	}
	err := json.NewDecoder(io.LimitReader(conn, mostCallBytes)).Decode(&k.announcement)
	return k, err == nil && conn.SetDeadline(time.Time{}) == nil
}

// isDescendant is false for a hook that has died, as one of an earlier life has.
func isDescendant(pid int) bool {
	return pid > 0 && slices.ContainsFunc(proc.Lineage(pid), func(p proc.Stat) bool { return p.PID == os.Getpid() })
}

// peerOf returns nobody, with an id that no user has, if the kernel does not say.
func peerOf(conn *net.UnixConn) unix.Ucred {
	who, err := peer.Of(conn)
	if err != nil {
		return unix.Ucred{Uid: ^uint32(0)}
	}
	return *who
}

// ErrRefused means that the job must not run.
var ErrRefused = errors.New("the job was refused")

// Announce is the hook's side of the socket. It tells the job what serve has said, and
// returns nil if the job may run.
func Announce(ctx context.Context, system, event string, tell func(text string)) error {
	if _, err := preset.FindEvent(system, event); err != nil {
		return err
	}
	said := announcement{event, map[string]string{}}
	for _, name := range preset.Variables(system) {
		said.Variables[name] = os.Getenv(name)
	}
	conn, heard, err := call(said)
	if err != nil {
		return err
	}
	defer conn.Close()
	heard.tell(tell)
	if heard.Admitted {
		return nil
	}
	// A runner that is being stopped ends its hook, and only then tells its server that the job is over.
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	_, _ = io.Copy(io.Discard, conn) // however it ends, the job is refused
	return ErrRefused
}

// call returns serve's answer, and the connection for the caller to close.
func call(said announcement) (conn *net.UnixConn, heard answer, err error) {
	notServed := fault.New("turn the runner's own service off, and start scrub's; `scrub status` says how",
		"this runner was not started by `scrub serve`, so nothing vouches for the machine")
	conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: hookSocketName(os.Getuid())})
	if err != nil {
		return nil, heard, notServed
	}
	if uid := int(peerOf(conn).Uid); uid != 0 && uid != os.Getuid() || json.NewEncoder(conn).Encode(said) != nil || json.NewDecoder(conn).Decode(&heard) != nil {
		_ = conn.Close() // nothing more is to be said
		return nil, heard, notServed
	}
	return conn, heard, nil
}
