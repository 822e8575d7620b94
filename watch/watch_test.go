package watch_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/watch"
)

const root = "/dev/shm/w"

func underEither(t *testing.T, body func(m *boxtest.Machine, o watch.Options)) {
	boxtest.Parallel(t)
	for _, backend := range []string{watch.Fsnotify, watch.Fanotify} {
		t.Run(backend, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{RealRoot: backend == watch.Fanotify, Tools: []string{"tar"}}, func(m *boxtest.Machine) {
				m.Sh("mkdir " + root)
				body(m, watch.Options{Roots: []string{root}, Backend: backend})
			})
		})
	}
}

// record returns the journal of a script that runs in root.
func record(m *boxtest.Machine, o watch.Options, script string) []byte {
	return during(m, o, func() { m.Sh("cd " + root + "\n" + script) })
}

func during(m *boxtest.Machine, o watch.Options, work func()) []byte {
	m.T.Helper()
	var journal bytes.Buffer
	o.Journal = &journal
	w, err := watch.Start(m.T.Context(), o)
	if err != nil {
		m.T.Fatal(err)
	}
	work()
	if err := w.Stop(); err != nil {
		m.T.Fatal(err)
	}
	return journal.Bytes()
}

// actions describes each event as "op path", with root left out.
func actions(m *boxtest.Machine, journal []byte) (all []string) {
	m.T.Helper()
	err := watch.Read(bytes.NewReader(journal), func(e watch.Event) {
		all = append(all, strings.ReplaceAll(strings.Join(strings.Fields(fmt.Sprint(e.Op, " ", e.From, " ", e.Path, " ", e.Why)), " "), root+"/", ""))
	})
	if err != nil {
		m.T.Fatal(err)
	}
	return all
}

func requireActions(m *boxtest.Machine, journal []byte, wanted ...string) {
	m.T.Helper()
	all := actions(m, journal)
	for _, action := range wanted {
		absent, unwanted := strings.CutPrefix(action, "no ")
		if unwanted && strings.Contains(strings.Join(all, "\n"), absent) || !unwanted && !slices.Contains(all, action) {
			m.T.Errorf("want %q in %.3000s", action, fmt.Sprintf("%q", all))
		}
	}
}

// held makes the watcher fall behind: it stalls at its first event until work is done.
func held(m *boxtest.Machine, o watch.Options, script string) []byte {
	stalled, resume := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() { close(stalled); <-resume })
	o.Live = func(watch.Event) { stall() }
	return during(m, o, func() {
		defer close(resume)
		m.Sh(": > " + root + "/first")
		<-stalled
		m.Sh("cd " + root + "\n" + script)
	})
}

func TestEveryKindOfActionIsRecorded(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		m.Sh("cd " + root + "; mkdir -p d/e skipped/deep ../outside; touch edited mode d/e/doomed leaves ../arrives; ln -s ../outside link")
		o.Skip = func(path string) bool { return path == root+"/skipped" }
		journal := record(m, o, `echo x > new; for i in 1 2 3; do echo x >> edited; done; chmod 600 mode; mv new d/renamed; rm d/e/doomed
			mv leaves ..; mv ../arrives .; touch $'\377' link/beyond skipped/deep/quiet ../wider`)
		requireActions(m, journal, "create new", "write new", "write edited", "chmod mode", "rename new d/renamed", "delete d/e/doomed",
			"delete leaves", "create arrives", "create \xff", "no beyond", "no quiet", "no wider", "no gap")
	})
}

