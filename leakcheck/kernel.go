package leakcheck

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"golang.org/x/sys/unix"
)

// The markers here live in the kernel, where a shell has no way to go. A thread
// with the task user's ids makes the calls. Their names follow from the run's id.

const (
	queueFolder = "/dev/mqueue/"
	queueMagic  = 0x19800202
)

func (t *trial) plantKernel() {
	if t.FilesOnly {
		return
	}
	o := t.out

	m := t.newMarker("System V IPC")
	key, size := o.segmentKey()
	m.where = fmt.Sprintf("shared memory 0x%08x", key)
	m.exists = func() bool { _, ok := o.segment(); return ok }
	t.plantUnlessGap(m, "System V shared memory", func() error {
		_, err := unix.SysvShmGet(key, size, unix.IPC_CREAT|unix.IPC_EXCL|0o600)
		return err
	})

	m = t.newMarker("POSIX message queue")
	m.where = queueFolder + o.name()
	m.exists = func() bool { return exists(queueFolder + o.name()) }
	t.plantUnlessGap(m, "POSIX message queues", func() error { return makeQueue(m.where) })

	m = t.newMarker("user keyring")
	m.where = "key " + o.name()
	m.exists = func() bool { _, ok := o.key(); return ok }
	_, err := unix.AddKey("user", o.name(), []byte(m.value), unix.KEY_SPEC_USER_KEYRING)
	m.fail(err)
}

// plantUnlessGap leaves a gap to the report that names it.
func (t *trial) plantUnlessGap(m *marker, gap string, plant func() error) {
	if slices.Contains(t.Gaps, gap) {
		m.skipped = "it is a gap: " + gap
		return
	}
	m.fail(plant())
}

// fail records how planting by system call went. What the kernel lacks or
// denies, the task cannot use either.
func (m *marker) fail(err error) {
	unusable := []error{
		unix.ENOSYS, unix.EPERM, unix.EACCES, unix.EROFS, unix.ENOENT, unix.EOPNOTSUPP, unix.EAFNOSUPPORT, unix.EADDRNOTAVAIL,
		unix.ENOKEY, unix.EKEYEXPIRED, unix.EKEYREVOKED,
	}
	switch {
	case err == nil:
		m.planted = true
	case slices.ContainsFunc(unusable, func(errno error) bool { return errors.Is(err, errno) }):
		m.skipped = "the task cannot use it: " + err.Error()
	default:
		m.trouble = err.Error()
	}
}

func makeQueue(path string) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(queueFolder, &fs); err != nil || fs.Type != queueMagic {
		return unix.ENOENT
	}
	fd, err := unix.Open(path, unix.O_CREAT|unix.O_EXCL|unix.O_RDONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// segmentKey also gives an odd size, which tells our segment from a stranger's
// that has the same key.
func (o outstanding) segmentKey() (key, size int) {
	sum := int(crc32.ChecksumIEEE([]byte(o.ID)))
	return sum>>1 | 1, 1001 + 2*(sum%1000)
}

func (o outstanding) segment() (id int, found bool) {
	key, size := o.segmentKey()
	id, err := unix.SysvShmGet(key, 0, 0)
	if err != nil {
		return 0, false
	}
	var desc unix.SysvShmDesc
	_, err = unix.SysvShmCtl(id, unix.IPC_STAT, &desc)
	return id, err == nil && int(desc.Segsz) == size
}

func (o outstanding) key() (id int, found bool) {
	id, err := unix.KeyctlSearch(unix.KEY_SPEC_USER_KEYRING, "user", o.name(), 0)
	return id, err == nil
}

func (o outstanding) takeBackKernel() error {
	var errs []error
	if id, found := o.segment(); found {
		_, err := unix.SysvShmCtl(id, unix.IPC_RMID, nil)
		errs = append(errs, err)
	}
	if exists(queueFolder + o.name()) {
		errs = append(errs, unix.Unlink(queueFolder+o.name()))
	}
	if id, found := o.key(); found {
		_, err := unix.KeyctlInt(unix.KEYCTL_UNLINK, id, unix.KEY_SPEC_USER_KEYRING, 0, 0)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
