//go:build extra

package e2e_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/sh"
)

const (
	inPlace   = enrolRunner + " --in-place"
	appImage  = "127.0.0.1:5000/app:1"
	pullApp   = "podman pull -q " + appImage
	saving    = "--repository acme/app --save-warm"
	reading   = "--repository acme/app"
	allImages = "podman images -a --no-trunc --format '{{.ID}} {{.Repository}}:{{.Tag}}' | sort"
	savedNow  = "cat /var/lib/scrub/runner/saved/versions/images-* 2>/dev/null || true"
	archives  = "find /var/lib/scrub/runner/saved/parts -type f -size +8k"
)

// puller is a runner with Podman, a warm folder, and a registry whose appImage has two layers.
type puller struct {
	*boxtest.Machine
	wrap   func(flags, script string) string
	id     string // of appImage
	before string // the daemon's images
}

var waysToRunAJob = map[string]func(flags, script string) string{
	"in a view": freshly,
	"in place": func(flags, script string) string {
		return "scrub run --dir /workspace " + flags + " -- bash -ec " + sh.Quote(script)
	},
	"as under hooks": func(flags, script string) string {
		return "scrub begin " + flags + "; code=0; (cd /workspace; setpriv --reuid runner --regid runner --init-groups --reset-env bash -ec " +
			sh.Quote(script) + ") || code=$?; scrub end --exit $code; exit $code"
	},
}

func withRegistry(t *testing.T, body func(*puller), ways ...string) {
	t.Parallel()
	for _, way := range ways {
		t.Run(way, func(t *testing.T) {
			withPodman(t, func(m *boxtest.Machine) {
				body(newPuller(m, way, inPlace))
			})
		})
	}
}

func newPuller(m *boxtest.Machine, way, enrol string) *puller {
	serveRegistry(m)
	m.Sh(`mkdir -p /srv/registry /etc/scrub/runner.d
		printf '%s\n' '[[warm]]' 'path = "~/.cache/images"' '[[keep]]' 'path = "/srv/registry/log"' 'why = "it logs"' >/etc/scrub/runner.d/warm.toml
		` + enrol)
	p := &puller{Machine: m, wrap: waysToRunAJob[way], before: m.Sh(allImages)}
	p.id = p.push("app:1", "first")
	return p
}

func serveRegistry(m *boxtest.Machine) {
	l, err := net.Listen("tcp", "127.0.0.1:5000")
	if err != nil {
		m.T.Fatal(err)
	}
	go func() { // it ends with the box
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go answerAsRegistry(conn.(*net.TCPConn))
		}
	}()
}

func answerAsRegistry(conn *net.TCPConn) {
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return
	}
	defer file.Close()
	cmd := exec.Command("/testdata/registry", "answer")
	cmd.Stdin, cmd.Stdout = file, file
	_ = cmd.Run() // its client says what is wrong
}

// push gives the registry an image that shares its lower layer with the others, and has a text in /version.
func (p *puller) push(name, version string) (id string) {
	return strings.TrimSpace(p.Sh("mkdir -p /opt/top; echo " + version + " >/opt/top/version; /testdata/registry push " + name + " /opt/image /opt/top"))
}

// job runs a script that must end with a code, and must leave the daemon's images as they were.
func (p *puller) job(code int, flags, script string, wanted ...string) string {
	p.T.Helper()
	out := p.Exit(code, p.wrap(flags, "export CONTAINER_HOST=unix:///run/podman/podman.sock; "+script), wanted...)
	if now := p.Sh(allImages); now != p.before {
		p.T.Fatalf("after %s the daemon has\n%s", script, now)
	}
	return out
}

// downloads runs a job that must ask the registry for a manifest, and for so many layers.
func (p *puller) downloads(layers int, flags, script string, wanted ...string) {
	p.T.Helper()
	p.Sh("/testdata/registry asked")
	out := p.job(0, flags, script, wanted...)
	asked := p.Sh("/testdata/registry asked")
	if strings.Contains(asked, "manifests 0") || !strings.Contains(asked, fmt.Sprintf("layers %d\n", layers)) {
		p.T.Fatalf("%s asked for %swhere %d layers were due:\n%s", script, asked, layers, out)
	}
}

