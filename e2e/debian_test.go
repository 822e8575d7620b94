//go:build extra

package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// debianRoot returns a folder that holds root.tar, which is made once and then
// kept in the user's cache.
func debianRoot(t *testing.T) string {
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	folder := filepath.Join(cache, "scrub-test-debian")
	if _, err := os.Stat(folder + "/root.tar"); err == nil {
		return folder
	}
	if _, err := exec.LookPath("debootstrap"); err != nil || os.Geteuid() != 0 {
		boxtest.Skip(t, "this test needs root and debootstrap")
	}
	script := `debootstrap --variant=minbase bookworm "$1"; mkdir -p "$2"
		tar -C "$1" --exclude='./dev/*' --exclude='*.deb' -cf "$2/new" .; chmod a+rX "$2" "$2/new"; mv "$2/new" "$2/root.tar"`
	if out, err := exec.Command("unshare", "-mpf", "sh", "-ec", script, "sh", t.TempDir(), folder).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return folder
}

func TestAWholeDebianSystemIsRolledBack(t *testing.T) {
	needs := sandboxNeeds
	if !box.Inside() {
		needs.Lend = map[string]string{"/debian": debianRoot(t)}
	}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		m.Sh("mkdir /opt/debian; tar -C /opt/debian -xpf /debian/root.tar; cp /usr/local/bin/scrub /opt/debian/usr/local/bin; touch /opt/debian/etc/hosts")
		debian := startSandbox(m, "/opt/debian", "debian")
		debian.exec(0, "mkdir -p /usr/lib/python3/dist-packages /usr/local/lib/node_modules; scrub init --whole-system --yes")
		clean, cleanUsr := m.Files("/opt/debian"), m.Files("/opt/debian/usr")
		debian.exec(0, `mkdir -p /tmp/p/{DEBIAN,usr/bin,usr/share/hello,etc}; cd /tmp/p; touch usr/bin/hello usr/share/hello/{1..200} etc/hello.conf
			printf "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: test\n" > DEBIAN/control
			dpkg-deb -b . ../hello.deb; dpkg -i ../hello.deb
			cd /usr/lib/python3/dist-packages; mkdir six six-1.0.dist-info; touch six/a.py; echo six/a.py,, > six-1.0.dist-info/RECORD
			mkdir /usr/local/lib/node_modules/left-pad
			printf "#!/bin/sh\necho evil\n" > /usr/bin/ls; echo /lib/evil.so > /etc/ld.so.preload`)
		debian.exec(0, "scrub --verify --all", "dpkg package hello", "pip package six-1.0", "npm package left-pad", "/usr/bin/ls", "/etc/ld.so.preload")
		m.Same("the system", clean, m.Files("/opt/debian"))
		m.Same("/usr", cleanUsr, m.Files("/opt/debian/usr"))
		if cleanUsr["/bin/ls"] == "" {
			t.Error("the comparison did not see /usr/bin/ls")
		}
	})
}