func TestUnpackingTwentyThousandFilesRecordsEveryOne(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		var archive bytes.Buffer
		packer, missing := tar.NewWriter(&archive), map[string]bool{}
		for i := range 20_000 {
			name := fmt.Sprintf("d%d/e%d/f%d", i/1000, i/20, i)
			missing["create "+name] = true
			if err := packer.WriteHeader(&tar.Header{Name: name, Mode: 0o644}); err != nil {
				m.T.Fatal(err)
			}
		}
		if packer.Close() != nil || os.WriteFile("/tmp/files.tar", archive.Bytes(), 0o644) != nil {
			m.T.Fatal("cannot write the archive")
		}
		// On a busy machine tar outruns the watch, and what overflows fanotify's queue cannot be listed.
		folders := 20
		if testing.Short() && o.Backend == watch.Fanotify {
			folders = 5
		}
		var created atomic.Int64
		o.Live = func(e watch.Event) {
			if e.Op == watch.Create && strings.HasPrefix(filepath.Base(e.Path), "f") {
				created.Add(1)
			}
		}
		journal := during(m, o, func() {
			deadline := time.Now().Add(2 * time.Minute)
			for end := folders; end <= 20; end += folders {
				m.Sh(fmt.Sprintf("tar xf /tmp/files.tar -C %s d{%d..%d}", root, end-folders, end-1))
				// It also has only seconds to catch up once it is stopped.
				for created.Load() < int64(end*1000) && time.Now().Before(deadline) {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
		for _, action := range actions(m, journal) {
			delete(missing, action)
		}
		if len(missing) > 0 {
			m.T.Errorf("%d files are not in the journal", len(missing))
		}
	})
}

func TestFoldersAreFollowedThroughRenamesAndDeletion(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		m.Sh("cd " + root + "; mkdir -p a/b old/deep; touch old/deep/f")
		journal := held(m, o, "touch a/b/early; mv a z; touch z/b/late; mkdir a; touch a/second; rm -r old; mkdir p; touch p/f; mv p q")
		requireActions(m, journal, "create a/b/early", "rename a z", "create z/b/late", "create a/second", "delete old/deep/f", "rename p q", "no gap", "no delete a")
	})
}

func TestARootMayComeLateOrComeAgain(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		o.Roots = []string{root + "/late", root + "/again"}
		m.Sh("mkdir " + root + "/again")
		requireActions(m, record(m, o, "rmdir again; mkdir late again; touch late/f again/f"), "delete again", "create late/f", "create again/f")
	})
}

func TestFindingsAndPassingFilesAreExplained(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		findings := []audit.Finding{{Surface: audit.File, Name: root + "/left", Change: audit.Added}}
		journal := held(m, o, "touch left token; rm token; sleep 0 --password=hunter2 2>/dev/null || true")
		went, gaps, err := watch.Explain(bytes.NewReader(journal), findings)
		onlyTokenWent := len(went) == 1 && went[0].Path == root+"/token"
		if err != nil || len(gaps) > 0 || !onlyTokenWent || findings[0].At.IsZero() {
			m.T.Fatalf("%v %v %v %+v", went, gaps, err, findings)
		}
		if o.Backend == watch.Fanotify {
			requireActions(m, journal, "exec /usr/bin/sleep", "no ld-", "no hunter2")
			if !strings.HasPrefix(findings[0].By, "/usr/bin/touch (pid ") {
				m.T.Errorf("made by %q", findings[0].By)
			}
		}
	})
}

func TestAFullJournalSaysSo(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		var last watch.Event
		o.MaxBytes, o.Live = 5000, func(e watch.Event) { last = e }
		journal := record(m, o, "touch f{1..200}")
		requireActions(m, journal, "create f1", "gap the journal reached its cap of 5000 bytes, and later actions are not in it")
		if len(journal) > 5000 || last.Path != root+"/f200" {
			m.T.Errorf("%d bytes, and the last live event was %v", len(journal), last)
		}
	})
}

func TestAVeryDeepTreeIsAGap(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		journal := held(m, o, `n=$(printf 'd%.0s' {1..200}); for i in {1..25}; do mkdir $n; cd $n; done; : > leaf`)
		requireActions(m, journal, "gap paths of more than 4096 bytes are not watched")
	})
}

