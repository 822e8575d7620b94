//go:build extra

package dockerproxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// The admin has a container, a volume, a network, a secret and images, and the view has its
// own workspace, volumes and socket.
const machine = `. /testdata/podman.sh
	echo machine >/workspace/file
	podman run --name old -v recorded:/data -v /workspace:/w base:1 sh -c 'echo recorded >/data/file'
	podman run -d --name monitor base:1 tail -f /dev/null
	podman volume create unused; podman network create theirs; echo x | podman secret create theirs -
	podman commit -q old app:1; podman commit -q old
	volumes=/var/lib/containers/storage/volumes; test -d $volumes || volumes=/var/lib/containers/volumes
	mkdir -p /view/{run/podman,var,dev/shm} /layers; ln -s /run /view/var/run; mount -t tmpfs -o size=16m x /layers
	for folder in /workspace $volumes; do
		mkdir -p /view$folder /layers$folder/{upper,work}
		mount -t overlay -o userxattr,lowerdir=$folder,upperdir=/layers$folder/upper,workdir=/layers$folder/work x /view$folder
	done
	echo view >/view/workspace/file`

const inventory = `podman ps -a --format '{{.Names}} {{.Exited}}'; podman volume ls -q; podman network ls -q; podman pod ps -q
	podman secret ls --format '{{.Name}}'; podman images -a --format '{{.ID}} {{.Repository}}:{{.Tag}}'
	find /workspace; cat /workspace/file "$(podman volume inspect recorded -f '{{.Mountpoint}}')/file"`

// job is a task with its socket served.
type job struct {
	*boxtest.Machine
	Task
	stop func()
}

func withPodman(t *testing.T, body func(j *job)) {
	t.Helper()
	boxtest.Run(t, boxtest.Needs{Root: true, Tools: []string{"podman", "crun", "unshare", "tar", "curl"}}, func(m *boxtest.Machine) {
		m.Sh(machine)
		j := begin(m, "one")
		m.Sh("touch /view/run/podman/podman.sock; mount --bind /run/one.sock /view/run/podman/podman.sock")
		body(j)
	})
}

func begin(m *boxtest.Machine, id string) *job {
	j := &job{Machine: m, Task: Task{Daemon: "/run/podman/podman.sock", ID: id, Root: "/view", Notes: "/run/notes/" + id}}
	j.Kept = func(name string) bool { return strings.Contains(name, "kept") }
	l, err := net.Listen("unix", j.socket())
	if err != nil {
		m.T.Fatal(err)
	}
	ctx, cancel := context.WithCancel(m.T.Context())
	done := make(chan error)
	go func() { done <- j.Serve(ctx, l) }()
	j.stop = func() {
		cancel()
		if err := <-done; err != nil {
			m.T.Error(err)
		}
	}
	return j
}

func (j *job) socket() string { return "/run/" + j.ID + ".sock" }

// script gives a script the task's socket: by Podman's API as `job`, and by Docker's as `api METHOD PATH [JSON]`.
func (j *job) script(script string) string {
	return `job() { podman --url unix://` + j.socket() + ` "$@"; }
		api() { curl -sS --fail-with-body --unix-socket ` + j.socket() + ` -X "$1" -H 'Content-Type: application/json' ${3:+-d "$3"} "http://d/v1.41$2"; }
		` + script
}

func (j *job) do(script string, wanted ...string) string {
	j.T.Helper()
	return j.Exit(0, j.script(script), wanted...)
}

func (j *job) refused(script, why string) {
	j.T.Helper()
	if out, code := j.Try(j.script(script)); code == 0 || !strings.Contains(out, why) {
		j.T.Errorf("%s exited %d, and should have said %q:\n%s", script, code, why, out)
	}
}

func (j *job) inventory() []string { return slices.Sorted(strings.Lines(j.Sh(inventory))) }

// end closes the task, which must leave nothing, and returns the names of what it undid.
func (j *job) end() (names []string) {
	j.T.Helper()
	j.stop()
	for attempt := range 2 {
		undone, left, err := j.Close(j.T.Context())
		if err != nil || left != nil || attempt > 0 && undone != nil {
			j.T.Fatalf("close %d undid %v, left %v: %v", attempt, undone, left, err)
		}
		for _, o := range undone {
			names = append(names, o.Name)
		}
	}
	return names
}

