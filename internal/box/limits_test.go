package box_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// Each test asks for a finite amount, which its host could bear if the bound failed.

func TestABoxCannotStartMoreThanItsProcesses(t *testing.T) {
	t.Parallel()
	// The real root user ignores RLIMIT_NPROC, so there the cgroup alone must hold.
	for name, needs := range map[string]boxtest.Needs{"own users": {}, "real root": {RealRoot: true}} {
		t.Run(name, func(t *testing.T) {
			needs.Limits = box.Limits{Processes: 100}
			boxtest.Run(t, needs, func(m *boxtest.Machine) {
				// Unlike bash, dash gives up at the first refusal.
				m.Exit(0, `not sh -c 'for i in $(seq 200); do sleep 60 & echo $! >> /tmp/started; done'; kill $(< /tmp/started)`, "fork")
				started, err := os.ReadFile("/tmp/started")
				if count := strings.Count(string(started), "\n"); err != nil || count < 50 || count >= 100 {
					t.Errorf("%d processes started: %v", count, err)
				}
			})
		})
	}
}

func TestABoxCannotTakeMoreThanItsMemory(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true, Limits: box.Limits{Memory: 192 << 20}}, func(m *boxtest.Machine) {
		const take = "dd if=/dev/zero of=/dev/null count=1 iflag=fullblock bs="
		m.Sh(take + "16M")
		m.Exit(128+int(unix.SIGKILL), take+"400M; true")
	})
}

func TestEveryFilesystemThatABoxCanWriteIsSmall(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{RealRoot: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir /opt/plain /opt/sized; mount -t tmpfs none /opt/plain; mount -t tmpfs -o size=1m none /opt/sized")
		for path, most := range map[string]int64{"/": box.MaxDisk, "/dev": 1 << 30, "/dev/shm": 1 << 30, "/opt/plain": 1 << 30, "/opt/sized": 1 << 20} {
			var fs unix.Statfs_t
			if err := unix.Statfs(path, &fs); err != nil || fs.Blocks == 0 || int64(fs.Blocks)*fs.Bsize > most || fs.Files > 1<<18 {
				t.Errorf("%s has %d blocks and %d inodes: %v", path, fs.Blocks, fs.Files, err)
			}
		}
		m.Exit(1, fmt.Sprint("fallocate /big -l ", box.MaxDisk), "No space")
	})
}

func TestFanotifyCanMarkOnlyTheFilesystemsOfTheBox(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{RealRoot: true}, func(*boxtest.Machine) {
		group, err := unix.FanotifyInit(unix.FAN_CLOEXEC, unix.O_RDONLY)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(group)
		// The mask names no event, so a mark that got through would report nothing.
		const add, idle = unix.FAN_MARK_ADD | unix.FAN_MARK_FILESYSTEM, unix.FAN_EVENT_ON_CHILD
		for path, want := range map[string]error{
			"/": nil, box.Workspace: nil, "/dev/shm": nil,
			"/usr": unix.EPERM, "/usr/local/bin": unix.EPERM, "/testdata": unix.EPERM, "/dev/null": unix.EPERM,
		} {
			file, err := os.Open(path)
			if err != nil {
				t.Fatal(err)
			}
			if err := unix.FanotifyMark(group, add, idle, int(file.Fd()), ""); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", path, err, want)
			}
			file.Close()
		}
		if err := unix.FanotifyMark(group, add, idle, unix.AT_FDCWD, "/usr"); !errors.Is(err, unix.EPERM) {
			t.Errorf("by name: %v", err)
		}
	})
}
