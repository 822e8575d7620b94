package bench_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	enrol = "scrub init --user runner --workspace /workspace --yes"
	// The repository lies apart, so that each tool sees the same files.
	peerGit = "git -c safe.directory='*' -c gc.auto=0 -c user.name=b -c user.email=b@example.invalid --git-dir=/opt/peer.git --work-tree=/workspace"
	// dirty adds 20,000 files and edits 200.
	dirty = `mkdir new; tar -cf - -T /opt/added | tar -C new -xf -; while read -r f; do echo edit >> "$f"; done < /opt/edited; sync`
)

func withGoSource(b *testing.B, tools []string, body func(*boxtest.Machine)) {
	needs := boxtest.Needs{Scrub: true, Root: true, Tools: tools}
	if !box.Inside() {
		root, err := exec.Command("go", "env", "GOROOT").Output()
		if err != nil {
			b.Fatal(err)
		}
		needs.Lend = map[string]string{"/go-source": strings.TrimSpace(string(root)) + "/src"}
	}
	boxtest.Bench(b, needs, body)
}

func copyGoSource(m *boxtest.Machine, folder string) {
	m.Task("cd " + folder + "; for i in {1..9}; do cp -r --no-preserve=mode /go-source copy$i; done; sync")
}

// cost is the median time of a command, and the most memory that it took.
type cost struct{ seconds, megabytes float64 }

// race runs the commands in turn, several times over, each after prepare.
func race(m *boxtest.Machine, rounds int, prepare func(), commands ...string) []cost {
	times, costs := make([][]float64, len(commands)), make([]cost, len(commands))
	for range rounds {
		for i, command := range commands {
			prepare()
			cmd, began := m.Command(m.T.Context(), "cd /workspace; "+command), time.Now()
			if out, err := cmd.CombinedOutput(); err != nil {
				m.T.Fatalf("%s: %v\n%s", command, err, out)
			}
			times[i] = append(times[i], time.Since(began).Seconds())
			costs[i].megabytes = max(costs[i].megabytes, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6)
		}
	}
	for i := range costs {
		slices.Sort(times[i])
		costs[i].seconds = times[i][rounds/2]
	}
	return costs
}

// withPeers enrols the copies, and commits them to the peer repository.
func withPeers(b *testing.B, tool string, body func(*boxtest.Machine)) {
	withGoSource(b, []string{"git", tool}, func(m *boxtest.Machine) {
		copyGoSource(m, "/workspace")
		m.Sh("cd /workspace; git init -q --bare /opt/peer.git; " + peerGit + " -c core.compression=0 add -f .; " + peerGit + " commit -qm all; " +
			enrol + "; scrub --verify; " + peerGit + " status; sync")
		body(m)
	})
}

func BenchmarkAudit(b *testing.B) {
	withPeers(b, "mtree", func(m *boxtest.Machine) {
		idle := race(m, 15, func() {}, "scrub audit", peerGit+" status --ignored")
		b.ReportMetric(idle[0].seconds, "audit-s")
		b.ReportMetric(idle[0].seconds/idle[1].seconds, "audit/git-status")

		m.Sh("cd /workspace; mtree -c -K sha256 > /opt/spec")
		full := race(m, 3, func() {}, "scrub audit --full", "mtree -f /opt/spec")
		b.ReportMetric(full[0].seconds, "full-s")
		b.ReportMetric(full[0].seconds/full[1].seconds, "full/mtree")
	})
}

func BenchmarkVerify(b *testing.B) {
	withPeers(b, "rsync", func(m *boxtest.Machine) {
		m.Sh(`cd /workspace; find . -type f | sort > /opt/all; head -n 20000 /opt/all > /opt/added
			awk 'NR % 500 == 0' /opt/all | sed -n 1,200p > /opt/edited; cp -a /workspace /opt/pristine; sync`)
		// Each tool starts from a tree that its own index knows to be clean.
		reset := race(m, 3, func() {
			m.Sh("scrub --verify; sleep 1; scrub --verify; cd /workspace; " + peerGit + " status")
			m.Task(dirty)
		}, "scrub --verify", peerGit+" clean -qffdx && "+peerGit+" reset -q --hard", "rsync -a --delete /opt/pristine/ /workspace/")
		b.ReportMetric(reset[0].seconds, "verify-s")
		b.ReportMetric(reset[0].seconds/reset[1].seconds, "verify/git-clean")
		b.ReportMetric(reset[0].seconds/reset[2].seconds, "verify/rsync")
	})
}

