package all

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/rules"
)

// docker stands in for the parts of Docker that Podman lacks. It follows moby's
// routers and BuildKit's control.proto, and fails the test on any other change.
type docker struct {
	*testing.T
	server   *http.Server
	upgraded chan net.Conn

	sync.Mutex
	builder        string // Docker 20.10 names none
	api            string
	direct         bool // it speaks gRPC on its socket
	noUpgrade      bool // it has no /grpc
	cache, history []string
	answers        map[string]string // by the end of a path
}

func withDocker(t *testing.T, body func(rig, *docker)) {
	t.Helper()
	inBox(t, boxtest.Needs{}, func(r rig) {
		listener, err := net.Listen("unix", "/var/tmp/docker.sock")
		if err != nil {
			t.Fatal(err)
		}
		d := &docker{T: t, api: "1.41", upgraded: make(chan net.Conn), answers: map[string]string{"/volumes": "{}", "/info": "{}"}}
		d.server = &http.Server{Handler: d, Protocols: &http.Protocols{}}
		d.server.Protocols.SetHTTP1(true)
		d.server.Protocols.SetUnencryptedHTTP2(true)
		grpc := &http.Server{Handler: http.HandlerFunc(d.control), Protocols: &http.Protocols{}}
		grpc.Protocols.SetUnencryptedHTTP2(true)
		go func() { _ = d.server.Serve(listener) }()
		go func() { _ = grpc.Serve(upgrades{listener, d.upgraded}) }()
		r.set(setting{Policy: rules.Policy{Containers: rules.Containers{Socket: "/var/tmp/docker.sock"}}})
		body(r, d)
	})
}

// upgrades accepts the connections that have changed to HTTP/2.
type upgrades struct {
	net.Listener
	conns chan net.Conn
}

func (u upgrades) Accept() (net.Conn, error) { return <-u.conns, nil }

func (d *docker) with(change func()) {
	d.Lock()
	defer d.Unlock()
	change()
}

func (d *docker) holds(cache, history string) {
	d.Helper()
	d.Lock()
	defer d.Unlock()
	if strings.Join(d.cache, " ") != cache || strings.Join(d.history, " ") != history {
		d.Fatalf("cache %q, history %q", d.cache, d.history)
	}
}

func (d *docker) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	direct := false
	d.with(func() { direct = d.direct })
	if direct && request.ProtoMajor == 2 {
		d.control(w, request)
		return
	}
	d.Lock()
	defer d.Unlock()
	w.Header().Set("Api-Version", d.api)
	w.Header().Set("Builder-Version", d.builder)
	w.Header().Set("Content-Type", "application/json")
	switch name := path.Base(request.URL.Path); {
	case name == "grpc" && d.noUpgrade, request.ProtoMajor == 2:
		http.NotFound(w, request)
	case name == "grpc" && request.Header.Get("Upgrade") == "h2c":
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
		d.upgraded <- conn
	case name == "prune":
		d.cache = slices.DeleteFunc(d.cache, func(id string) bool { return strings.Contains(request.FormValue("filters"), `"`+id+`"`) })
		fmt.Fprint(w, "{}")
	case request.Method != http.MethodGet && request.Method != http.MethodHead:
		d.Errorf("%s %s", request.Method, request.URL)
	case name == "df":
		var records []string
		for _, id := range d.cache {
			records = append(records, fmt.Sprintf(`{"ID": %q, "Description": "hunter2"}`, id))
		}
		fmt.Fprintf(w, `{"BuildCache": [%s]}`, strings.Join(records, ","))
	default:
		answer := "[]"
		for end, text := range d.answers {
			if strings.HasSuffix(request.URL.Path, end) {
				answer = text
			}
		}
		fmt.Fprint(w, answer)
	}
}

