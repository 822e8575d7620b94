package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/sh"
)

// sandbox is a container inside a box: namespaces and a root of its own,
// Docker's default capabilities, and `sleep infinity` as PID 1.
type sandbox struct {
	*boxtest.Machine
	root string
}

const dockerCapabilities = "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap"

var sandboxNeeds = boxtest.Needs{Scrub: true, Root: true, Tools: []string{"unshare", "nsenter", "setpriv", "pivot_root"}}

// sandboxImage copies the box's own files into an image that borrows /usr.
func sandboxImage(m *boxtest.Machine, image string) {
	m.Sh("mkdir -p " + image + "; cd " + image + `; mkdir usr proc dev run var var/lib opt
		cp -a /etc /home /root /workspace /tmp .; cp -a /var/tmp var; touch etc/hostname
		for d in bin sbin lib lib64; do if [ -L /$d ]; then cp -a /$d .; fi; done`)
}

// startSandbox boots a folder, with the runtime's own /etc/hosts and a fresh /dev.
func startSandbox(m *boxtest.Machine, root, hostname string) sandbox {
	m.Sh(fmt.Sprintf(`R=%s; rm -f $R.pid; echo "127.0.0.1 %[2]s" > $R.hosts; cat > $R.boot <<END
		hostname %[2]s; mount --bind $R $R; cd $R
		if [ ! -e usr/bin ]; then mount --rbind /usr usr; fi
		mount -t proc proc proc; mount -t tmpfs -o mode=755 none dev; mkdir dev/shm dev/mqueue
		mount -t tmpfs none dev/shm; mount -t mqueue none dev/mqueue; ln -s /proc/self/fd dev/fd
		for d in null zero urandom; do touch dev/\$d; mount --bind /dev/\$d dev/\$d; done
		mount --bind $R.hosts etc/hosts; pivot_root . .; umount -l .; cd /
		exec sleep infinity
END
		setsid unshare -mpiuf sh -e $R.boot > $R.log 2>&1 &
		for i in {1..600}; do
			pid=$(cat /proc/$!/task/*/children 2> /dev/null) || break
			if [ "$(cat /proc/${pid%% }/comm 2> /dev/null)" = sleep ]; then echo $pid > $R.pid; exit; fi; sleep .05
		done; cat $R.log; exit 1`, root, hostname))
	return sandbox{m, root}
}

// exec runs a script as `docker exec` would.
func (s sandbox) exec(code int, script string, wanted ...string) string {
	s.T.Helper()
	return s.Exit(code, fmt.Sprintf("nsenter -t $(cat %s.pid) -m -p -i -u setpriv --inh-caps -all --bounding-set %s env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root bash -ec %s",
		s.root, dockerCapabilities, sh.Quote(script)), wanted...)
}

func TestABaselineVerifiesInAnotherCopyOfTheMachine(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, sandboxNeeds, func(m *boxtest.Machine) {
		m.Task(cleanCheckout + "; ln a/f b/same")
		sandboxImage(m, "/opt/first")
		first := startSandbox(m, "/opt/first", "first")
		first.exec(0, "setpriv --reuid runner touch /dev/shm/of-this-boot /tmp/of-this-boot; "+enrolRunner+"; scrub --verify")
		for name, boot := range map[string]string{"recorded": "scrub baseline boot; scrub baseline boot", "unrecorded": ":"} {
			// Like an image's layer, this format keeps only whole seconds.
			m.Sh("mkdir /opt/" + name + "; tar -C /opt/first --format=gnu --exclude=of-this-boot -c . | tar -C /opt/" + name + " -xp")
			second := startSandbox(m, "/opt/"+name, name)
			second.exec(0, "setsid setpriv --reuid runner sleep 600 > /dev/null 2>&1 & sleep .2; "+boot)
			second.exec(map[string]int{"recorded": 0, "unrecorded": 1}[name], "scrub audit")
			second.exec(0, "scrub --verify; scrub audit --full")
			second.exec(0, `setpriv --reuid runner sh -c 'echo x >> /workspace/a/f; touch /dev/shm/new'; scrub --verify
				test "$(cat /workspace/b/same)" = one -a ! -e /dev/shm/new -a ! -e /dev/shm/of-this-boot -a ! -e /tmp/of-this-boot`)
			if name == "recorded" {
				second.exec(0, "scrub survivors", "sleep")
			}
		}
	})
}

func TestFiftyRootTasksOnOverlayfsAllEndClean(t *testing.T) {
	t.Parallel()
	rounds := 50
	if testing.Short() {
		rounds = 3
	}
	boxtest.Run(t, sandboxNeeds, func(m *boxtest.Machine) {
		sandboxImage(m, "/opt/image")
		startSandbox(m, "/opt/image", "builder").exec(0, "echo one > /workspace/f; scrub init --whole-system --workspace /workspace --yes")
		m.Sh("cd /opt; mkdir upper work pod; mount -t overlay -o userxattr,lowerdir=/opt/image,upperdir=/opt/upper,workdir=/opt/work none pod")
		pod := startSandbox(m, "/opt/pod", "pod")
		pod.exec(0, "scrub baseline boot")
		clean := m.Files("/opt/pod")
		var out string
		for range rounds {
			pod.exec(0, `echo x >> /workspace/f; echo "10.0.0.1 evil" >> /etc/hosts; echo x > /etc/profile.d; rm -r /home/runner /etc/group
				mkdir -p /root/.claude /srv/new; echo note > /root/.claude/CLAUDE.md; echo x > /dev/shm/x; echo x > /dev/hidden; chmod 700 /opt; echo x | tee /.dockerenv /var/lib/scrub/note
				setsid sleep 600 > /dev/null 2>&1 & setsid setpriv --reuid 4242 sleep 600 > /dev/null 2>&1 & sleep .1`)
			out = pod.exec(0, "scrub --verify --all", "Verdict: clean")
		}
		if !strings.Contains(out, "zombie") {
			t.Errorf("no zombie was reported:\n%s", out)
		}
		m.Same("after the last round", clean, m.Files("/opt/pod"))
		pod.exec(0, `test "$(cat /etc/hosts)" = "127.0.0.1 pod" -a ! -e /dev/hidden -a ! -e /var/lib/scrub/note`)
		// What passes for a runtime's own stays only while it is empty, and is named.
		pod.exec(0, "touch /.dockerenv; ln -sf /proc/mounts /etc/mtab; scrub --verify --all", "/.dockerenv: a container's runtime", "/etc/mtab: a container's runtime")
	})
}

func TestABootsRecordIsKeptApartFromTheBaseline(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, sandboxNeeds, func(m *boxtest.Machine) {
		m.Task("echo one > f; ln f same")
		sandboxImage(m, "/opt/image")
		m.Sh("install -d -o runner /opt/image/run/media/disk; echo one > /opt/image/run/media/disk/f")
		startSandbox(m, "/opt/image", "first").exec(0, enrolRunner+" --workspace /run/media/disk")
		second := startSandbox(m, "/opt/image", "second")
		second.exec(0, "setpriv --reuid runner sh -c 'echo two > /dev/shm/f; ln /dev/shm/f /dev/shm/same'; scrub baseline boot")
		// A disk under /run is not of one boot.
		second.exec(1, "rm /run/media/disk/f; scrub audit --all", "/run/media/disk/f")
		// Each record has a pair of links, and they are different files.
		second.exec(0, `echo x | tee -a /workspace/f /dev/shm/f; scrub --verify
			test "$(cat /workspace/same /dev/shm/same /run/media/disk/f | xargs)" = "one two one"`)
	})
}
