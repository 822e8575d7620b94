// Package rootwatch spares the gate of a fresh task its walk of large roots. A process that has
// read them, and found them clean, hears from the kernel of every change to their filesystems. It
// vouches for them until one touches a recorded inode, by whichever name, or an event is lost. Then it ends.
package rootwatch

import (
	"encoding/gob"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/peer"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
)

const (
	// fewestEntries are walked sooner than a watcher is worth its keep.
	fewestEntries = 20_000
	answerTime    = 2 * time.Second
)

// answer is what a watcher says to whoever connects. Without Roots it vouches for nothing.
type answer struct {
	Roots    []string
	Premises string
	Excerpt  []byte // of the baseline, for its other roots
}

// suits reports whether a watcher would be out of the tasks' reach, and could see all that it must.
func suits(e *enrolment.Enrolment) bool {
	return os.Geteuid() == 0 && e.User.UID != 0 && !e.Policy.WholeSystem && e.Options.Expect == "" && len(e.Options.Texts) == 0
}

// premises describes all that a reading of some roots rests on, but for their files.
func premises(e *enrolment.Enrolment, roots []string) (string, error) {
	table, err := mounts.All()
	text := e.Digest()
	if e.Boot != nil {
		text += e.Boot.Digest
	}
	for _, root := range roots {
		s, _ := tree.Look(root) // one that has gone differs
		text += fmt.Sprint("\n", root, s.Ino, s.Mount)
	}
	for _, m := range table {
		if slices.ContainsFunc(roots, func(root string) bool { return pattern.Within(root, m.Mountpoint) }) {
			text += fmt.Sprint("\n", m.ID, m.Mountpoint)
		}
	}
	return text, err
}

// atSocket gives use an address for the socket. One has room for only 108 bytes.
func atSocket(store *state.Dir, use func(*net.UnixAddr) error) error {
	folder, err := os.OpenFile(store.Path(""), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(&net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), state.WatcherSocket)})
}

func dial(store *state.Dir) (conn *net.UnixConn, err error) {
	err = atSocket(store, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	return conn, err
}

// Vouched returns the enrolment with the roots set aside that are known to be as recorded at this
// moment, or nil if there are none.
func Vouched(e *enrolment.Enrolment) *enrolment.Enrolment {
	if !suits(e) {
		return nil
	}
	conn, err := dial(e.Store)
	if err != nil {
		return nil
	}
	defer conn.Close()
	var said answer
	who, err := peer.Of(conn)
	if err != nil || who.Uid != 0 || conn.SetDeadline(time.Now().Add(answerTime)) != nil {
		return nil
	}
	if gob.NewDecoder(conn).Decode(&said) != nil || len(said.Roots) == 0 {
		return nil
	}
	now, err := premises(e, said.Roots)
	if err != nil || now != said.Premises {
		_ = os.Remove(e.Store.Path(state.WatcherSocket)) // it then ends, and another can start
		return nil
	}
	vouched := *e
	vouched.Options.Unchanged = said.Roots
	vouched.Baseline, err = e.Baseline.WithExcerpt(said.Excerpt)
	if err != nil {
		return nil
	}
	return &vouched
}

// Start has a watcher read an enrolment that a gate has just found clean, unless there is one or it would be of no use.
func Start(e *enrolment.Enrolment) {
	if !suits(e) || e.Baseline.Outline {
		return
	}
	if entries(candidates(e)...) < fewestEntries || !canWatch(e) {
		return
	}
	if conn, err := dial(e.Store); err == nil {
		conn.Close()
		return
	}
	_, _ = trash.InBackground(watcherStage, order{e.User.Name, e.PolicyFile, e.StateDir()}) // gates then go on walking
}
