package e2e_test

import (
	"archive/zip"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// cacheStory is one package manager's part in cacheTell. Scripts run in the workspace.
type cacheStory struct {
	kind, path, lockfile string
	online               string // makes a project that uses the package "good", its lockfile, and a build
	offline              string // builds and runs it, and prints "good"
	tamper, tampered     string // edits the cache; a test that fails once that is undone
	addEvil, evil        string // adds the package "evil" to the lockfile and the cache; a test that it is there
}

// cacheServe serves a folder on the box's loopback, until stop is called.
func cacheServe(dir string) (url string, stop func()) {
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	return server.URL, server.Close
}

// cacheTell builds with a registry, and then without one from the scrubbed cache.
func cacheTell(m *boxtest.Machine, s cacheStory, stopRegistry func()) {
	m.T.Helper()
	m.Sh(`mkdir -p /srv/trusted; scrub init --user runner --workspace /workspace --yes
		printf '[[cache]]\nkind = "` + s.kind + `"\npath = "` + s.path + `"\nlockfile = "/srv/trusted/` + s.lockfile + `"\n' >> /etc/scrub/runner.toml
		scrub baseline update --yes`)
	m.Task(s.online)
	m.Sh("cp -r /workspace/. /srv/trusted")
	m.Task(s.addEvil + "\n" + s.evil)
	stopRegistry()

	again := func() {
		m.T.Helper()
		m.Exit(0, "scrub audit")
		m.As("runner").Exit(0, "cd /workspace; cp -r /srv/trusted/. .\n"+s.offline, "result: good")
	}
	m.Task("echo note > " + s.path + "/smuggled")
	m.Exit(1, "scrub audit --all", "smuggled")
	m.Exit(0, "scrub --verify")
	m.Task("test ! -e " + s.path + "/smuggled; if " + s.evil + "; then exit 1; fi")
	m.Exit(0, "scrub survivors", "a verified "+s.kind+" cache")
	again()

	m.Exit(0, "scrub --verify")
	again()
	m.Task(s.tamper + "\n" + s.tampered)
	m.Exit(0, "scrub --verify --format json", "cache-tampered")
	m.Task("if " + s.tampered + "; then exit 1; fi")
	m.Exit(0, "scrub audit --full")
}

// cacheGoStory publishes two modules.
func cacheGoStory(m *boxtest.Machine) (s cacheStory, stop func()) {
	for _, name := range []string{"Good", "evil"} {
		folder := "/srv/registry/example.com/" + map[string]string{"Good": "!good", "evil": "evil"}[name] + "/@v"
		goMod := "module example.com/" + name + "\n"
		m.Sh("mkdir -p '" + folder + "'; cd '" + folder + "'; printf '" + goMod + `' > v1.0.0.mod; echo v1.0.0 > list; echo '{"Version":"v1.0.0"}' > v1.0.0.info`)
		f, err := os.Create(filepath.Join(folder, "v1.0.0.zip"))
		if err != nil {
			m.T.Fatal(err)
		}
		archive := zip.NewWriter(f)
		for file, text := range map[string]string{"go.mod": goMod, "p/p.go": "package p\nconst Name = \"good\"\n"} {
			w, _ := archive.Create("example.com/" + name + "@v1.0.0/" + file) // Close repeats any error
			_, _ = io.WriteString(w, text)
		}
		if err := archive.Close(); err != nil {
			m.T.Fatal(err)
		}
		f.Close()
	}
	url, stop := cacheServe("/srv/registry")
	// The project is a library, since linking a program would first compile Go's runtime.
	const env = "export PATH=/opt/go/bin:$PATH GONOSUMDB=example.com GOFLAGS=-buildvcs=false GOTOOLCHAIN=local CGO_ENABLED=0; "
	const source = "~/go/pkg/mod/example.com/*good@v1.0.0/p/p.go"
	return cacheStory{
		kind: "go", path: "~/go/pkg/mod", lockfile: "go.sum",
		online: env + "export GOPROXY=" + url + `; go mod init app; go get example.com/Good@v1.0.0
			printf 'package app\nimport "example.com/Good/p"\nconst Name = p.Name' > app.go; go build`,
		offline: env + "GOPROXY=off go build; echo result: good",
		tamper:  "chmod u+w " + source + "; echo // poison >> " + source + "; chmod u-w " + source, tampered: "grep -rq poison ~/go",
		addEvil: env + "GOPROXY=" + url + " go get example.com/evil@v1.0.0; grep -q evil go.sum", evil: "find ~/go | grep evil",
	}, stop
}

// cacheHost asks a program where it is installed. Inside the box, the answer is not needed.
func cacheHost(program string, args ...string) string {
	if box.Inside() {
		return ""
	}
	out, _ := exec.Command(program, args...).Output() // the callers check for none
	return strings.TrimSpace(string(out))
}

func cacheGoNeeds() boxtest.Needs {
	return boxtest.Needs{Scrub: true, Root: true, Lend: map[string]string{"/opt/go": cacheHost("go", "env", "GOROOT")}}
}

func TestGoCache(t *testing.T) {
	boxtest.Run(t, cacheGoNeeds(), func(m *boxtest.Machine) {
		s, stop := cacheGoStory(m)
		cacheTell(m, s, stop)
		// The tampered tree has gone, and go extracts it again from the zip.
		m.As("runner").Exit(0, "cd /workspace; cp -r /srv/trusted/. .\n"+s.offline, "result: good")
	})
}

func TestLockfileThatTheTaskCanWrite(t *testing.T) {
	boxtest.Run(t, cacheGoNeeds(), func(m *boxtest.Machine) {
		s, stop := cacheGoStory(m)
		defer stop()
		const good = "test -d ~/go/pkg/mod/example.com/*good@v1.0.0"
		m.Task(s.online)
		m.Sh(`scrub init --user runner --workspace /workspace --yes
			printf '[[cache]]\nkind = "go"\npath = "~/go/pkg/mod"\nlockfile = "/workspace/go.sum"\n' >> /etc/scrub/runner.toml
			scrub baseline update --yes; scrub --verify; scrub begin`)
		m.Task(s.addEvil)
		m.Sh("scrub --verify")
		m.Task(good + "; if " + s.evil + "; then exit 1; fi")
		m.Exit(0, "scrub survivors", "before the task began")

		m.Sh("echo 'trust_checkout = true' >> /etc/scrub/runner.toml")
		m.Task(s.addEvil)
		m.Sh("scrub --verify; scrub --verify")
		m.Task(good + "; " + s.evil + "; if grep -q evil go.sum; then exit 1; fi")
		m.Exit(0, "scrub survivors", "trust_checkout")

		// An administrator's mistake costs nothing that was cached.
		m.Sh("echo spoilt > /srv/go.sum; sed -i 's,/workspace/go.sum,/srv/go.sum,' /etc/scrub/runner.toml")
		m.Exit(2, "scrub --verify", "/srv/go.sum: line 1")
		m.Task(good)
	})
}
