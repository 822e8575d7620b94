package box

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// MaxDisk is the size of a box's own disk.
const MaxDisk = 4 << 30

// newDisk returns an empty ext4 filesystem that is mounted nowhere yet. It has
// no name on the host, so it goes with its last user, however that ends.
// It needs the real root user, loop devices and mkfs.ext4.
func newDisk(folder string) (*os.File, error) {
	image, err := os.OpenFile(folder, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	if err := image.Truncate(MaxDisk); err != nil {
		return nil, err
	}
	device, err := attachLoop(image)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	// Inodes of 256 bytes hold nanoseconds and birth times, as a real machine's do.
	mkfs := exec.Command("/sbin/mkfs.ext4", "-q", "-b4096", "-I256", "-m0", "-O", "^has_journal,^resize_inode,sparse_super2",
		"-E", "nodiscard,lazy_itable_init=1,num_backup_sb=0", "/proc/self/fd/3")
	mkfs.ExtraFiles = []*os.File{image}
	if out, err := mkfs.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("mkfs.ext4: %w: %s", err, out)
	}
	return mountNowhere(device.Name())
}

// attachLoop returns a device that detaches itself when nothing uses it.
func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for range 100 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			device.Close()
		}
		takenMeanwhile := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO)
		if !takenMeanwhile {
			return nil, err
		}
	}
	return nil, errors.New("no loop device stays free")
}

func mountNowhere(device string) (*os.File, error) {
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	err = errors.Join(
		unix.FsconfigSetString(config, "source", device),
		unix.FsconfigSetFlag(config, "nobarrier"), // nothing on it has to outlive a crash
		unix.FsconfigSetFlag(config, "noinit_itable"),
		unix.FsconfigCreate(config),
	)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", device, err)
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", device, err)
	}
	return os.NewFile(uintptr(fd), fmt.Sprint("/proc/self/fd/", fd)), nil
}
