package rootwatch

import (
	"encoding/binary"
	"errors"
	"hash/maphash"

	"golang.org/x/sys/unix"
)

// changes are all events that tell of a write, or of the end of a shared mapping.
const changes = unix.FAN_MODIFY | unix.FAN_ATTRIB | unix.FAN_CLOSE_WRITE | unix.FAN_CREATE | unix.FAN_DELETE |
	unix.FAN_MOVE | unix.FAN_DELETE_SELF | unix.FAN_MOVE_SELF | unix.FAN_ONDIR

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
	fd     int
	buffer []byte
}

func openEvents() (*events, error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_REPORT_FID|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	return &events{fd, make([]byte, 256<<10)}, err
}

// follow adds the whole filesystem that a folder lies on.
func (e *events) follow(folder string) error {
	fd, err := unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.FanotifyMark(e.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, changes, fd, "")
}

var errLost = errors.New("an event was lost")

// drain visits all that has happened so far.
func (e *events) drain(visit func(identity)) error {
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
func parse(data []byte, visit func(identity)) error {
	const (
		metadata = 24
		sizeAt   = metadata + 4 + 8 // past the record's header and the filesystem's id
		handleAt = sizeAt + 4 + 4   // past the handle's size and type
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
		visit(identity(maphash.Bytes(seed, data[handleAt:end])))
		data = data[length:]
	}
	return nil
}