func (j *job) same(before []string) {
	j.T.Helper()
	if diff := cmp.Diff(before, j.inventory()); diff != "" {
		j.T.Error(diff)
	}
}

func TestMountsShowTheView(t *testing.T) {
	withPodman(t, func(j *job) {
		before := j.inventory()
		j.Sh("ln -s /workspace /view/workspace/link")
		j.do(`job run --name native -v /workspace/link:/w -v recorded:/r -v own:/o -v /anonymous -v /var/run/podman/podman.sock:/s base:1 sh -ec '
			test "$(cat /w/file /r/file | xargs)" = "view recorded"; echo job | tee /w/new /r/file
			curl -s --unix-socket /s http://d/containers/json?all=1 >/w/list'
			grep -q native /view/workspace/list; not grep -q monitor /view/workspace/list
			job volume create -o type=none -o o=bind -o device=/workspace bound
			test "$(job run --rm -v bound:/b --volumes-from old base:1 cat /b/file /w/file /data/file | xargs)" = "view view job"
			job run --rm --ipc=host base:1 touch /dev/shm/shared; test -e /view/dev/shm/shared; test ! -e /dev/shm/shared
			api POST '/containers/create?name=compat' '{"Image": "base:1", "Cmd": ["sh", "-c", "cat /a/file /b /c/file /d/file | xargs >/e/out"],
				"hostconfig": {"NetworkMode": "none", "Binds": ["/workspace:/a:ro", "/workspace/made:/e"], "Mounts": [
					{"Type": "bind", "Source": "/workspace/file", "Target": "/b"}, {"Type": "volume", "Source": "recorded", "Target": "/c"},
					{"Type": "volume", "Source": "inline", "Target": "/d", "VolumeOptions": {"DriverConfig": {"Options": {"type": "none", "o": "bind", "device": "/workspace"}}}}]}}'
			api POST /containers/compat/start; api POST /containers/compat/wait
			test "$(cat /view/workspace/made/out)" = "view view job view"`)
		shown := j.do("job inspect native; api GET /containers/compat/json; api GET /volumes", `"/workspace/link"`, "/var/run/podman/podman.sock:/s", `"device":"/workspace"`, "recorded:/r")
		if strings.Contains(shown, "/view") || strings.Contains(shown, "scrub") {
			j.T.Errorf("the replies show how it is done:\n%s", shown)
		}
		j.refused("job run -v /workspace/missing:/m base:1 true", " /workspace/missing")
		j.refused(`mkdir /view/workspace/later; job create --name late -v /workspace/later:/l base:1 touch /l/escaped
			rmdir /view/workspace/later; ln -s /workspace /view/workspace/later; job start late`, "leads out of this job's view")
		j.do("job rm native") // which leaves its anonymous volume
		j.end()
		j.same(before)
	})
}

func TestAJobCannotChangeWhatIsNotItsOwn(t *testing.T) {
	withPodman(t, func(j *job) {
		before := j.inventory()
		for _, script := range []string{
			"job rm -f monitor", "api POST /containers/monitor/kill", "job exec monitor true", "job rename old new", "job commit old copy", "api POST /libpod/containers/old/start",
			"api PUT '/containers/old/archive?path=/'", "job network connect theirs old", "job network rm -f theirs", "job volume rm -f recorded",
			"job secret rm theirs", "job rmi -f app:1", "job untag app:1", "job run --pid=container:monitor base:1 true",
			"api DELETE /containers/old", "api DELETE '/images/app:1?force=1'", "api POST /containers/monitor/pause",
			`api DELETE "/images/$(podman images -qf dangling=true)"`,
			`exec=$(curl -s --unix-socket /run/podman/podman.sock --json '{"Cmd": ["true"]}' http://d/containers/monitor/exec | cut -d'"' -f4); api POST /exec/$exec/start {}`,
		} {
			j.refused(script, "is not this job's")
		}
		j.refused("job run --pid=host base:1 true", "--pid=host")
		j.refused("api POST /swarm/init {}", "outside a job")
		j.refused("api POST /libpod/system/check", "could not undo")
		j.do("job inspect monitor; job logs old", "tail")
		if undone := j.end(); undone != nil {
			j.T.Errorf("undid %v", undone)
		}
		j.same(before)
	})
}

