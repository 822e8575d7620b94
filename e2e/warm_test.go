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
	warmFolder = "/home/runner/.cache/tool"
	warmPolicy = `printf '[[warm]]\npath = "~/.cache/tool"\n' >> `
	// describeTree prints all that a version keeps of the folder that it runs in.
	describeTree = `find . -type f -printf '%p %m %T@ %s\n' -o -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort`
	noMounts     = "setpriv --bounding-set -sys_admin --inh-caps -sys_admin "
)

// randomChanges returns a script that does the same to any two folders that are alike.
func randomChanges(r *rand.Rand) string {
	path := func(depth int) string {
		parts := make([]string, 1+r.IntN(depth))
		for i := range parts {
			parts[i] = string(rune('a' + r.IntN(3)))
		}
		return strings.Join(parts, "/")
	}
	var script strings.Builder
	script.WriteString("exec 2> /dev/null; umask 022; chmod -R u+w $(find . -type d ! -perm -200) .none\n")
	for range 25 {
		file, when := path(3)+".f", 1_000_000+r.IntN(1000)
		script.WriteString([]string{
			"mkdir -p " + path(3), "mkdir -p " + path(3), "rm -rf " + path(3), "rm -f " + file,
			fmt.Sprintf("echo %d > %s && touch -d @%d %[2]s", r.IntN(3), file, when),
			fmt.Sprintf("echo %d > %s && touch -d @%d %[2]s", r.IntN(3), file, when),
			fmt.Sprintf("echo more >> %s && touch -d @%d %[1]s", file, when),
			fmt.Sprintf("touch -c -d @%d %s", when, file),
			fmt.Sprintf("chmod 7%d%d %s", r.IntN(8), r.IntN(8), file),
			fmt.Sprintf("chmod 7%d%d %s", r.IntN(8), r.IntN(8), path(2)),
			fmt.Sprintf("mv -T %s %s", file, path(3)+".f"),
			fmt.Sprintf("test -e %[2]s || mv -T %[1]s %[2]s", path(2), path(2)),
			fmt.Sprintf("ln -sfn nowhere%d %s.l", r.IntN(2), path(2)),
			fmt.Sprintf("rm -rf %s && echo file > %[1]s && touch -d @%d %[1]s", path(2), when),
			fmt.Sprintf("rm -rf %s && mkdir %[1]s", path(2)),
		}[r.IntN(15)] + "\n")
	}
	return script.String() + "chmod 555 " + path(2) + "; true\n"
}

// followsAPlainFolder has a chain of tasks make random changes, each in one of the ways, and
// compares what each begins with to a plain folder that has had the changes of those that saved.
func followsAPlainFolder(m, scrub *boxtest.Machine, ways ...string) {
	rounds, r := 40, rand.New(rand.NewPCG(m.Seed(), 0))
	if testing.Short() {
		rounds = 8
	}
	m.Sh("chmod 700 /root; mkdir -m 755 /root/plain")
	for round := range rounds {
		changes, way, saves := randomChanges(r), ways[r.IntN(len(ways))], r.IntN(5) > 0
		if err := os.WriteFile("/opt/changes", []byte(describeTree+"\n"+changes), 0o644); err != nil {
			m.T.Fatal(err)
		}
		want := m.Sh("cd /root/plain; " + describeTree)
		if saves {
			way += " --save-warm"
			m.Sh("cd /root/plain; bash /opt/changes")
		}
		got := scrub.Sh("{ said=$(" + way + " -- bash -c 'cd " + warmFolder + ` && . /opt/changes' 2>&1 >&3) || echo "$said"; } 3>&1`)
		if got != want {
			m.T.Fatalf("round %d (%s) began with\n%s\nand not with\n%s", round, way, got, want)
		}
		m.Sh("test ! -e " + warmFolder)
	}
}

func TestWarmFoldersFollowAPlainFolder(t *testing.T) {
	t.Parallel()
	asRoot := func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; " + warmPolicy + "/etc/scrub/runner.toml; scrub baseline update --yes")
		followsAPlainFolder(m, m, "scrub run", "scrub run --fresh", "scrub run --fresh --confine", noMounts+"scrub run")
	}
	t.Run("in a user namespace", func(t *testing.T) { asBoxRoot(t, asRoot) })
	t.Run("as the real root", func(t *testing.T) { boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, asRoot) })
	t.Run("as the task user", func(t *testing.T) {
		asBoxRoot(t, func(m *boxtest.Machine) {
			runner := m.As("runner")
			runner.Sh("scrub init --workspace /workspace --yes; " + warmPolicy + "~/.local/state/scrub/policy.toml; scrub baseline update --yes")
			followsAPlainFolder(m, runner, "scrub run", "scrub run --fresh")
		})
	})
}
