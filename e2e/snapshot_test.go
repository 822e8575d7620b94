package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	// describeExactly adds pipes and set-id bits to describeTree, and each file's other names if $links is set.
	describeExactly = describeTree + `; test -z "$links" || find . -type f -links +1 -printf '%i %n %p\n' | sort -k3 |
		awk '!($1 in first) { first[$1] = $3 } { print $3, $2, first[$1] }'`
	folderTimes = `find . -type d -printf '%p %T@\n' | sort`
	seedTree    = `umask 022; mkdir -p a/a a/b b/c c; for f in a a/a a/a/b a/b/c b/c b/c/a c/a; do echo $f > $f.f; touch -d @999 $f.f; done; ln -s a.f b.l`
	seedLinks   = "; ln a/a.f c/b.f; ln b/c/a.f b.f"
)

// rareChanges are those that only a snapshot keeps. A lesser view parts a saved file from its other names.
func rareChanges(r *rand.Rand, links bool) (script string) {
	name := func() string { return []string{"", "a/", "b/", "c/", "a/b/"}[r.IntN(5)] + string(rune('a'+r.IntN(3))) }
	script = fmt.Sprintf("chmod -R u+w $(find . -type d ! -perm -200) .none; mkfifo -m 6%d0 %s.p; chmod u+s %s.f; chmod +t %s\n", r.IntN(8), name(), name(), name())
	if links {
		script += fmt.Sprintf("ln -f %s.f %s.f; ln %s.f %s.f\n", name(), name(), name(), name())
	}
	return script
}

// snapshotsFollowPlainFolders has a chain of tasks make random changes in a recorded folder and in a
// temp folder. Each must begin with what plain folders have that had the same changes.
func snapshotsFollowPlainFolders(m, scrub *boxtest.Machine, enrol, recorded string, links bool) {
	rounds, r, seed, prelude := 60, rand.New(rand.NewPCG(m.Seed(), 0)), seedTree, "links=\n"
	if testing.Short() {
		rounds = 22 // enough for layers to be merged
	}
	if links {
		seed, prelude = seed+seedLinks, "links=1\n"
	}
	m.Task("mkdir " + recorded + "; cd " + recorded + "; " + seed)
	m.Sh("chmod 700 /root; mkdir -p /root/plain/{recorded,temp}; cd /root/plain/recorded; " + seed)
	scrub.Sh(enrol + "; scrub run --save chain -- mkdir -m 755 /tmp/d")
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			m.T.Fatal(err)
		}
	}
	write("/opt/describe", prelude+"for d; do cd $d; "+describeExactly+"; done\n")
	write("/opt/times", "for d; do cd $d; "+folderTimes+"; done\n")
	const plain = " /root/plain/recorded /root/plain/temp"
	inView, times := " "+recorded+" /tmp/d", ""
	for round := range rounds {
		// A write would clear set-id bits, except for root in the plain folders.
		write("/opt/changes", "for d; do cd $d; find . -perm -4000 -exec chmod u-s {} +\n"+randomChanges(r)+rareChanges(r, links)+"done; true\n")
		write("/opt/task", strings.ReplaceAll("bash /opt/describe DIRS; echo ==; bash /opt/times DIRS; echo ==; bash /opt/changes DIRS; bash /opt/times DIRS", "DIRS", inView))
		way := []string{
			"scrub run --from chain --save chain -- bash /opt/task",
			"scrub run --from chain --save chain --confine -- bash /opt/task",
			"scrub begin --from chain --holder 0 >&2 && scrub exec -- bash /opt/task && scrub end --save chain >&2",
		}[r.IntN(3)]
		want := m.Sh("bash /opt/describe" + plain + "; bash /opt/changes" + plain)
		got := strings.Split(scrub.Sh(`{ said=$({ `+way+`; } 2>&1 >&3) || { echo "$said"; exit 1; }; } 3>&1`), "==\n")
		if got[0] != want {
			m.T.Fatalf("round %d (%s) began with\n%s\nand not with\n%s", round, way, got[0], want)
		}
		if round > 0 && got[1] != times {
			m.T.Fatalf("round %d began with the times\n%s\nand not with\n%s", round, got[1], times)
		}
		times = got[2]
	}
	m.Sh("await-helpers; test ! -e /tmp/d; test $(cat {/var/lib/scrub/runner,~runner/.local/state/scrub}/saved/versions/* 2> /dev/null | grep -o '\"id\"' | wc -l) -le 34")
}

