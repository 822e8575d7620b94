// Package ipc has the surfaces of what the kernel holds by name: IPC objects, queues and keys.
package ipc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Surface is the surface of System V objects and POSIX message queues.
type Surface struct{ *surface.Scope }

// sysvKind is one of the three kinds of System V object.
type sysvKind struct {
	file, idColumn, noun string
	get, control         uintptr
}

var sysvKinds = [...]sysvKind{
	{"shm", "shmid", "shared memory", unix.SYS_SHMGET, unix.SYS_SHMCTL},
	{"msg", "msqid", "message queue", unix.SYS_MSGGET, unix.SYS_MSGCTL},
	{"sem", "semid", "semaphore set", unix.SYS_SEMGET, unix.SYS_SEMCTL},
}

type sysvObject struct {
	surface.Item
	id      int
	creator uint32
}

// Name implements surface.Surface.
func (Surface) Name() string { return "ipc" }

// List implements surface.Surface.
func (s Surface) List(context.Context) (surface.Listing, error) {
	var listing surface.Listing
	for _, kind := range sysvKinds {
		objects, others, err := s.objects(kind)
		listing.Survivors = append(listing.Survivors, others...)
		if err != nil && kind.usable() {
			listing.Gaps = append(listing.Gaps, surface.Note{Name: "System V " + kind.noun, Why: "cannot be listed: " + err.Error()})
		}
		for _, object := range objects {
			listing.Items = append(listing.Items, object.Item)
		}
	}
	queues, others, err := s.queues()
	listing.Survivors = append(listing.Survivors, others...)
	if err != nil && queuesUsable() {
		listing.Gaps = append(listing.Gaps, surface.Note{Name: "POSIX message queues", Why: "cannot be listed: " + err.Error()})
	}
	listing.Items = append(listing.Items, queues...)
	recorded := s.RecordedIDs("ipc")
	for _, item := range listing.Items {
		if recorded[item.ID] {
			listing.Survivors = append(listing.Survivors, surface.Note{Name: item.Name, Why: surface.InBaseline + "; its content is not compared"})
		}
	}
	return listing, nil
}

// Unlisted returns the names of the gaps among the kinds of IPC object.
func Unlisted(ctx context.Context, s *surface.Scope) (names []string) {
	listing, _ := Surface{s}.List(ctx) // what it cannot read is a gap
	for _, gap := range listing.Gaps {
		names = append(names, gap.Name)
	}
	return names
}

// Undo implements surface.Surface.
func (s Surface) Undo(_ context.Context, change surface.Change) error {
	if change.Was != nil {
		return fault.New("restart the service that owns it, then run `scrub baseline update`", "its owner or mode has changed; it is in the baseline, so it was not removed")
	}
	file, _, _ := strings.Cut(change.Now.ID, " ")
	i := slices.IndexFunc(sysvKinds[:], func(kind sysvKind) bool { return kind.file == file })
	if i < 0 {
		return s.removeQueue(change.Now.ID)
	}
	objects, _, err := s.objects(sysvKinds[i])
	for _, object := range objects {
		if object.ID == change.Now.ID {
			err = spawn.AsOwner(object.creator, s.User.GID, func() error { return sysvKinds[i].remove(object.id) })
		}
	}
	if errors.Is(err, os.ErrPermission) {
		return fault.New("run scrub as root", "remove: %w", err)
	}
	return err
}

// owns reports whether the task could have made an object under this user id.
func (s Surface) owns(uid uint32) bool {
	return s.User.Owns(uid) || s.User.UID == 0 && proc.InContainer()
}

// objects returns the task's, and a note for each of another user's that it can write to.
func (s Surface) objects(kind sysvKind) (objects []sysvObject, others []surface.Note, err error) {
	data, err := proc.ReadFile("/proc/sysvipc/" + kind.file)
	if err != nil {
		return nil, nil, fmt.Errorf("/proc/sysvipc/%s: %w", kind.file, err)
	}
	header, rows, _ := strings.Cut(string(data), "\n")
	columns := strings.Fields(header)
	for line := range strings.Lines(rows) {
		row := strings.Fields(line)
		column := func(name string) string {
			if i := slices.Index(columns, name); i >= 0 && i < len(row) {
				return row[i]
			}
			return ""
		}
		// An owner can give an object away, but stays its creator and keeps its rights.
		owner, creator, id := uint32(proc.Number(column("uid"))), uint32(proc.Number(column("cuid"))), column(kind.idColumn)
		if id == "" {
			return nil, nil, fmt.Errorf("/proc/sysvipc/%s has an unknown layout", kind.file)
		}
		mode, _ := strconv.ParseUint(column("perms"), 8, 32) // the kernel's own text
		if !s.owns(owner) && !s.owns(creator) {
			writableIn := func(group string) bool {
				return process.MayWrite(s.Scope, owner, uint32(proc.Number(column(group))), uint32(mode))
			}
			if writableIn("gid") || writableIn("cgid") {
				others = append(others, surface.Note{Name: "System V " + kind.noun + " " + id, Why: othersChannel(owner)})
			}
			continue
		}
		object := sysvObject{id: proc.Number(id), creator: creator, Item: surface.Item{
			ID:     strings.Join([]string{kind.file, id, column("key"), surface.Decimal(creator), proc.Boot()}, " "),
			Name:   "System V " + kind.noun + " " + id,
			Value:  fmt.Sprintf("%d %s %o", owner, column("gid"), mode&0o777),
			Detail: fmt.Sprintf("key %#08x, owner %d, mode %03o", uint32(proc.Number(column("key"))), owner, mode&0o777),
		}}
		const destroyed = 0o1000
		if kind.file == "shm" && mode&destroyed != 0 {
			object.Spared = "removed already; it goes with the last process that has it mapped"
		}
		objects = append(objects, object)
	}
	return objects, others, nil
}

// usable reports whether the kernel answers calls of this kind. Without
// IPC_CREAT, the call only looks a key up.
func (k sysvKind) usable() bool {
	_, _, errno := unix.Syscall(k.get, 1, 0, 0)
	return !ask.Denied(errno)
}

func (k sysvKind) remove(id int) error {
	// IPC_RMID is 0, which suits semctl too, whose command comes third.
	_, _, errno := unix.Syscall6(k.control, uintptr(id), unix.IPC_RMID, unix.IPC_RMID, 0, 0, 0)
	if errno == 0 || errno == unix.EINVAL || errno == unix.EIDRM {
		return nil
	}
	return errno
}