func TestAnOverflowIsAGapAndTheFilesAreListed(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		var queue int
		if _, err := fmt.Sscan(m.Sh("mkdir "+root+"; cat /proc/sys/fs/inotify/max_queued_events"), &queue); err != nil {
			t.Fatal(err)
		}
		flood := fmt.Sprintf("for ((i = 0; i < %d; i++)); do echo; echo >&3; done > a 3> b; mkdir d; : > d/last", queue)
		all := actions(m, held(m, watch.Options{Roots: []string{root}, Backend: watch.Fsnotify}, flood))
		if !slices.Contains(all, "create d/last") || !strings.Contains(strings.Join(all, "\n"), "gap the kernel's queue overflowed") {
			t.Errorf("got %q", all)
		}
	})
}

func TestAnOverflowOfFanotifysQueueIsAGap(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{RealRoot: true}, func(m *boxtest.Machine) {
		var queue int
		if _, err := fmt.Sscan(m.Sh("mkdir "+root+"; cat /proc/sys/fs/fanotify/max_queued_events"), &queue); err != nil {
			t.Fatal(err)
		}
		if queue > 200_000 {
			t.Skip("this machine's queue holds more events than the box has inodes")
		}
		flood := fmt.Sprintf("for ((i = 0; i <= %d; i++)); do : > f$i; done", queue)
		journal := held(m, watch.Options{Roots: []string{root}, Backend: watch.Fanotify}, flood)
		requireActions(m, journal, "create f0", "gap the kernel's queue overflowed, and actions are missing", fmt.Sprint("no create f", queue))
	})
}

func TestRunningOutOfWatchesIsAGap(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		// The limit belongs to a user namespace. It must be the box's own.
		if strings.Contains(m.Sh("cat /proc/self/uid_map"), "4294967295") {
			t.Fatal("the box has no user namespace")
		}
		m.Sh("mkdir -p /opt/proc " + root + "; mount -t proc proc /opt/proc; echo 3 > /opt/proc/sys/user/max_inotify_watches")
		requireActions(m, held(m, watch.Options{Roots: []string{root}}, "mkdir -p a/b/c/d; : > a/b/c/d/f"), "create a/b/c/d/f",
			"gap the watches ran out, so some folders are not watched; raise fs.inotify.max_user_watches")
	})
}

func TestAMountedFileIsAGap(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir " + root + "; cd " + root + "; touch file /opt/other; mount --bind /opt/other file")
		journal := record(m, watch.Options{Roots: []string{root}, Backend: watch.Fsnotify}, "touch f")
		requireActions(m, journal, "create f", "gap file another filesystem is mounted here, and is not watched")
	})
}

func TestEachRootGetsTheBestBackendThatItAllows(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{RealRoot: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir " + root + "; cd " + root + "; mkdir ram share; mount -t ramfs none ram; mount -t tmpfs none share")
		o := watch.Options{Roots: []string{root, root + "/ram"}}
		journal := record(m, o, "touch f ram/f")
		requireActions(m, journal, "create f", "create ram/f", "gap share another filesystem is mounted here, and is not watched", "no gap ram")
		if !bytes.Contains(journal, []byte(`"backend":"fanotify+fsnotify"`)) {
			t.Errorf("%s", journal)
		}
		o.Backend = watch.Fanotify
		if _, err := watch.Start(t.Context(), o); err == nil || !strings.Contains(err.Error(), root+"/ram") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAJournalInARootDoesNotFeedItselfAndAFailedWriteIsReported(t *testing.T) {
	underEither(t, func(m *boxtest.Machine, o watch.Options) {
		for path, fails := range map[string]bool{root + "/journal": false, "/dev/full": true} {
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
			if err != nil {
				m.T.Fatal(err)
			}
			ctx, cancel := context.WithCancel(m.T.Context())
			o.Journal = file
			w, err := watch.Start(ctx, o)
			if err != nil {
				m.T.Fatal(err)
			}
			m.Sh("echo x >> " + root + "/f")
			cancel()
			if err := w.Stop(); (err != nil) != fails {
				m.T.Errorf("%s: %v", path, err)
			}
		}
		requireActions(m, []byte(m.Sh("cat "+root+"/journal")), "write f", "no journal")
	})
}
