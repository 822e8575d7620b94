package all

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestIPCObjectsGo(t *testing.T) {
	bothWays(t, boxtest.Needs{Tools: []string{"ipcmk"}}, func(r rig) {
		const state = "cat /proc/sysvipc/*; ls /dev/mqueue"
		r.Task("ipcmk -Q; touch /dev/mqueue/old")
		r.record()
		before := r.Sh(state)
		r.Task(`ipcmk -M 4096; ipcmk -Q; ipcmk -S 1 -p 0; touch /dev/mqueue/$'q\377'`)
		r.dirty("ipc System V shared memory", "ipc System V message queue", "ipc System V semaphore set", "ipc POSIX message queue /q")
		r.undo("survivor POSIX message queue /old: in the baseline")
		if after := r.Sh(state); after != before {
			r.T.Fatalf("was\n%s\nis\n%s", before, after)
		}
		r.Task("chmod 666 /dev/mqueue/old")
		r.caller.Exit(1, "surfaces undo", "was not removed")
	})
}

func TestQueuesWithoutTheirMount(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"ipcmk", "mount"}}, func(r rig) {
		r.record()
		r.Task("touch /dev/mqueue/mine")
		r.As("other").Sh("touch /dev/mqueue/theirs; ipcmk -Q")
		r.Sh("umount /dev/mqueue")
		r.As("runner").Exit(1, "surfaces audit", "gap POSIX message queues")
		r.Exit(1, fmt.Sprintf("deny %d %d surfaces audit", unix.SYS_FSOPEN, unix.ENOSYS), "gap POSIX message queues")
		r.As("runner").Exit(0, fmt.Sprintf("deny %d %d surfaces audit", unix.SYS_MQ_OPEN, unix.ENOSYS))
		r.undo("queue /mine")
		r.Sh(`mount -t mqueue x /dev/mqueue; test "$(ls /dev/mqueue)" = theirs; test $(wc -l </proc/sysvipc/msg) = 2`)
	})
}