func (p *puller) nothingIsSaved() {
	p.T.Helper()
	if notes := p.Sh(savedNow); notes != "" {
		p.T.Fatalf("the store has %s", notes)
	}
}

func TestAPulledImageStaysWarmForItsRepositoryAlone(t *testing.T) {
	withRegistry(t, func(p *puller) {
		const show = "podman run --rm " + appImage + " cat /version"
		p.downloads(2, saving, show, "first")
		note, archive := p.Exit(0, savedNow, `"holds":["`+appImage+`"]`), p.Sh(archives)
		p.downloads(0, saving, show, "first")
		p.Exit(0, savedNow, `"revision":1`, note[strings.Index(note, `"parts"`):strings.Index(note, `"holds"`)])
		p.downloads(0, reading, pullApp)
		p.job(0, reading, "if podman run --pull=never "+appImage+" true; then exit 1; fi")

		blind := `test "$(podman images -aq | wc -l)" = 1; for name in ` + appImage + " " + p.id + `; do if podman run --pull=never $name true; then exit 1; fi; done; `
		for _, other := range []string{"--repository acme/other", reading + " --trust fork", reading + " --team red"} {
			p.downloads(2, other, blind+pullApp)
		}

		p.push("app:1", "second")
		p.downloads(1, reading, show, "second")
		p.downloads(1, saving, show, "second")
		p.downloads(0, reading, show, "second")
		p.Sh("until test \"$(" + archives + " | wc -l)\" = 1; do sleep .05; done; test ! -e " + archive)
	}, "in a view", "in place", "as under hooks")
}

func TestOnlyWhatATrustedJobHasPulledIsSaved(t *testing.T) {
	withRegistry(t, func(p *puller) {
		p.job(0, reading, pullApp)
		p.job(1, saving, pullApp+"; exit 1")
		p.nothingIsSaved()
		// Podman logs a pull for each of these runs, and each image has a digest.
		p.job(0, saving, `r=127.0.0.1:5000; mkdir c; echo mine >c/f; printf 'FROM base:1\nCOPY f /\n' >c/Dockerfile
			podman build -q --timestamp 0 -t $r/built:1 c; podman run --name job $r/built:1 touch /new
			podman commit -q job $r/committed:1; tar -C c -c . | podman import -q - $r/imported:1
			for name in committed imported; do podman create $r/$name:1 true; done`)
		p.nothingIsSaved()
		p.Sh("tar -C /opt/top -c . | podman import -q - 127.0.0.1:5000/loaded:1; podman save -q -o /opt/a 127.0.0.1:5000/loaded:1; podman rmi 127.0.0.1:5000/loaded:1")
		p.job(0, saving, "podman load -q -i /opt/a; podman create 127.0.0.1:5000/loaded:1 true")
		p.nothingIsSaved()

		for _, over := range []string{"podman build -q -t " + appImage + " .", "podman tag $(podman build -q .) " + appImage} {
			p.job(0, saving, pullApp+`; echo planted >version; printf 'FROM base:1\nCOPY version /\n' >Dockerfile; `+over+"; podman run --rm "+appImage+" grep planted /version")
			p.Sh("not grep -r planted /var/lib/scrub/runner/saved")
		}
		p.job(0, reading, "podman run --rm "+appImage+" grep first /version")
	}, "in a view", "in place")
}

func TestABuildsBaseAndAnImagePulledByDigestStayWarm(t *testing.T) {
	withRegistry(t, func(p *puller) {
		const build = `echo mine >f; printf 'FROM ` + appImage + `\nCOPY f /\n' >Dockerfile; podman build -q -t 127.0.0.1:5000/mine:1 .`
		p.downloads(2, saving, build)
		p.Exit(0, savedNow, `"holds":["`+appImage+`"]`)
		p.downloads(0, saving, build)

		digest := strings.TrimSpace(p.Sh("sha256sum </srv/registry/manifest/app/1 | cut -c-64"))
		for _, layers := range []int{2, 0} {
			p.downloads(layers, "--repository acme/pinned --save-warm", "podman pull -q 127.0.0.1:5000/app@sha256:"+digest)
		}
	}, "in a view", "in place")
}

