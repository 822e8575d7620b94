//go:build extra

package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

var needsPodman = boxtest.Needs{Scrub: true, Root: true, Tools: []string{"podman", "crun", "unshare", "tar"}}

// withPodman gives everyone a real daemon.
func withPodman(t *testing.T, body func(*boxtest.Machine)) {
	t.Helper()
	t.Parallel()
	boxtest.Run(t, needsPodman, func(m *boxtest.Machine) {
		m.Sh(". /testdata/podman.sh")
		body(m)
	})
}

func TestInitComparesTheDaemonThatTasksReach(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(`podman volume create older; mkdir /run/second
			podman system service --time 0 unix:///run/second/podman.sock >/dev/null 2>&1 &
			until podman --url unix:///run/second/podman.sock version; do sleep .01; done; chmod 666 /run/second/podman.sock`)
		m.Exit(0, enrolRunner+" --acknowledge '*/run/second/podman.sock'", "behind /run/second/podman.sock reach the next task")
		m.Sh("podman run --name job -v data:/data base:1 true")
		m.Exit(0, "scrub --verify --all", "container job", "containers at /run/second/podman.sock")
		m.Sh(`test "$(podman ps -aq)$(podman volume ls -q)" = older`)
	})
}

func TestFilesThatContainersLeaveInSharedFolders(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; echo mine >/tmp/before; echo mine >/tmp/moved; sleep .05
			podman run --name done -v /tmp:/t base:1 sh -c 'cd /t; mkdir -m 700 out; mkdir mixed service
				touch file out/file mixed/file service/open service/beside edited; ln -s /etc link'
			sleep .05; echo mine | tee /tmp/after /tmp/mixed/after >>/tmp/edited; mv /tmp/moved /tmp/mixed
			sleep 300 </tmp/service/open >/dev/null 2>&1 &
			podman run -d --name reads -v /tmp:/t:ro -v /var/tmp:/v base:1 sh -c 'touch /v/running; sleep 300'
			until test -e /var/tmp/running; do sleep .01; done
			echo mine >/tmp/meanwhile; echo $! >/var/tmp/service.pid`)
		m.As("other").Sh("echo mine >/var/tmp/others")
		const left = `test "$(find /tmp /var/tmp -mindepth 1 -printf '%P\n' | sort | xargs)" = ` +
			`"after before edited meanwhile mixed mixed/after mixed/moved others service service.pid service/beside service/open"`
		m.Exit(0, "scrub --verify --all", "held open by sleep", "has been changed since", "belongs to another account")
		m.Sh(left)
		m.Sh("scrub --verify; scrub audit; " + left) // the containers that scrub removed leave no doubt behind
	})
}

func TestFilesOfContainersThatRemoveThemselves(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		// It lasts until the witness, if there is one, has had its turn.
		const write = `podman run --rm -v /tmp:/t base:1 sh -c 'touch /t/out; sleep 1'`
		m.Sh(enrolRunner + "; " + write)
		for range 3 {
			m.Exit(2, "scrub --verify", "/tmp/out", "may have had the folder mounted")
		}
		m.Sh("rm /tmp/out; scrub begin; " + write + `
			podman run --rm -d --name blind base:1 sleep 300; echo mine >/tmp/meanwhile; sleep 1; podman rm -f -t 0 blind
			scrub --verify; test ! -e /tmp/out; test -e /tmp/meanwhile`)
		m.Exit(1, "grep -l '^scrub-supervisor' /proc/[0-9]*/cmdline -s | grep .")
	})
}

func TestTwoUsersShareADaemon(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; podman tag base:1 theirs:1; install -d -o other /srv/other
			scrub init --user other --workspace /srv/other --yes
			podman run -d --name undeclared -v /srv/other:/w base:1 sleep 300`)
		m.Exit(0, "scrub --verify --all --user runner", "in the baseline of other", "runs in a folder of other")
		m.Sh(`podman container exists undeclared; scrub --verify --user other
			exec 7< <(scrub begin --user other >/dev/null 2>&1; echo begun; exec sleep 300 2>&-); read -r <&7
			podman run --name theirs -v /tmp:/t -v data:/data base:1 touch /t/theirs
			podman run --name mine -v /workspace:/w -v /var/tmp:/v base:1 touch /v/mine
			scrub --verify --user runner
			test "$(podman ps -a --format '{{.Names}}') $(podman volume ls -q)" = "theirs data"
			podman image exists theirs:1; test -e /tmp/theirs; test ! -e /var/tmp/mine`)
	})
}