func TestPrunesTakeOnlyTheJobsOwn(t *testing.T) {
	withPodman(t, func(j *job) {
		before := j.inventory()
		const litter = `job run --name done -v own:/o -v /anonymous base:1 true; job commit -q done mine:1; job network create mine;`
		j.do(litter + `job container prune -f --filter label=absent; job container exists done; job system prune -af --volumes`)
		j.same(before)
		j.do(litter+`for sort in containers networks volumes; do api POST /$sort/prune; done
			api POST '/images/prune?filters=%7B%22dangling%22:%7B%22false%22:true%7D%7D'; api POST /build/prune`, `"NetworksDeleted":["mine"]`, "localhost/mine:1")
		j.same(before)
		j.do(litter + `job run -d base:1 tail -f /dev/null; job rm -f -t 0 $(job ps -aq); job volume prune -f; job network prune -f; job rmi -af`)
		j.same(before)
		j.end()
	})
}

func TestImagesAndTagsArePutBack(t *testing.T) {
	withPodman(t, func(j *job) {
		j.Sh(`for name in second third; do podman tag app:1 $name:1; done
			podman commit -q old loaded:1; podman save -q loaded:1 | gzip >/tmp/image.tgz; podman tag app:1 loaded:1; podman image prune -f
			podman commit -q old dangling:1; podman inspect -f '{{.ID}}' dangling:1 >/tmp/dangling; podman untag dangling:1
			mkdir /tmp/context; printf 'FROM base:1 AS one\nCOPY Containerfile /a\nFROM base:1\nCOPY --from=one /a /b\nENV a=b\n' >/tmp/context/Containerfile`)
		before := j.inventory()
		j.do(`id=$(job build -q -t app:1 -t new:1 /tmp/context); test "$id" = "$(job inspect -f '{{.ID}}' app:1)"
			job tag base:1 second:1; job rmi second:1; job tag "$(cat /tmp/dangling)" named:1
			job load -q -i /tmp/image.tgz; tar -C /tmp/context -c . | job import - third:1
			tar -C /tmp/context -c . | curl -sSf --unix-socket /run/one.sock --data-binary @- 'http://d/v1.41/build?t=compat:1&nocache=1&dockerfile=Containerfile'
			job create --name source base:1 true; api POST '/commit?container=source&repo=committed' {}
			job images >/tmp/list; not grep -q scrub /tmp/list
			podman create --name inherits committed true; job ps -a >/tmp/list; not grep -q inherits /tmp/list; podman rm inherits`)
		undone := j.end()
		for _, name := range []string{"image app:1", "image second:1", "image loaded:1", "image new:1", "image named:1"} {
			if !slices.Contains(undone, name) {
				j.T.Errorf("%s is not among %v", name, undone)
			}
		}
		j.same(before)
	})
}

func TestWhatOthersDoMeanwhileStays(t *testing.T) {
	withPodman(t, func(j *job) {
		j.do(`job run --name mine -v mine:/m -v wanted:/w -v kept:/k base:1 true
			job commit -q mine app:1; job commit -q mine mine:1; job commit -q mine kept:1; echo x | job secret create mine -
			job pod create --infra=false group; job create --pod group base:1 true
			podman create --name later -v later:/l -v wanted:/w base:1 true; podman commit -q later later:1; podman tag later:1 app:1`)
		j.stop()
		_, left, err := j.Close(j.T.Context())
		if err != nil || len(left) != 1 || left[0].Name != "volume wanted" || !strings.Contains(left[0].Err.Error(), "container later") {
			j.T.Errorf("left %v: %v", left, err)
		}
		j.Sh(`test "$(podman ps -a --format '{{.Names}}' | sort | xargs)" = "later monitor old"
			test "$(podman volume ls -q | sort | xargs)" = "kept later recorded unused wanted"
			test "$(podman images -nf dangling=false --format '{{.Repository}}' | sort | xargs)" = "localhost/app localhost/base localhost/kept localhost/later"
			test "$(podman inspect -f '{{.ID}}' app:1)" = "$(podman inspect -f '{{.ID}}' later:1)"
			test "$(podman pod ps -q)$(podman secret ls --format '{{.Name}}')" = theirs`)
		next := begin(j.Machine, "two")
		next.do(`job run --rm -v kept:/k base:1 touch /k/file; test -e "$(podman volume inspect kept -f '{{.Mountpoint}}')/file"`)
		next.end()
	})
}