func TestAJobThatPullsNothingLoadsNothing(t *testing.T) {
	withRegistry(t, func(p *puller) {
		const loads = "podman events --stream=false --format '{{.Status}}' | grep -c -e load -e save"
		p.job(0, saving, pullApp)
		p.job(0, saving, "podman ps") // in place, this shows that it needs none
		before := p.Sh(loads)
		p.job(0, saving, "podman ps")
		p.job(0, reading, "podman ps")
		if after := p.Sh(loads); after != before {
			p.T.Errorf("the count of loads and saves went from %s to %s", before, after)
		}
		p.downloads(0, saving, pullApp)
	}, "in a view", "in place")
}

func TestAWarmImageStillNeedsItsLoginWhichIsNotSaved(t *testing.T) {
	withRegistry(t, func(p *puller) {
		password := rand.Text()
		p.Sh("echo ci:" + password + " | tee /srv/registry/login >/opt/login")
		const pull = `podman pull -q --creds "$(cat /opt/login)" ` + appImage
		p.downloads(2, saving, pull)
		p.Sh("not grep -r -e " + password + " -e $(printf ci:" + password + " | base64) /var/lib/scrub")
		p.job(125, reading, "podman run --rm "+appImage+" true")
		p.downloads(0, reading, pull)
	}, "in a view", "in place")
}

func TestTroubleWithSavedImagesIsOnlyAWarning(t *testing.T) {
	withRegistry(t, func(p *puller) {
		p.job(0, saving, pullApp)
		p.Sh("truncate -s 9000 $(" + archives + ")")
		p.downloads(2, saving, pullApp, "the saved image "+appImage+" could not be loaded")
		p.downloads(0, saving, pullApp)

		p.Sh(`printf '[saved]\nsize = "2MiB"\n' >>/etc/scrub/runner.toml; scrub baseline update --yes; head -c 3M /dev/zero >/opt/top/large`)
		p.push("large:1", "first")
		p.job(0, saving, "podman pull -q 127.0.0.1:5000/large:1", "will not stay warm", "does not fit")
		p.downloads(0, saving, pullApp)
	}, "in a view", "in place")
}

func TestInPlaceNoImageIsSavedFromADaemonThatOthersUse(t *testing.T) {
	withRegistry(t, func(p *puller) {
		p.job(0, saving, pullApp)
		p.Sh("install -d -o other /srv/other; scrub init --user other --workspace /srv/other --yes")
		p.downloads(2, "--user runner "+saving, pullApp)
		p.job(0, "--user runner --repository acme/other --save-warm", pullApp, "other users share the daemon")
		if notes := p.Sh(savedNow); strings.Contains(notes, "acme/other") {
			p.T.Errorf("the store has %s", notes)
		}
	}, "in place")
}

func TestImagesStayWarmUnderGitHubsRunner(t *testing.T) {
	const (
		pull  = remotePodman + "pull -q " + appImage
		count = "echo sees $(" + remotePodman + "images -aq | wc -l) as "
	)
	t.Parallel()
	for name, serveFlags := range map[string][]string{"hooks": nil, "serve in place": {""}, "serve in a view": {"--fresh"}} {
		t.Run(name, func(t *testing.T) {
			withPodman(t, func(m *boxtest.Machine) {
				jobs := func(lines ...string) string { return githubJobs(m, lines...) }
				if serveFlags == nil {
					m.Sh("/testdata/runners/sudo.sh")
					githubEnrol(m, "runner", githubDir)
					newPuller(m, "", "scrub baseline update --yes")
				} else {
					jobs = func(lines ...string) string { return serveJobs(m, serveFlags[0], lines) }
					m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir)
					newPuller(m, "", "scrub init --preset github-actions --serve --in-place --yes")
				}
				out := jobs(githubMain+pull, githubMain+pull, "acme/one,pull_request,refs/pull/2/merge "+pull,
					"acme/one,pull_request,refs/pull/1/merge,fork "+count+"fork", "acme/two,push,refs/heads/main "+count+"other")
				runnerSays(m, out, "sees 1 as fork", "sees 1 as other")
				m.Exit(0, "/testdata/registry asked", "manifests 3, layers 2")
			})
		})
	}
}

