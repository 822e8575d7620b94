//go:build extra

package surface

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

func withPodman(t *testing.T, body func(rig, setting)) {
	t.Helper()
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"podman", "crun", "unshare", "tar"}}, func(r rig) {
		r.Sh(". /testdata/podman.sh")
		s := setting{Policy: rules.Policy{Containers: rules.Containers{Socket: "/run/podman/podman.sock"}}}
		r.set(s)
		body(r, s)
	})
}

func newImage(tag string) string {
	return "echo " + tag + " >/opt/image/etc/mark; tar -C /opt/image -c . | podman import - " + tag + "\n"
}

func TestPodmanIsPutBack(t *testing.T) {
	withPodman(t, func(r rig, s setting) {
		const state = `podman ps -a --format '{{.Names}}'; podman volume ls -q; podman network ls -q; podman images -a --format '{{.Repository}}:{{.Tag}} {{.ID}}' | sort`
		s.Policy.Keep = []rules.Keep{{Container: "image node:*"}, {Container: "volume build-*"}}
		r.set(s)
		r.Sh("podman volume create old; podman run -d --name service base:1 sleep 300;" + newImage("renamed:1") + newImage("moved:1"))
		r.record()
		r.clean("survivor volume old: in the baseline")
		before := r.Sh(state)

		r.Sh(`podman run -d --name writer -v data:/data -v /anonymous -v /workspace:/w base:1 sh -c 'touch /w/ran; sleep 300'
			podman network create net; podman volume create build-cache; podman commit -q --pause=false writer child:1
			podman tag base:1 alias:1; podman tag renamed:1 stolen:1; podman rmi renamed:1
			` + newImage("evil:1") + newImage("node:20") + "podman tag evil:1 moved:1")
		r.until("test -e /workspace/ran")
		r.dirty("container container writer [running", "container volume data", "container network net", "container tag moved:1", "container tag renamed:1")
		r.undo("survivor volume build-cache", "survivor tag node:20")
		r.Sh("podman volume rm build-cache; podman rmi node:20")
		if after := r.Sh(state); after != before {
			t.Errorf("was\n%s\nis\n%s", before, after)
		}
		r.Exit(0, "podman ps --format '{{.Names}}'", "service")
		r.Exit(1, "podman rmi moved:1; surfaces undo", "failed tag moved:1", "scrub baseline update")
	})
}

func TestPodmanSharedWithALiveNeighbour(t *testing.T) {
	withPodman(t, func(r rig, s setting) {
		r.record()
		r.Sh(`podman volume create --label com.docker.compose.project=job composed
			podman run -d --name mine --label com.docker.compose.project=job -v /workspace:/w -v /anonymous base:1 sleep 300
			podman run -d --name theirs -v /tmp:/t -v data:/data base:1 sleep 300
			` + newImage("pulled:1"))
		s.Neighbour = "other"
		r.set(s)
		r.undo("container container mine", "survivor container theirs: may belong to the running task of other", "survivor tag pulled:1")
		r.Sh(`test "$(podman ps -a --format '{{.Names}}') $(podman volume ls -q)" = "theirs data"`)
		s.Neighbour = ""
		r.set(s)
		r.undo()
		r.Sh(`test "$(podman ps -aq)$(podman volume ls -q)$(podman images -a --format '{{.Repository}}')" = localhost/base`)
	})
}

const podAndSecret = `podman pod create --name $name --share ipc --infra-image base:1 --infra-command 'sleep 300'
	grep -v ^volumes /etc/containers/containers.conf >/run/member.conf # it has the pod's
	CONTAINERS_CONF=/run/member.conf podman run -d --pod $name --name in-$name base:1 sleep 300
	echo text | podman secret create $name -`

func TestPodmansPodsAndSecrets(t *testing.T) {
	withPodman(t, func(r rig, s setting) {
		s.Policy.Keep = []rules.Keep{{Container: "container in-kept"}}
		r.set(s)
		r.Sh("name=old; " + podAndSecret)
		r.record()
		r.Sh("for name in new kept; do " + podAndSecret + "; done")
		r.undo("container pod new", "container secret new", "survivor pod kept: holds container")
		r.Sh(`test "$(podman pod ps --format '{{.Name}}' | sort | xargs) $(podman secret ls --format '{{.Name}}')" = "kept old old"`)

		r.forgetSorts()
		r.Sh("name=later; " + podAndSecret)
		r.undo("container container in-later", "survivor pod later: the baseline did not look", "survivor secret later: the baseline did not look")
		r.Sh("podman pod exists later; podman secret inspect later")
	})
}
