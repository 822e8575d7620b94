package cache

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/account"
)

const (
	extracted = "example.com/m@v1.0.0"
	download  = "cache/download/example.com/m/@v/v1.0.0"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func moduleZip(comment string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	must(io.WriteString(must(archive.Create(extracted+"/go.mod")), "module example.com/m\n"))
	must(io.WriteString(must(archive.Create(extracted+"/m.go")), "package m\n"))
	must(0, errors.Join(archive.SetComment(comment), archive.Close()))
	return out.Bytes()
}

// goCache makes a cache with one module, and runs a script in it.
func goCache(m *boxtest.Machine, script string) Cache {
	must(0, errors.Join(os.WriteFile("/tmp/m.zip", moduleZip(""), 0o644), os.WriteFile("/tmp/commented.zip", moduleZip("hello"), 0o644)))
	m.Task(`T=` + extracted + ` D=` + download + `; chmod -Rf u+rwx mod || :; rm -rf mod; mkdir -p mod/$T mod/${D%/*}; cd mod
		echo 'module example.com/m' | tee $T/go.mod > $D.mod; echo 'package m' > $T/m.go
		cp /tmp/m.zip $D.zip; printf ` + moduleHash + ` > $D.ziphash; ` + script)
	return Cache{Kind: "go", Path: "/workspace/mod", User: must(account.Lookup(box.User))}
}

func doomed(c Cache, p *Plan) (names []string) {
	for _, d := range p.Doomed {
		if d.Within == "" {
			names = append(names, strings.TrimPrefix(d.Path, c.Path+"/"))
		}
	}
	return names
}

func TestOnlyWhatMatchesStays(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		sums := must(parseGoSum([]byte(goSum)))
		for script, want := range map[string]string{
			":":                                   "",
			"rm $D.zip":                           "",
			"echo evil >> $T/m.go":                "example.com",
			"touch $T/smuggled":                   "example.com",
			"rm $T/m.go":                          "example.com",
			"mkdir -p $T/a/b":                     "example.com",
			"chmod +x $T/m.go":                    "example.com",
			"chmod 0 $T":                          "example.com",
			"ln $T/m.go ../other":                 "example.com",
			"mkfifo $T/pipe":                      "example.com",
			"truncate -s 20G $T/m.go":             "example.com",
			"mv $T ../tree; ln -s ../../tree $T":  "example.com",
			"echo >> $D.mod":                      download + ".mod",
			"rm $D.mod; mkdir $D.mod":             download + ".mod",
			"echo >> $D.ziphash":                  download + ".ziphash",
			"echo smuggled >> $D.zip":             download + ".zip",
			"sed -i 1i. $D.zip":                   download + ".zip",
			"cp /tmp/commented.zip $D.zip":        download + ".zip",
			"touch $D.info note; mkdir -p a/b/c":  "a " + download + ".info note",
			"cp -r $T example.com/m@v1.0.1":       "example.com/m@v1.0.1",
			"chmod a-w cache/download":            "cache",
			"cd ..; mv mod real; ln -s real mod ": "/workspace/mod",
		} {
			c := goCache(m, script)
			plan := must(c.Examine(t.Context(), sums, OpenMemo(nil)))
			if got := strings.Join(doomed(c, plan), " "); got != want || want == "" && plan.Matched < 3 {
				t.Errorf("%s: doomed %q, want %q: %+v", script, got, want, plan)
			}
			if want == "example.com" && !slices.ContainsFunc(plan.Doomed, func(d Doomed) bool { return d.Tampered }) {
				t.Errorf("%s: not called tampering", script)
			}
		}
		c := goCache(m, ":")
		must(0, unix.Setxattr(c.Path+"/"+download+".mod", "user.note", []byte("x"), 0))
		if got := doomed(c, must(c.Examine(t.Context(), sums, OpenMemo(nil)))); !slices.Equal(got, []string{download + ".mod"}) {
			t.Errorf("an attribute: doomed %q", got)
		}
	})
}

func TestUnchangedEntriesAreNotRehashed(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		var fs unix.Statfs_t
		if must(0, unix.Statfs(box.Workspace, &fs)); fs.Type == unix.TMPFS_MAGIC {
			t.Skip("stamps on tmpfs prove nothing; set TMPDIR to a disk")
		}
		c, sums, stored := goCache(m, ":"), must(parseGoSum([]byte(goSum))), []byte(nil)
		step := func(script string, matched, hashed int) {
			t.Helper()
			m.Task("cd mod/" + extracted + "; " + script)
			time.Sleep(50 * time.Millisecond)
			memo := OpenMemo(stored)
			if p := must(c.Examine(t.Context(), sums, memo)); p.Matched != matched || p.Hashed != hashed {
				t.Errorf("after %s: %+v", script, p)
			}
			stored = memo.Bytes()
		}
		step(":", 4, 4)
		step(":", 4, 1) // the tree is not read-only, as go leaves it
		step("chmod -R a-w .", 4, 1)
		step(":", 4, 0)
		step("touch m.go", 4, 1)
		step("cp -p m.go /tmp/old; chmod u+w m.go; echo 'package x' > m.go; chmod u-w m.go; touch -r /tmp/old m.go", 3, 0)
		sums["example.com/m v1.0.0/go.mod"] = []string{moduleHash}
		step(":", 2, 0)
	})
}

func TestWhichLockfilesAreTrusted(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		c := Cache{Kind: "go", User: must(account.Lookup(box.User))}
		line := func(name string) string { return "echo example.com/" + name + " v1.0.0 " + moduleHash }
		expect := func(pin []byte, why string, names ...string) {
			t.Helper()
			trust := must(c.Trust(t.Context(), pin))
			if len(trust.Sums) != len(names) || !strings.Contains(trust.Why, why) ||
				slices.ContainsFunc(names, func(name string) bool { return trust.Sums["example.com/"+name+" v1.0.0"] == nil }) {
				t.Errorf("%s: got %+v, want %v", c.Lockfile, trust, names)
			}
		}
		m.Sh("mkdir -p /srv/{a,b/c,open}; cd /srv; chmod 777 open; ln -s a link; " + line("a") + " | tee a/go.sum open/go.sum > /workspace/go.sum; " + line("b") + " > b/c/go.sum")
		c.Lockfile = "/srv/**/go.sum"
		expect(nil, "cannot write", "a", "b")
		c.Lockfile = "/srv/link/go.sum"
		expect(nil, "no lockfile")
		c.Lockfile = "/srv/open/go.sum" // root's own file, but anyone can replace it
		expect(nil, "could write")

		c.Lockfile = "/workspace/go.sum"
		pin := must(c.Pin(t.Context(), nil))
		m.Task("rm go.sum; " + line("evil") + " > go.sum")
		expect(pin, "before the task", "a")
		expect(append(pin, 'x'), "could write")

		c.TrustCheckout = true
		pin = must(c.Pin(t.Context(), nil))
		m.Task("echo spoilt > go.sum")
		expect(pin, "trust_checkout", "evil")
		for _, name := range strings.Fields("a b c d e f g h h") {
			m.Task(line(name) + " > go.sum")
			pin = must(c.Pin(t.Context(), pin))
		}
		expect(pin, "trust_checkout", strings.Fields("a b c d e f g h")...)

		m.Sh("echo spoilt > /srv/a/go.sum")
		c.Lockfile = "/srv/a/go.sum"
		if _, err := c.Trust(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "/srv/a/go.sum: line 1") {
			t.Errorf("got %v", err)
		}
	})
}
