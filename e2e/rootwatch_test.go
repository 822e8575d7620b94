package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestAGateThatSkipsItsWalkMissesNothing(t *testing.T) {
	const (
		watcher  = "pgrep -f '^scrub-watcher'"
		vouches  = `python3 -c 'import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect("/var/lib/scrub/runner/watcher.sock"); sys.exit(b"/workspace" not in s.makefile("rb").read())' 2> /dev/null`
		mapping  = `python3 -c 'import mmap, os, time; fd = os.open("/workspace/d/file", os.O_RDWR); m = mmap.mmap(fd, 0); os.close(fd); m[0:1] = b"X"; open("/root/written", "w"); time.sleep(600)'`
		flagging = `python3 -c 'import fcntl, os, struct, time; fd = os.open("/workspace/d/file", os.O_RDONLY); fcntl.ioctl(fd, 0x40086602, struct.pack("l", 0x80)); open("/root/flagged", "w"); time.sleep(600)'`
	)
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true, Tools: []string{"python3", "pgrep", "chattr"}}, func(m *boxtest.Machine) {
		// On a filesystem of their own, so that no other test's events can overflow the queue.
		m.Sh(`mkdir /opt/disk; mount -t tmpfs -o size=64m,mode=700 none /opt/disk; cp -a /workspace ~runner /opt/disk
			mount --bind /opt/disk/workspace /workspace; mount --bind /opt/disk/runner ~runner`)
		m.Task("mkdir d many ~/logs; echo recorded > d/file; cd many; seq 20000 | xargs touch")
		m.Sh(enrolRunner + `; printf '[[keep]]\npath = "~/logs/**"\nwhy = "logs"\n' >> /etc/scrub/runner.toml; scrub baseline update --yes`)
		// A gate that walks needs the whole manifest, and one that does not needs only its ends.
		skipsItsWalk := func() bool {
			m.Sh("cp /var/lib/scrub/runner/baseline/manifest /root/manifest; printf spoilt | dd of=/var/lib/scrub/runner/baseline/manifest bs=1 seek=200000 conv=notrunc")
			defer m.Sh("cat /root/manifest > /var/lib/scrub/runner/baseline/manifest")
			_, code := m.Try("scrub run --fresh -- true")
			return code == 0
		}
		arm := func() {
			m.Sh("scrub run --fresh -- true; for _ in {1..1200}; do " + vouches + " && exit; sleep .1; done; false")
		}
		if skipsItsWalk() {
			m.T.Fatal("a gate has passed that could neither walk nor ask")
		}
		arm()
		m.Sh("scrub run --fresh -- sh -c 'echo x > /workspace/d/file; echo line > ~/logs/job'; echo more >> ~runner/logs/job; touch /opt/disk/elsewhere; cat /workspace/d/file; ls /workspace/d")
		if !skipsItsWalk() {
			m.T.Error("a task's own writes, kept ones, or a mere reading have ended the watch")
		}
		for name, change := range map[string]string{
			"an edit":            "echo more >> /workspace/d/file",
			"a mode":             "chmod 777 /workspace/d/file",
			"a flag":             "chattr +A /workspace/d/file",
			"a folder's flag":    "chattr +A /workspace/d",
			"a flag, still open": flagging + " > /dev/null 2>&1 & until test -e /root/flagged; do sleep .05; done",
			"a new file":         "touch /workspace/d/new",
			"a deletion":         "rm /workspace/d/file",
			"another name":       "cd /opt/disk; ln workspace/d/file twin; echo more >> twin; rm twin",
			"a live mapping":     mapping + " > /dev/null 2>&1 & until test -e /root/written; do sleep .05; done",
			"a temp file":        "runuser -u runner touch /tmp/left",
			"a stopped watcher":  "kill -STOP $(" + watcher + "); echo more >> /workspace/d/file",
		} {
			m.T.Log(name)
			arm()
			m.Sh(change)
			m.Sh(`scrub run --fresh -- sh -ec 'cd /workspace/d; test "$(ls; cat file; stat -c %a file)" = "$(printf "file\nrecorded\n644")"; test ! -e /tmp/left'; test ! -e /tmp/left`)
			m.Sh(`test -z "$(lsattr -d /workspace/d /workspace/d/file | grep A)"`)
			m.Sh("pkill -f '^python3 -c' || true; pkill -KILL -f '^scrub-watcher' || true; while " + watcher + "; do sleep .05; done")
		}
		arm()
		m.Sh("scrub uninstall --yes --drop-held; for _ in {1..300}; do " + watcher + " || exit 0; sleep .1; done; false")
	})
}