func TestSnapshotsFollowPlainFolders(t *testing.T) {
	t.Parallel()
	t.Run("in a user namespace", func(t *testing.T) {
		asBoxRoot(t, func(m *boxtest.Machine) { snapshotsFollowPlainFolders(m, m, enrolRunner, "/workspace/d", false) })
	})
	t.Run("as the real root", func(t *testing.T) {
		boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
			snapshotsFollowPlainFolders(m, m, enrolRunner, "/workspace/d", true)
		})
	})
	t.Run("as the task user", func(t *testing.T) {
		asBoxRoot(t, func(m *boxtest.Machine) { // its home holds the store
			snapshotsFollowPlainFolders(m, m.As("runner"), "scrub init --workspace /workspace --yes", "/home/runner/d", false)
		})
	})
}

func TestASnapshotOfTheSystemHasWhatRootDid(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Sh(`mkdir -p /run/systemd/system /opt/sdk/lib /var/lib/dpkg; echo one > /opt/sdk/lib/f; ln /opt/sdk/lib/f /opt/twin
			echo a > /opt/a; ln /opt/a /etc/b; echo gone > /etc/gone; touch /var/lib/dpkg/status; ` + enrolRunner + `
			cat > /opt/install <<-'END'
				/usr/sbin/useradd job; install -d -o job -g job -m 2700 /srv/job; install -o job -m 4711 /bin/true /opt/tool; mknod /opt/null c 1 3
				python3 -c 'import os; os.setxattr("/opt/tool", "trusted.note", b"kept")'
				mv /opt/sdk /opt/moved; echo more >> /opt/a; rm /etc/gone; echo job >> /var/lib/dpkg/status; mkdir /run/job
			END
			cat > /opt/describe <<-'END'
				find /opt /srv /run/job /etc/b -type d -printf '%p %m %u\n' -o -printf '%p %y %m %u:%g %n %s\n' | sort; cat /etc/b; id job
				python3 -c 'import os; print(os.getxattr("/opt/tool", "trusted.note"))'
				test /opt/a -ef /etc/b -a /opt/twin -ef /opt/moved/lib/f -a ! -e /etc/gone -a ! -e /run/systemd/system
			END`)
		m.Sh(`scrub run --save system -- sudo sh -ec '. /opt/install; . /opt/describe' > /root/left
			scrub run --from system -- sudo sh -e /opt/describe | diff /root/left -; not id job; test -e /etc/gone -a -d /opt/sdk`)
		m.Exit(0, `echo changed > /opt/twin; scrub run --from system --save more -- sudo sh -c 'echo again >> /etc/b'
			scrub run --from more -- cat /opt/a /opt/moved/lib/f`, "a\nmore\nagain\none\n")
		m.Exit(0, "sleep .05; touch /var/lib/dpkg/status; scrub run --from more -- true", "the machine's packages have changed")
	})
}

func TestTheTaskUserSavesWhatItHasClosedToItself(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.As("runner").Exit(0, `cd /workspace; scrub init --workspace /workspace --yes
			scrub run --save closed -- sh -c 'mkdir d; echo inside > d/f; chmod 0 d/f d'
			scrub run --from closed -- sh -c 'stat -c %a d; chmod 700 d; stat -c %a d/f; chmod 600 d/f; cat d/f'`, "0\n0\ninside\n")
	})
}
