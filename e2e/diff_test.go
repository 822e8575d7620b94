package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// randomEdits returns a script that has the same effect on any copy of a folder. Its few names
// make it likely that a file takes the place of a folder, and the like. A line may fail.
func randomEdits(random *rand.Rand, count int) string {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	name := func() string {
		return pick("a", "a", "b", "b", "out", "x.o", "keep.o", "local", `'s p'`, `$'odd\n"\377\t'`, "é")
	}
	path := func() string { return "./" + pick("", "", "a/", "b/", "a/b/", "out/", name()+"/") + name() }
	var script strings.Builder
	for range count {
		n := 1 + random.IntN(30)
		content := pick(fmt.Sprint("seq ", n), fmt.Sprint("seq 30 | sed ", n, "s/./x/"), `printf 'a\r\nb\r\n'`, `printf 'a\nno end'`, `printf 'caf\351\n'`,
			fmt.Sprintf(`printf '\0%d'`, n), "true", `printf -- '-- a\n\\ b\n\n'`)
		line := pick(
			`mkdir -p "$(dirname "$p")"; CONTENT > "$p"`, `mkdir -p "$(dirname "$p")"; CONTENT > "$p"`, `CONTENT >> "$p"`,
			`rm -rf "$p"`, `rm -rf "$p"; CONTENT > "$p"`, `rm -rf "$p"; mkdir "$p"; CONTENT > "$p"/a`, `rm -rf "$p"; ln -s `+pick("there", "here", ".")+` "$p"`,
			`chmod u+x "$p"`, `test -f "$p" && chmod u-x "$p"`, `touch "$p"`, `test ! -e "$q" && mv -T "$p" "$q"`, `sed -i 2d "$p"`,
		)
		fmt.Fprintf(&script, "p=%s q=%s; %s\n", path(), path(), strings.ReplaceAll(line, "CONTENT", content))
	}
	return "exec 2> /dev/null\n" + script.String() + "true\n"
}

// Each patch must take a clean clone to the tree that git itself makes of the same edits.
func TestPatchesAgreeWithGit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags    string
		realRoot bool // only its views keep a renamed folder in one piece
	}{"in place": {}, "lesser view": {flags: "--fresh"}, "view": {"--fresh", true}} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, RealRoot: c.realRoot, Tools: []string{"git"}}, func(m *boxtest.Machine) {
				random := rand.New(rand.NewPCG(m.Seed(), 0))
				draw := func(count int) {
					if err := os.WriteFile("/opt/edits", []byte(randomEdits(random, count)), 0o644); err != nil {
						m.T.Fatal(err)
					}
				}
				draw(80)
				m.Sh(`git config --system safe.directory '*'; git config --system user.name t; git config --system user.email t@example.test`)
				m.Task(`git init -q; bash /opt/edits; git add -A; printf '*.o\n!a/keep.o\nout/\n' > .gitignore; echo local > .git/info/exclude
					git add -A; git commit -qm all`)
				m.Sh(enrolRunner)
				for range 3 {
					m.Sh(`cd /root; rm -rf plain steps whole; cp -a --no-preserve=ownership /workspace plain; git clone -q --no-hardlinks /workspace steps; git clone -q --no-hardlinks /workspace whole
						scrub begin --holder 0 ` + c.flags)
					const agrees = `agrees() { git -C /root/$1 apply --index --allow-empty /root/patch; test "$(git -C /root/$1 write-tree)" = "$(< /root/tree)"; }; `
					for range 3 {
						draw(25)
						m.Sh("cd /root/plain; bash /opt/edits; git read-tree HEAD; git add -A; git write-tree > /root/tree")
						m.Sh(agrees + "scrub exec --dir /workspace --diff /root/patch -- bash /opt/edits; agrees steps")
					}
					m.Sh(agrees + "scrub end --diff /root/patch; agrees whole")
				}
			})
		})
	}
}

func TestAPatchOfAViewHasEveryNameOfAnEditedFile(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
		m.Task("mkdir far; echo old > one; ln one far/other")
		m.Sh(enrolRunner)
		m.Exit(0, "scrub run --fresh --dir /workspace --diff - -- sh -c 'echo new >> one'", "+++ b/one", "+++ b/far/other")
	})
}
