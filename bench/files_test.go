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
	dirty    = `mkdir new; tar -cf - -T /opt/added | tar -C new -xf -; while read -r f; do echo edit >> "$f"; done < /opt/edited`
	gitReset = peerGit + " clean -qffdx && " + peerGit + " reset -q --hard"
)

func asRoot(tools ...string) boxtest.Needs { return boxtest.Needs{Root: true, Tools: tools} }

func withGoSource(b *testing.B, needs boxtest.Needs, body func(*boxtest.Machine)) {
	needs.Scrub = true
	if !box.Inside() {
		root, err := exec.Command("go", "env", "GOROOT").Output()
		if err != nil {
			b.Fatal(err)
		}
		needs.Lend = map[string]string{"/go-source": strings.TrimSpace(string(root)) + "/src", "/go-root": strings.TrimSpace(string(root))}
	}
	boxtest.Bench(b, needs, body)
}

func copyGoSource(m *boxtest.Machine, folder string) {
	m.Task("cd " + folder + "; for i in {1..9}; do cp -r --no-preserve=mode /go-source copy$i; done; sync")
}

func copyGoSourceEmpty(m *boxtest.Machine, copies int) {
	m.Task(fmt.Sprintf("for i in {1..%d}; do test -e copy$i || cp -r --attributes-only --no-preserve=mode /go-source copy$i; done; sync", copies))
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
func withPeers(b *testing.B, needs boxtest.Needs, body func(*boxtest.Machine)) {
	needs.Tools = append(needs.Tools, "git")
	withGoSource(b, needs, func(m *boxtest.Machine) {
		copyGoSource(m, "/workspace")
		m.Sh("cd /workspace; git init -q --bare /opt/peer.git; " + peerGit + " -c core.compression=0 add -f .; " + peerGit + " commit -qm all; " +
			enrol + "; scrub --verify; " + peerGit + " status; sync")
		body(m)
	})
}

func BenchmarkAudit(b *testing.B) {
	withPeers(b, asRoot("mtree"), func(m *boxtest.Machine) {
		idle := race(m, 15, func() {}, "scrub audit", peerGit+" status --ignored")
		b.ReportMetric(idle[0].seconds, "audit-s")
		b.ReportMetric(idle[0].seconds/idle[1].seconds, "audit/git-status")

		m.Sh("cd /workspace; mtree -c -K sha256 > /opt/spec")
		full := race(m, 3, func() {}, "scrub audit --full", "mtree -f /opt/spec")
		b.ReportMetric(full[0].seconds, "full-s")
		b.ReportMetric(full[0].seconds/full[1].seconds, "full/mtree")
	})
}

// withChanges lists what dirty changes. settle gives each tool a tree that its own index knows to be clean.
func withChanges(b *testing.B, needs boxtest.Needs, body func(m *boxtest.Machine, settle func())) {
	withPeers(b, needs, func(m *boxtest.Machine) {
		m.Sh(`cd /workspace; find . -type f | sort > /opt/all; head -n 20000 /opt/all > /opt/added
			awk 'NR % 500 == 0' /opt/all | sed -n 1,200p > /opt/edited`)
		body(m, func() {
			m.Sh("await-helpers; scrub --verify; sleep .1; scrub --verify; cd /workspace; " + peerGit + " status; await-helpers; sync")
		})
	})
}

func BenchmarkVerify(b *testing.B) {
	withChanges(b, asRoot(), func(m *boxtest.Machine, settle func()) {
		for name, then := range map[string]string{"written": "", "synced": "; sync"} {
			reset := race(m, 3, func() { settle(); m.Task(dirty + then) }, "scrub --verify", gitReset, "scrub --verify; await-helpers")
			b.ReportMetric(reset[0].seconds, name+"-s")
			b.ReportMetric(reset[0].seconds/reset[1].seconds, name+"/git")
			b.ReportMetric(reset[2].seconds/reset[1].seconds, name+"-until-deleted/git")
		}
	})
}

func taskTime(m *boxtest.Machine, command string) float64 {
	var began, ended float64
	if _, err := fmt.Sscan(m.Sh(command), &began, &ended); err != nil {
		m.T.Fatal(err)
	}
	return ended - began
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkAViewOfTheSystem is an empty job in one, against one in a view of the roots alone: on a
// system of a few hundred files, and then with 100,000 more.
func BenchmarkAViewOfTheSystem(b *testing.B) {
	boxtest.Bench(b, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
		const run = "scrub run --fresh -- true"
		m.Sh(enrol + `; sed '/^\[task\]/d' /etc/scrub/runner.toml > /etc/scrub/roots.toml; printf '[task]\nroots_only = true\n' >> /etc/scrub/roots.toml`)
		for _, size := range []string{"small", "large"} {
			costs := race(m, 15, func() {}, run, "scrub --policy /etc/scrub/roots.toml run --fresh -- true")
			b.ReportMetric(costs[0].seconds, size+"-s")
			b.ReportMetric(costs[0].seconds/costs[1].seconds, size+"-system/roots")
			m.Sh("mkdir -p /opt/sdk/{1..100}; for folder in /opt/sdk/*; do touch $folder/{1..1000}; done; sync")
		}
	})
}

// BenchmarkWorkInAView is what a view costs the task itself, against the same work in place.
func BenchmarkWorkInAView(b *testing.B) {
	withPeers(b, asRoot("tar"), func(m *boxtest.Machine) {
		m.Sh("tar -C /go-source -cf /opt/source.tar .")
		for name, work := range map[string]string{
			"untar": "mkdir new; tar -C new -xf /opt/source.tar", "git-status": peerGit + " --no-optional-locks status",
			"go-build": "GOROOT=/go-root GOFLAGS=-buildvcs=false CGO_ENABLED=0 /go-root/bin/go build encoding/json",
		} {
			m.Sh("cat > /opt/work <<'END'\ncd /workspace; began=$EPOCHREALTIME; { " + work + "; } > /dev/null || exit; echo $began $EPOCHREALTIME\nEND")
			var ratios []float64
			for range 3 {
				m.AwaitHelpers()
				fresh := taskTime(m, "scrub run --fresh --no-watch -- bash /opt/work 2> /dev/null")
				m.AwaitHelpers()
				ratios = append(ratios, fresh/taskTime(m, "scrub run --no-watch -- bash /opt/work 2> /dev/null"))
			}
			b.ReportMetric(median(ratios), name+"-fresh/in-place")
		}
	})
}

// BenchmarkAMillionFiles has the shape of Go's source tree, with empty files so
// that it fits a small disk. An unchanged file is not read, whatever its size.
func BenchmarkAMillionFiles(b *testing.B) {
	withGoSource(b, asRoot(), func(m *boxtest.Machine) {
		var costs [][]cost
		for _, copies := range []int{9, 90} {
			copyGoSourceEmpty(m, copies)
			first := race(m, 1, func() {}, enrol)
			m.Sh("scrub --verify")
			all := append(race(m, 3, func() {}, "scrub audit", "scrub --verify", "scrub run --fresh -- true"), first...)
			all = append(all, race(m, 1, func() {}, "scrub baseline update --yes")...)
			editATenth := func() { m.Task("find . -type f | awk 'NR % 10 == 0' | xargs -d '\\n' touch") }
			all = append(all, race(m, 1, editATenth, "scrub --verify", "scrub --verify --format json", "scrub baseline update --yes")...)
			costs = append(costs, all)
			m.Sh("scrub uninstall --yes --drop-held")
		}
		for i, name := range []string{"audit", "verify", "fresh", "init", "update", "verify-tenth", "json-tenth", "update-tenth"} {
			b.ReportMetric(costs[1][i].seconds/costs[0][i].seconds, name+"-1M/100k")
			b.ReportMetric(costs[1][i].megabytes, name+"-1M-MB")
		}
	})
}

// BenchmarkAWholeSystemOnOverlayfs records an image, and then scrubs a container
// made from a copy of it.
func BenchmarkAWholeSystemOnOverlayfs(b *testing.B) {
	withGoSource(b, asRoot("unshare", "pivot_root"), func(m *boxtest.Machine) {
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
