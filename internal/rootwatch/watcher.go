package rootwatch

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/tree"
)

var watcherStage = stage.Define("scrub-watcher", run)

const (
	// idleTime without a gate ends a watcher.
	idleTime = 10 * time.Minute
	// pause between two looks at the queue is too short for that to overflow.
	pause = 10 * time.Millisecond
	// mostEarly bounds the inodes that may change while the roots are first read.
	mostEarly = 1 << 20
	// mostUnwatched bounds the bytes of the other roots, which each gate has to hash.
	mostUnwatched = 16 << 20
)

var errChanged = errors.New("the roots are not as recorded")

type order struct{ User, Policy, State string }

type watcher struct {
	events *events
	end    context.CancelCauseFunc
	alive  context.Context

	mu         sync.Mutex
	early      map[identity]bool // what has changed while the roots were read; nil once they are
	identities []identity        // of all that is recorded there, in order
	inodes     []uint64          // likewise
	answer     answer
}

// candidates returns the roots that only a scrub or the admin should ever change.
func candidates(e *enrolment.Enrolment) []tree.Root {
	return slices.DeleteFunc(e.PresentRoots(), func(root tree.Root) bool {
		return root.Zone == tree.Shared || root.Node == nil || !root.Node.IsDir() || discover.Volatile(root)
	})
}

func entries(roots ...tree.Root) (count int) {
	for _, root := range roots {
		root.Node.Each(func(*tree.Node) { count++ })
	}
	return count
}

// canWatch spares a machine that cannot have one a process at each gate.
func canWatch(e *enrolment.Enrolment) bool {
	group, err := openEvents()
	if err != nil {
		return false
	}
	defer func() { go unix.Close(group.fd) }() // the kernel takes a while to drop a mark
	return !slices.ContainsFunc(candidates(e), func(root tree.Root) bool { return !isLocal(root.Path) || group.follow(root.Path, changes) != nil })
}

// isLocal reports whether every change to a folder's filesystem goes through this kernel, and through no layer below it.
func isLocal(folder string) bool {
	var s unix.Statfs_t
	local := []int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC}
	return unix.Statfs(folder, &s) == nil && slices.Contains(local, s.Type)
}

func run(o order) int {
	debug.SetGCPercent(10) // or its heap would grow to twice the manifest
	group, err := openEvents()
	if err != nil {
		return 1
	}
	w := &watcher{events: group, early: map[identity]bool{}}
	w.alive, w.end = context.WithCancelCause(context.Background())
	store := state.At(o.State)
	var socket *net.UnixListener
	err = atSocket(store, func(address *net.UnixAddr) (err error) {
		_ = os.Remove(address.Name) // that of one that has ended
		socket, err = net.ListenUnix("unix", address)
		return err
	})
	if err != nil {
		return 1
	}
	go w.serve(socket)
	go w.listen(store.Path(state.WatcherSocket))
	if err := w.read(o); err != nil {
		return 1
	}
	debug.FreeOSMemory()
	<-w.alive.Done()
	return 0
}

// listen also ends the watcher once its socket has been taken away.
func (w *watcher) listen(socket string) {
	own, _ := tree.Look(socket) // if it is gone, so is the next look's
	for checked := time.Now(); w.alive.Err() == nil; time.Sleep(pause) {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.events.fd), Events: unix.POLLIN}}, 500) // it may be interrupted
		w.catchUp()
		if time.Since(checked) < time.Second/2 {
			continue
		}
		checked = time.Now()
		if now, err := tree.Look(socket); err != nil || now.Ino != own.Ino || now.Mtime != own.Mtime {
			w.end(errors.New("its socket has gone"))
		}
	}
}

func (w *watcher) catchUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.events.drain(func(happened event) {
		recorded := w.records(happened.inode)
		if w.early == nil && !recorded || !w.events.changed(happened) {
			return
		}
		if w.early != nil {
			w.early[happened.inode] = true
		}
		if recorded || len(w.early) > mostEarly {
			w.end(errChanged)
		}
	})
	if err != nil {
		w.end(err)
	}
}

func (w *watcher) records(inode identity) bool {
	_, found := slices.BinarySearch(w.identities, inode)
	return found
}

// read follows the filesystems first, so that no change falls between the reading and the watch.
func (w *watcher) read(o order) error {
	e, err := enrolment.Open(enrolment.Options{User: o.User, Policy: o.Policy, State: o.State, ReadOnly: true})
	if err != nil {
		return err
	}
	said := answer{Roots: tree.Paths(candidates(e))}
	for _, root := range said.Roots {
		err = errors.Join(err, w.events.follow(root, changes))
	}
	var unencoded, unlisted error
	said.Premises, unlisted = premises(e, said.Roots)
	said.Excerpt, unencoded = e.Baseline.Excerpt(said.Roots)
	if err := cmp.Or(err, unlisted, unencoded, compare(w.alive, e, said.Roots)); err != nil {
		return err
	}
	for _, root := range said.Roots { // only now, or the comparison's own could fill the queue
		err = errors.Join(err, w.events.follow(root, closings))
	}
	identities, inodes, unidentified := w.identifyAll(e, said.Roots)
	if err := cmp.Or(err, unidentified); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.identities, w.inodes = identities, inodes
	for changed := range w.early {
		if w.records(changed) {
			return errChanged
		}
	}
	w.early, w.answer = nil, said
	return nil
}