func TestTwoJobsMoveOneTag(t *testing.T) {
	withPodman(t, func(j *job) {
		before := j.inventory()
		j.end()
		for i, order := range [][2]int{{0, 1}, {1, 0}} {
			jobs := []*job{begin(j.Machine, fmt.Sprint("first", i)), begin(j.Machine, fmt.Sprint("second", i))}
			for _, each := range jobs {
				each.do("job create --name " + each.ID + " base:1 true; job commit -q " + each.ID + " app:1; job commit -q " + each.ID + " new:1")
			}
			jobs[1].refused("job inspect --type container "+jobs[0].ID, "is not this job's")
			jobs[order[0]].end()
			jobs[order[1]].end()
			j.same(before)
		}
	})
}

// The notes are as a kill -9 leaves them between the daemon's act and its reply.
func TestCloseAfterACrashInMidCall(t *testing.T) {
	withPodman(t, func(j *job) {
		before := j.inventory()
		p := j.open(j.T.Context())
		err := p.daemon.greet(j.T.Context())
		if err != nil {
			j.T.Fatal(err)
		}
		_, err = p.track("app:1")
		if err != nil {
			j.T.Fatal(err)
		}
		j.Sh("podman run -d --name mine --restart always --label " + ownerLabel + "=one -v /anonymous base:1 tail -f /dev/null; podman commit -q old app:1")
		j.end()
		j.same(before)
	})
}

func TestStreamsPassAsTheyWouldDirectly(t *testing.T) {
	withPodman(t, func(j *job) {
		j.do(`test "$(echo in | job run -i --rm base:1 sh -c 'cat; echo after' | xargs)" = "in after"
			job run -d --name service base:1 tail -f /dev/null
			test "$(head -c 3000000 /dev/zero | job exec -i service wc -c)" = 3000000
			job exec service sh -c 'exit 7' || test $? = 7`)
		// A client that asks for no upgrade gets its stream under status 200.
		id := strings.TrimSpace(j.do(`api POST /containers/service/exec '{"Cmd": ["cat"], "AttachStdin": true, "AttachStdout": true}' | cut -d'"' -f4`))
		conn, err := net.Dial("unix", j.socket())
		if err != nil {
			j.T.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprintf(conn, "POST /exec/%s/start HTTP/1.1\r\nHost: d\r\nContent-Length: 2\r\n\r\n{}", id)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // conn is
		if err != nil {
			j.T.Fatal(err)
		}
		fmt.Fprint(conn, "echoed")
		_ = conn.(*net.UnixConn).CloseWrite() // or the read below never ends
		if output, err := io.ReadAll(reply.Body); err != nil || !strings.HasSuffix(string(output), "echoed") {
			j.T.Errorf("read %q: %v", output, err)
		}
		events := j.do(`podman start old; podman wait old; job events --stream=false --since 1h --format '{{.Name}}'`, "service")
		if strings.Contains(events, "monitor") || strings.Count(events, "old") > 1 {
			j.T.Errorf("events:\n%s", events)
		}
		j.end()
	})
}

// These are the calls of GitHub's runner for a container job with a service.
func TestAContainerJobWithAService(t *testing.T) {
	withPodman(t, func(j *job) {
		before := j.inventory()
		j.do(`job version; test -z "$(job ps --all --quiet --no-trunc --filter label=runner)"; job network prune --force --filter label=runner
			job network create --label runner github_network
			service=$(job create --name service --label runner --health-cmd true --health-interval disable base:1 tail -f /dev/null); job start $service
			main=$(job create --label runner --workdir /__w -v /workspace:/__w -v /var/run/podman/podman.sock:/var/run/docker.sock --entrypoint tail base:1 -f /dev/null)
			job start $main; job ps --all --filter id=$main --filter status=running --no-trunc --format '{{.ID}}' | grep $main
			job port $service; job healthcheck run $service; job inspect --format '{{range .Config.Env}}{{println .}}{{end}}' $main
			job exec -i $main sh -c 'echo built >out'; job logs $service
			job rm --force -t 0 $main $service; job network rm github_network`)
		if built, err := os.ReadFile("/view/workspace/out"); string(built) != "built\n" {
			j.T.Errorf("read %q: %v", built, err)
		}
		j.same(before)
		j.end()
	})
}
