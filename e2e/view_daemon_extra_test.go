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
