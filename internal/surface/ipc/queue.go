package ipc

import (
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
)

// queues lists the task's POSIX message queues, and the others that it can write to.
func (s Surface) queues() (items []surface.Item, others []surface.Note, err error) {
	err = s.eachQueue(func(_ int, _ string, queue *unix.Stat_t, item surface.Item) error {
		if s.owns(queue.Uid) {
			items = append(items, item)
		} else if process.MayWrite(s.Scope, queue.Uid, queue.Gid, queue.Mode) {
			others = append(others, surface.Note{Name: item.Name, Why: othersChannel(queue.Uid)})
		}
		return nil
	})
	return items, others, err
}

func (s Surface) removeQueue(id string) error {
	return s.eachQueue(func(dir int, name string, queue *unix.Stat_t, item surface.Item) error {
		if item.ID != id || !s.owns(queue.Uid) {
			return nil
		}
		if err := unix.Unlinkat(dir, name, 0); err != nil && !proc.Vanished(err) {
			return fmt.Errorf("remove: %w", err)
		}
		return nil
	})
}

func (s Surface) eachQueue(visit func(dir int, name string, queue *unix.Stat_t, item surface.Item) error) error {
	dir, err := openQueues()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	all, err := ask.Names(ask.HandlePath(dir))
	for _, name := range all {
		var queue unix.Stat_t
		if unix.Fstatat(dir, name, &queue, unix.AT_SYMLINK_NOFOLLOW) == nil {
			err = errors.Join(err, visit(dir, name, &queue, surface.Item{
				ID:     fmt.Sprint("queue ", strconv.Quote(name), " ", queue.Ino, " ", proc.Boot()),
				Name:   "POSIX message queue /" + name,
				Value:  fmt.Sprintf("%d %d %o", queue.Uid, queue.Gid, queue.Mode&0o7777),
				Detail: fmt.Sprintf("owner %d, mode %03o", queue.Uid, queue.Mode&0o7777),
			}))
		}
	}
	return err
}

// openQueues returns the folder of queues. They exist whether or not it is
// mounted, so if it is not, this makes a mount that no path leads to.
func openQueues() (int, error) {
	const mqueueMagic = 0x19800202
	if dir, err := ask.OpenFolder("/dev/mqueue"); err == nil {
		var fs unix.Statfs_t
		if unix.Fstatfs(dir, &fs) == nil && fs.Type == mqueueMagic {
			return dir, nil
		}
		unix.Close(dir)
	}
	dir := -1
	config, err := unix.Fsopen("mqueue", unix.FSOPEN_CLOEXEC)
	if err == nil {
		defer unix.Close(config)
		if err = unix.FsconfigCreate(config); err == nil {
			dir, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
		}
	}
	if err != nil {
		return -1, fmt.Errorf("/dev/mqueue is not mounted, and scrub may not mount it: %w", err)
	}
	return dir, nil
}

// queuesUsable reports whether the kernel answers mq_open. No queue has the empty name.
func queuesUsable() bool {
	_, _, errno := unix.Syscall6(unix.SYS_MQ_OPEN, uintptr(unsafe.Pointer(new(byte))), unix.O_RDONLY, 0, 0, 0, 0)
	return !ask.Denied(errno)
}