func (d *docker) control(w http.ResponseWriter, request *http.Request) {
	d.Lock()
	defer d.Unlock()
	frame := func(message string) string {
		return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
	}
	field := func(key byte, text string) string { return string([]byte{key, byte(len(text))}) + text }
	body, _ := io.ReadAll(request.Body)
	deleted := slices.IndexFunc(d.history, func(ref string) bool { return string(body) == frame(field(0x0a, ref)+"\x18\x01") })
	w.Header().Set("Content-Type", "application/grpc")
	switch method := strings.TrimPrefix(request.URL.Path, "/moby.buildkit.v1.Control/"); {
	case d.builder == "":
		w.Header().Set("Grpc-Status", "12")
		return
	case method == "ListenBuildHistory" && string(body) == frame("\x18\x01"):
		for _, ref := range d.history {
			fmt.Fprint(w, frame("\x08\x01"+field(0x12, field(0x0a, ref)+field(0x12, "hunter2"))))
		}
	case method == "UpdateBuildHistory" && deleted >= 0:
		d.history = slices.Delete(d.history, deleted, deleted+1)
		fmt.Fprint(w, frame(""))
	default:
		d.Errorf("%s %q", method, body)
	}
	_ = http.NewResponseController(w).Flush()
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

func TestBuildsGoAndScrubsOwnContainerStays(t *testing.T) {
	withDocker(t, func(r rig, d *docker) {
		d.with(func() { d.builder, d.cache, d.history = "2", []string{"old"}, []string{"first"} })
		r.record()
		host, _ := os.Hostname()
		d.with(func() {
			d.cache, d.history = []string{"new", "old"}, []string{"first", "second"}
			d.answers["/containers/json"] = fmt.Sprintf(`[{"Id": %q, "Names": ["/sandbox"]}]`, host)
		})
		r.lacks(r.Exit(0, "DOCKER_HOST=unix:///nowhere surfaces undo",
			"container build-cache new", "container build-history second", "container sandbox: scrub runs in it"), "hunter")
		r.clean()
		d.holds("old", "first")
		if err := d.server.Close(); err != nil {
			t.Fatal(err)
		}
		r.Exit(2, "surfaces audit", "no container daemon answers at /var/tmp/docker.sock")
	})
}

func TestTheHistoryOfADockerWithoutTheUpgradeToGRPC(t *testing.T) {
	withDocker(t, func(r rig, d *docker) {
		d.with(func() { d.noUpgrade = true }) // it is too old to keep any
		r.record()
		r.clean()

		d.with(func() { d.api, d.builder, d.direct, d.history = "1.53", "2", true, []string{"new"} })
		r.undo("container build-history new")
		d.holds("", "")

		d.with(func() { d.direct = false })
		r.Exit(1, "surfaces audit", "gap container history")
	})
}

func TestTheCacheOfADockerThatNamesNoBuilder(t *testing.T) {
	withDocker(t, func(r rig, d *docker) {
		r.record()
		d.with(func() { d.cache = []string{"new"} })
		r.undo("container build-cache new")
		d.holds("", "")

		r.forget(aspect.Containers("cache"), aspect.Containers("plugin"))
		d.with(func() { d.cache, d.answers["/plugins"] = []string{"unknown"}, `[{"Name": "volumes:1"}]` })
		r.Exit(1, "surfaces undo", "survivor build-cache unknown: the baseline did not look", "survivor plugin volumes:1: the baseline did not look",
			"gap container cache", "gap container plugin")
		d.holds("unknown", "")
	})
}

func TestASwarmOfSeveralMachinesIsAGap(t *testing.T) {
	withDocker(t, func(r rig, d *docker) {
		d.with(func() {
			d.answers["/info"] = `{"Swarm": {"NodeID": "n", "LocalNodeState": "active", "ControlAvailable": true, "Nodes": 3}}`
		})
		r.Exit(0, "surfaces record", "gap swarm")
		d.with(func() {
			d.answers["/services"], d.answers["/secrets"] = `[{"ID": "web"}]`, `[{"ID": "key"}]`
			d.answers["/networks"] = `[{"Name": "overlay", "Scope": "swarm"}]`
			d.answers["/containers/json"] = `[{"Id": "c0ffee", "Names": ["/web.1"], "Labels": {"com.docker.swarm.service.id": "web"}}]`
		})
		r.Exit(1, "surfaces undo", "gap swarm", "survivor container web.1: it is the swarm's", "survivor network overlay: it is the swarm's")
	})
}
