package surface

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

// Podman has no BuildKit, so a stand-in plays Docker's part.
func TestBuildCacheGoesAndScrubsOwnContainerStays(t *testing.T) {
	inBox(t, boxtest.Needs{}, func(r rig) {
		var mu sync.Mutex
		cache, running := []string{"old"}, "[]"
		listener, err := net.Listen("unix", "/var/tmp/docker.sock")
		if err != nil {
			t.Fatal(err)
		}
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			w.Header().Set("Api-Version", "1.47")
			w.Header().Set("Builder-Version", "2")
			w.Header().Set("Content-Type", "application/json")
			switch name := path.Base(request.URL.Path); {
			case name == "prune":
				cache = slices.DeleteFunc(cache, func(id string) bool { return strings.Contains(request.FormValue("filters"), `"`+id+`"`) })
				fmt.Fprint(w, "{}")
			case request.Method != http.MethodGet && request.Method != http.MethodHead:
				t.Errorf("%s %s", request.Method, request.URL)
			case name == "df":
				fmt.Fprintf(w, `{"BuildCache": [{"Description": "hunter2", "ID": "%s"}]}`, strings.Join(cache, `"}, {"ID": "`))
			case name == "volumes":
				fmt.Fprint(w, "{}")
			case strings.HasSuffix(request.URL.Path, "containers/json"):
				fmt.Fprint(w, running)
			default:
				fmt.Fprint(w, "[]")
			}
		})}
		go func() { _ = server.Serve(listener) }()
		r.set(setting{Policy: rules.Policy{Containers: rules.Containers{Socket: "/var/tmp/docker.sock"}}})
		r.record()
		host, _ := os.Hostname()
		mu.Lock()
		cache, running = []string{"new", "old"}, fmt.Sprintf(`[{"Id": %q, "Names": ["/sandbox"]}]`, host)
		mu.Unlock()
		r.lacks(r.Exit(0, "DOCKER_HOST=unix:///nowhere surfaces undo", "container build-cache new", "container sandbox: scrub runs in it"), "hunter")
		r.clean()
		if err := server.Close(); err != nil || !slices.Equal(cache, []string{"old"}) {
			t.Errorf("cache %q, %v", cache, err)
		}
		r.Exit(2, "surfaces audit", "no container daemon answers at /var/tmp/docker.sock")
	})
}
