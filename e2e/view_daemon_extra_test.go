//go:build extra

package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	remotePodman = "podman --url unix:///run/podman/podman.sock "
	// nothingOfTheJobs also requires that the admin's container still runs, and that no view is mounted.
	nothingOfTheJobs = `test "$(podman ps -a --format '{{.Names}}') $(podman ps -q | wc -l)" = "admins 1"; test "$(podman volume ls -q)" = admins
		test ! -e /workspace/out; not grep /views/ /proc/self/mountinfo`
	adminsContainer = "podman run -d --name admins -v admins:/d base:1 sleep 600"
)

func TestAContainerSeesItsTasksViewAndGoesWithIt(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; " + freshly("", "true") + "; " + adminsContainer)
		m.Exit(0, freshly("--all --format json", "echo source >in; "+remotePodman+"run --rm -v /workspace:/w -v data:/d base:1 cp /w/in /w/out; grep source out; "+
			remotePodman+"run -d --name db base:1 sleep 600"), `"container db"`, `"volume data"`)
		m.Sh(nothingOfTheJobs)
	})
}

func TestAContainerLastsFromOneCommandOfItsTaskToTheNext(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; scrub begin --fresh; " + adminsContainer + `
			scrub exec -- ` + remotePodman + `run -d --name db -v /workspace:/w base:1 sh -c 'until cp /w/in /w/out; do sleep .05; done; sleep 600'
			scrub exec --dir /workspace -- timeout 60 sh -c 'echo source >in; until grep -s source out; do sleep .05; done'
			not scrub exec --confine -- ` + remotePodman + `ps
			scrub end`)
		m.Sh(nothingOfTheJobs)
	})
}

func TestTheContainersOfAKilledScrubGoAtTheNextGate(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; " + freshly("", remotePodman+"run -d --name db -v /workspace:/w base:1 sh -c 'touch /w/out; sleep 600'; echo up; sleep 600") + ` >/root/said 2>&1 &
			until grep -qs ^up /root/said; do kill -0 $!; sleep .05; done; kill -9 $!; wait; ` + adminsContainer)
		m.Sh(freshly("", "test ! -e out"))
		m.Sh(nothingOfTheJobs)
	})
}

// readsOnly defines a shell function that runs a container with these arguments, which must be able
// to read the file at a path and not to write beside it.
const readsOnly = `job() { ` + remotePodman + `"$@"; }
	reads_only() { job run --rm "${@:2}" base:1 sh -c "grep -q machine $1/file && ! touch $1/new"; }
	api() { curl -sS --fail-with-body --unix-socket /run/podman/podman.sock --json "${2-}" "http://d/v1.41$1"; }
	compat_reads_only() {
		api '/containers/create?name=compat' '{"Image": "base:1", "Cmd": ["sh", "-c", "grep -q machine /o/file && ! touch /o/new"], "HostConfig": {"NetworkMode": "none", '"$1"'}}'
		job start -a compat; job rm compat
	}
	set -x
	`

func TestAContainerCannotWriteWhereItsTaskCannot(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh(`mkdir /opt/data; echo machine >/opt/data/file
			podman run --name admins -v admins:/d -v /opt/data:/b base:1 cp /b/file /d
			` + enrolRunner + `; mkdir /etc/scrub/runner.d; printf '[task]\nroots_only = true\n' >/etc/scrub/runner.d/view.toml; scrub baseline update --yes`)
		m.Sh(freshly("", readsOnly+`
			reads_only /o -v /opt/data:/o; reads_only /o -v /opt/data:/o:rw; reads_only /o --mount type=bind,src=/opt/data,dst=/o
			reads_only /o/opt/data -v /:/o; reads_only /o -v admins:/o; reads_only /d --volumes-from admins; reads_only /b --volumes-from admins:rw
			job volume create -o type=none -o o=bind -o device=/opt/data bound; reads_only /o -v bound:/o
			job create --name own -v /opt/data:/o -v bound:/b base:1 true; reads_only /o --volumes-from own:rw; reads_only /b --volumes-from own:rw
			compat_reads_only '"Binds": ["/opt/data:/o"]'; compat_reads_only '"Binds": ["admins:/o:rw"]'; compat_reads_only '"VolumesFrom": ["own:rw"]'
			compat_reads_only '"Mounts": [{"Type": "bind", "Source": "/opt/data", "Target": "/o"}]'
			compat_reads_only '"Mounts": [{"Type": "volume", "Source": "bound", "Target": "/o"}]'
			job create -v /opt/data:/o:O base:1 true
			job run --rm -v /workspace:/w -v own:/o base:1 touch /w/out /o/out; test -e out

			mkdir later; job volume create -o type=none -o o=bind -o device=/workspace/later later
			job create --name by-bind -v /workspace/later:/l base:1 touch /l/new; job create --name by-volume -v later:/l base:1 touch /l/new
			job pod create --infra=false group; job create --pod group -v /workspace/later:/l base:1 touch /l/new
			rmdir later; ln -s ../opt/data later
			for start in 'start by-bind' 'start by-volume' 'pod start group'; do job $start 2>&1 | grep 'can only read'; done
			job start -a by-bind && exit 1; test "$(job inspect by-bind -f '{{.State.Status}}')" = created
			ln -sfn /opt/data later; job start by-volume 2>&1 | grep 'leads out'`))
		m.Sh(`test "$(ls /opt/data) $(ls "$(podman volume inspect admins -f '{{.Mountpoint}}')")" = "file file"; test ! -e /workspace/out`)
	})
}

func TestAGuardedFolderStaysReadOnlyBeneathAContainersBind(t *testing.T) {
	withPodman(t, func(m *boxtest.Machine) {
		m.Sh("mkdir /workspace/kept; " + enrolRunner + `; mount -t tmpfs -o size=1m none /workspace/kept
			install -d -o runner /workspace/{data,kept,kept/data}; echo machine | tee /workspace/{,kept/}data/file
			mkdir /etc/scrub/runner.d
			printf 'guard = ["/workspace/data", "/workspace/kept/data"]\n[[keep]]\nmount = "/workspace/kept"\nwhy = "shared"\n' >/etc/scrub/runner.d/view.toml
			scrub baseline update --all --yes`)
		m.Sh(freshly("", readsOnly+`
			reads_only /o -v /workspace/data:/o; reads_only /o/data -v /workspace:/o; reads_only /o/data -v /workspace/kept:/o
			reads_only /o/data --mount type=bind,src=/workspace/kept,dst=/o,bind-nonrecursive
			job volume create -o type=none -o o=bind -o device=/workspace/kept flat; reads_only /o/data -v flat:/o
			job run --rm -v /workspace:/w base:1 touch /w/out /w/kept/out; test -e out`))
		m.Sh("test ! -e /workspace/data/new -a ! -e /workspace/kept/data/new -a ! -e /workspace/out -a -e /workspace/kept/out")
	})
}