func TestAKilledJobSavesNoImageAndLeavesNoneOfThoseItWasGiven(t *testing.T) {
	withRegistry(t, func(p *puller) {
		p.job(0, saving, pullApp)
		p.push("app:1", "second")
		p.Sh(p.wrap(saving, remotePodman+"pull -q "+appImage+"; echo up; sleep 600") + ` >/tmp/said 2>&1 &
			until grep -qs ^up /tmp/said; do kill -0 $!; sleep .05; done; kill -9 $!; wait`)
		p.job(0, "--repository acme/other", `test "$(podman images -aq | wc -l)" = 1`)
		p.downloads(1, reading, pullApp)
	}, "in a view", "in place")
}

func TestTheRecipeForAWarmBuildWithPodman(t *testing.T) {
	docs, err := filepath.Abs("../docs")
	if err != nil {
		t.Fatal(err)
	}
	t.Parallel()
	needs := needsPodman
	needs.Lend = map[string]string{"/docs": docs}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		m.Sh(". /testdata/podman.sh")
		p := newPuller(m, "in a view", inPlace)
		build := `printf 'FROM ` + appImage + `\nRUN cat /proc/sys/kernel/random/uuid >/once\nCOPY source /\n' >Dockerfile
			` + m.Sh("/testdata/guide/recipe /docs/reference/docker.md Podman") + "echo built $(podman run --rm app cat /once /source)"
		once := regexp.MustCompile(`built \S+ `).FindString(p.job(0, saving, "echo one >source; "+build, " one\n"))
		p.downloads(0, saving, "echo two >source; "+build, once+"two")
		p.downloads(0, reading, "echo three >source; "+build, once+"three")
	})
}

// BenchmarkWarmImages times whole jobs that pull an image of Go's own files, or that pull nothing. It gives
// the CPU time of the whole box too, since the daemon does most of the work.
func BenchmarkWarmImages(b *testing.B) {
	needs := needsPodman
	needs.Lend = map[string]string{"/opt/go": cacheHost("go", "env", "GOROOT")}
	boxtest.Bench(b, needs, func(m *boxtest.Machine) {
		m.Sh(". <(sed s/vfs/overlay/ /testdata/podman.sh)")
		newPuller(m, "", inPlace)
		b.Log(m.Sh("/testdata/registry push app:1 /opt/image /opt/go; du -sm /opt/go /srv/registry/layer"))
		const pull = remotePodman + "pull -q " + appImage
		timed := func(name, script string) {
			const ticks = `cat /proc/[0-9]*/stat 2>/dev/null | sed 's/.*) //' | awk '{ n += $12 + $13 + $14 + $15 } END { print n }' || true`
			var before, after float64
			_, _ = fmt.Sscan(m.Sh(ticks), &before) // a failure shows as 0
			start := time.Now()
			m.Sh(script)
			took := time.Since(start)
			_, _ = fmt.Sscan(m.Sh(ticks), &after)
			name = strings.ReplaceAll(name, " ", "-")
			b.ReportMetric(took.Seconds(), name+"-s")
			b.ReportMetric((after-before)/100, name+"-cpu-s")
		}
		for _, way := range []string{"in a view", "in place"} {
			flags, job := "--save-warm --repository "+sh.Quote(way), waysToRunAJob[way]
			m.Sh(job("", "true"))
			timed(way+" empty", job(flags, "true"))
			timed(way+" cold", job("", pull))
			timed(way+" saving", job(flags, pull))
			timed(way+" warm", job(flags, pull))
			timed(way+" idle first", job(flags, "true"))
			timed(way+" idle again", job(flags, "true"))
		}
		m.Sh(pull)
		timed("dirty", pull)
	})
}
