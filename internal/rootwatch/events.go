package rootwatch

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/tree"
)

// changes are all events that tell of a write, or of the end of a shared mapping.
const changes = unix.FAN_MODIFY | unix.FAN_ATTRIB | unix.FAN_CLOSE_WRITE | unix.FAN_CREATE | unix.FAN_DELETE |
	unix.FAN_MOVE | unix.FAN_DELETE_SELF | unix.FAN_MOVE_SELF | unix.FAN_ONDIR

// closings are the only sign that most kernels give of a chattr, which opens a file to read.
// Its ctime then tells that from a mere reading.
const closings = unix.FAN_CLOSE_NOWRITE | unix.FAN_ONDIR

// identity stands for an inode, by its file handle. Two that share one only cause a needless walk.
type identity uint64

var seed = maphash.MakeSeed()

func identify(path string) (identity, error) {
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0)
	if err != nil {
		return 0, err
	}
	return identity(maphash.Bytes(seed, handle.Bytes())), nil
}

// events is a fanotify group that names inodes: a folder for a change of its entries, and otherwise the entry itself.
type events struct {
	fd      int
	buffer  []byte
	since   time.Time // when it was opened
	folders sync.Map  // one on each filesystem, by unix.Fsid; no descriptor is kept, which would bar an unmount
}

func openEvents() (*events, error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_REPORT_FID|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	return &events{fd: fd, buffer: make([]byte, 256<<10), since: tree.Now()}, err
}

func openFolder(folder string) (int, error) {
	return unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// follow adds some kinds of event, for the whole filesystem that a folder lies on.
func (e *events) follow(folder string, kinds uint64) error {
	fd, err := openFolder(folder)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var s unix.Statfs_t
	if err := unix.Fstatfs(fd, &s); err != nil {
		return err
	}
	e.folders.Store(s.Fsid, folder)
	return unix.FanotifyMark(e.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, kinds, fd, "")
}

// recent reports whether a ctime may be of a change since the group was opened.
func (e *events) recent(ctime int64) bool {
	wholeSeconds := ctime%int64(time.Second) == 0 // its filesystem may keep no more
	return ctime >= e.since.UnixNano() || wholeSeconds && ctime/int64(time.Second) >= e.since.Unix()
}

// event is one record of the queue.
type event struct {
	inode      identity
	closing    bool // and nothing else
	pid        int
	filesystem unix.Fsid
	handle     unix.FileHandle
}

// changed reports whether an event is, or may be, of a change. This process makes none.
func (e *events) changed(happened event) bool {
	if !happened.closing {
		return true
	}
	if happened.pid == os.Getpid() {
		return false
	}
	stored, _ := e.folders.Load(happened.filesystem)
	folder, _ := stored.(string) // without one, the open fails
	mount, err := openFolder(folder)
	if err != nil {
		return true
	}
	defer unix.Close(mount)
	fd, err := unix.OpenByHandleAt(mount, happened.handle, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	var s unix.Stat_t
	return unix.Fstat(fd, &s) != nil || e.recent(s.Ctim.Nano())
}

var errLost = errors.New("an event was lost")

// drain visits all that has happened so far.
func (e *events) drain(visit func(event)) error {
	for {
		n, err := unix.Read(e.fd, e.buffer)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return nil
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		}
		if err := parse(e.buffer[:n], visit); err != nil {
			return err
		}
		if n < len(e.buffer)/2 { // the queue was empty, so all from before this call has come
			return nil
		}
	}
}

// parse reads fanotify_event_metadata, each followed by one fanotify_event_info_fid. An overflow has none.
func parse(data []byte, visit func(event)) error {
	const (
		maskAt, pidAt, metadata = 8, 20, 24
		filesystemAt            = metadata + 4 // past the record's header
		sizeAt                  = filesystemAt + 8
		handleAt                = sizeAt + 4 + 4 // past the handle's size and type
	)
	for len(data) > 0 {
		length := int(binary.NativeEndian.Uint32(data))
		if length <= handleAt || length > len(data) {
			return errLost
		}
		end := handleAt + int(binary.NativeEndian.Uint32(data[sizeAt:]))
		if end == handleAt || end > length {
			return errLost
		}
		number := func(at int) int32 { return int32(binary.NativeEndian.Uint32(data[at:])) }
		visit(event{
			inode:      identity(maphash.Bytes(seed, data[handleAt:end])),
			closing:    binary.NativeEndian.Uint64(data[maskAt:])&^closings == 0,
			pid:        int(number(pidAt)),
			filesystem: unix.Fsid{Val: [2]int32{number(filesystemAt), number(filesystemAt + 4)}},
			handle:     unix.NewFileHandle(number(sizeAt+4), data[handleAt:end]),
		})
		data = data[length:]
	}
	return nil
}