// compare also refuses roots with a pipe, which a gate has to look into.
func compare(ctx context.Context, e *enrolment.Enrolment, watched []string) error {
	now, err := e.Scope()
	if err != nil {
		return err
	}
	walk := now.Walk()
	var unwatched int64
	for _, root := range walk.Roots {
		if slices.Contains(watched, root.Path) {
			for range root.Pipes() {
				return errors.New("a root holds a pipe")
			}
			continue
		}
		walk.Skip = append(walk.Skip, root.Path)
		if root.Node != nil {
			root.Node.Each(func(n *tree.Node) { unwatched += n.Size })
		}
	}
	diff, err := tree.Compare(ctx, walk, tree.Comparison{})
	if err == nil && (len(diff.Changes)+len(diff.Blind) > 0 || unwatched > mostUnwatched) {
		return errChanged
	}
	return err
}

// identifyAll leaves out what is kept, or mounted. A folder that has gained an entry meanwhile is among the early changes.
// It fails at an entry that has changed since the watch began, as one may without an event.
func (w *watcher) identifyAll(e *enrolment.Enrolment, roots []string) (identities []identity, inodes []uint64, err error) {
	now, err := e.Scope()
	if err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	var failure error
	fail := func(_ string, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !errors.Is(err, tree.ErrMounted) {
			failure = cmp.Or(failure, err)
		}
	}
	protected := now.Walk().Protected()
	for _, root := range roots {
		err := tree.Walk(w.alive, root, func(entry *tree.Entry) bool {
			path := entry.Path()
			if path != root && (protected(path) || now.Root(path).Path != root) {
				return false
			}
			id, err := identify(path)
			fail(path, err)
			if w.events.recent(entry.Ctime) {
				fail(path, errChanged)
			}
			mu.Lock()
			defer mu.Unlock()
			identities, inodes = append(identities, id), append(inodes, entry.Ino)
			return true
		}, fail)
		fail(root, err)
	}
	slices.Sort(identities)
	slices.Sort(inodes)
	return identities, inodes, failure
}

func (w *watcher) serve(socket *net.UnixListener) {
	for socket.SetDeadline(time.Now().Add(idleTime)) == nil {
		conn, err := socket.AcceptUnix()
		if err != nil {
			break
		}
		_ = errors.Join(conn.SetDeadline(time.Now().Add(answerTime)), gob.NewEncoder(conn).Encode(w.vouch()), conn.Close()) // the gate then walks
	}
	w.end(errors.New("no gate has asked"))
}

// vouch looks for mappings and open files before it reads the queue, where the end of each is an event.
func (w *watcher) vouch() answer {
	w.mu.Lock()
	said, inodes := w.answer, w.inodes // with an answer, these and the identities are final
	w.mu.Unlock()
	if len(said.Roots) == 0 || anyMapped(inodes, w.records) || w.changedWhileOpen(said.Roots) {
		return answer{}
	}
	w.catchUp()
	if w.alive.Err() != nil {
		return answer{}
	}
	return said
}

// changedWhileOpen reports whether a recorded entry has changed that a process has yet to close.
func (w *watcher) changedWhileOpen(roots []string) bool {
	return slices.ContainsFunc(proc.HeldPaths(), func(path string) bool {
		if !slices.ContainsFunc(roots, func(root string) bool { return pattern.Within(root, path) }) {
			return false
		}
		s, unseen := tree.Look(path)
		id, unidentified := identify(path)
		return unseen == nil && unidentified == nil && w.records(id) && w.events.recent(s.Ctime)
	})
}

// anyMapped reports whether a process could be writing to one of the inodes through memory, which raises no event.
func anyMapped(inodes []uint64, records func(identity) bool) bool {
	pids, err := proc.PIDs()
	return err != nil || slices.ContainsFunc(pids, func(pid int) bool {
		mappings, err := proc.SharedMappings(pid)
		return err != nil && !proc.Vanished(err) || slices.ContainsFunc(mappings, func(h proc.Handle) bool {
			_, suspect := slices.BinarySearch(inodes, h.Ino)
			return suspect && !isAnother(h, records)
		})
	})
}

// isAnother reports whether a mapped file is known to lie elsewhere, and only to share its number with a recorded one.
func isAnother(h proc.Handle, records func(identity) bool) bool {
	var s unix.Stat_t
	path := proc.Path(h.PID, "root") + h.Path
	id, err := identify(path)
	return unix.Lstat(path, &s) == nil && s.Ino == h.Ino && (errors.Is(err, unix.EOPNOTSUPP) || err == nil && !records(id))
}