// BenchmarkAMillionFiles has the shape of Go's source tree, with empty files so
// that it fits a small disk. An unchanged file is not read, whatever its size.
func BenchmarkAMillionFiles(b *testing.B) {
	withGoSource(b, nil, func(m *boxtest.Machine) {
		var costs [][]cost
		for _, copies := range []int{9, 90} {
			m.Task(fmt.Sprintf("for i in {1..%d}; do test -e copy$i || cp -r --attributes-only --no-preserve=mode /go-source copy$i; done; sync", copies))
			first := race(m, 1, func() {}, enrol)
			m.Sh("scrub --verify")
			costs = append(costs, append(race(m, 3, func() {}, "scrub audit", "scrub --verify"), first...))
			m.Sh("scrub uninstall --yes")
		}
		for i, name := range []string{"audit", "verify", "init"} {
			b.ReportMetric(costs[1][i].seconds/costs[0][i].seconds, name+"-1M/100k")
			b.ReportMetric(costs[1][i].megabytes, name+"-1M-MB")
		}
	})
}

// BenchmarkAWholeSystemOnOverlayfs records an image, and then scrubs a container
// made from a copy of it.
func BenchmarkAWholeSystemOnOverlayfs(b *testing.B) {
	withGoSource(b, []string{"unshare", "pivot_root"}, func(m *boxtest.Machine) {
		m.Sh(`mkdir /opt/image; cd /opt/image; mkdir usr proc dev root tmp; cp -a /etc /workspace .
			for d in bin sbin lib lib64; do if [ -L /$d ]; then cp -a /$d .; fi; done`)
		copyGoSource(m, "/opt/image/workspace")
		inside := func(root, command string) string {
			return "unshare -mpif sh -ec 'mount --bind " + root + " " + root + "; cd " + root +
				"; mount --rbind /usr usr; mount -t proc proc proc; mount -t tmpfs -o mode=755 none dev; mkdir dev/mqueue; mount -t mqueue none dev/mqueue" +
				"; touch dev/null; mount --bind /dev/null dev/null; pivot_root . .; umount -l .; cd /; " + command + "'"
		}
		var files, store float64
		out := m.Sh(inside("/opt/image", "scrub init --whole-system --yes > /dev/null 2>&1; find /workspace -type f | wc -l; du -sb /var/lib/scrub"))
		if _, err := fmt.Sscan(out, &files, &store); err != nil {
			b.Fatal(err, out)
		}
		m.Sh(`cd /opt; cp -a image layer; mkdir upper work pod; sync
			mount -t overlay -o userxattr,lowerdir=/opt/layer,upperdir=/opt/upper,workdir=/opt/work none pod`)
		var at [5]float64
		out = m.Sh(inside("/opt/pod", `exec 3>&1 > /dev/null; t() { date +%s.%N >&3; }
			t; scrub baseline boot 2>&1; t; scrub --verify; t; scrub --verify; touch /etc/x; t; scrub --verify; t`))
		if _, err := fmt.Sscan(out, &at[0], &at[1], &at[2], &at[3], &at[4]); err != nil {
			b.Fatal(err, out)
		}
		b.ReportMetric(files, "files")
		b.ReportMetric(store/1e6, "store-MB")
		b.ReportMetric(at[1]-at[0], "boot-s")
		b.ReportMetric(at[2]-at[1], "first-verify-s")
		b.ReportMetric(at[4]-at[3], "steady-verify-s")
	})
}