func TestWhatTheAdminDoesWithTheDaemonBetweenTasksStays(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh("podman volume create older; " + enrolRunner + `; scrub run -- true
			podman run -d --name metrics -v metrics:/d base:1 sleep 300; podman tag base:1 admins:1; podman volume rm older
			podman run --rm -v /tmp:/t base:1 touch /t/admins
			scrub audit; scrub --verify; scrub run -- true
			scrub begin; podman run --name job -v job:/d base:1 true; podman untag admins:1 admins:1; scrub end`)
		m.Sh(`test "$(podman ps -a --format '{{.Names}}') $(podman ps -q | wc -l) $(podman volume ls -q)" = "metrics 1 metrics"
			podman image exists admins:1; test -e /tmp/admins`)
	})
}

func TestWhatANeighboursTaskHasMadeIsNotTheAdmins(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; install -d -o other /srv/other; scrub init --user other --workspace /srv/other --yes
			podman volume create admins
			scrub begin --user other; podman volume create theirs
			scrub begin --user runner; podman volume create mine
			scrub end --user other; podman volume exists theirs; scrub end --user runner
			test "$(podman volume ls -q)" = admins`)
	})
}

func TestAPruneInAJobLosesNoRecordedImage(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		const inventory = `(podman images --no-trunc --format '{{.ID}} {{.Repository}}:{{.Tag}}'; podman volume ls -q) | sort`
		m.Sh(enrolRunner + `; podman tag base:1 base:latest; podman volume create --label a=b empty
			` + inventory + ` >/run/before
			podman run --name stopped base:1 true; scrub begin; podman system prune --all --volumes --force`)
		m.Exit(0, "test -z $(podman images -q); scrub end", "scrub has no copy: container stopped")
		m.Sh(inventory + ` | cmp - /run/before; podman volume inspect empty | grep '"a": "b"'; podman run --rm base:1 true
			scrub begin; podman rmi base:1 base:latest; tar -C /opt/image -c etc | podman import - base:1; scrub end
			` + inventory + ` | cmp - /run/before
			podman rmi base:1 base:latest; scrub run -- true; test -z "$(podman images -q; ls /var/lib/scrub/runner/images)"`)
	})
}

func TestAVolumeWhoseFilesAJobHasPrunedIsNeverClean(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; podman run --rm -v full:/d base:1 touch /d/data; scrub begin; podman system prune --volumes --force")
		m.Exit(1, "scrub end", "volume full", "no copy", "`scrub baseline update --user runner --all`")
		m.Exit(1, "scrub begin")
		m.Exit(1, "scrub --verify", "volume full")
		m.Sh("scrub baseline update --all --yes; podman run --rm -v full:/d base:1 touch /d/data; scrub begin")
		m.Exit(1, "podman system prune --volumes --force; podman volume create full; scrub end", "content of volume full")
	})
}

func TestARecordedVolumeCarriesNothingToTheNextTask(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; podman run --rm -v cache:/c base:1 sh -c 'mkdir /c/d; echo old >/c/d/old'
			podman run -d --name metrics -v metrics:/m base:1 sh -c 'while sleep .1; do date >>/m/log; done'
			scrub begin; podman run --rm -v cache:/c base:1 sh -c 'mkdir /c/new; echo left | tee /c/d/left /c/new/left'; scrub end
			test "$(podman run --rm -v cache:/c:ro base:1 find /c -mindepth 1 | xargs)" = "/c/d /c/d/old"
			grep -r left /var/lib/containers/volumes/cache/scrub-aside
			podman run --rm -v cache:/c base:1 sh -c 'echo admin >/c/d/old'; scrub run -- true
			scrub begin; podman run --rm -v cache:/c base:1 sh -c 'echo tasks >/c/d/old'`)
		m.Exit(1, "scrub --verify", "content of volume cache", "changed or deleted",
			"`scrub baseline update --user runner --all`", `container = "volume cache"`, "Next: the container daemon is not as recorded")
		m.Exit(1, "scrub begin")
		m.Sh(`scrub baseline update --all --yes; scrub begin; podman run -v metrics:/m base:1 touch /m/left`)
		m.Exit(1, "scrub --verify", "content of volume metrics", "one that stays")
	})
}
