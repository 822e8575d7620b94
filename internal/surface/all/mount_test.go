package all

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/surface/mount"
	"github.com/scrub/scrub/rules"
)

var mounting = boxtest.Needs{Root: true, Tools: []string{"mount", "mountpoint", "unshare"}}

func TestNewMountsAreDetachedAndNotEntered(t *testing.T) {
	inBox(t, mounting, func(r rig) {
		r.set(setting{Policy: rules.Policy{Keep: []rules.Keep{{Mount: "~/kept*"}}}})
		r.Sh(`cd /workspace; mkdir /opt/share /opt/elsewhere old ~runner/kept $'odd #\n\377'; touch /opt/share/precious
			mount -t tmpfs x old; touch old/mark; mount -t tmpfs x $'odd #\n\377'`)
		r.record()
		r.clean()
		before := r.Sh("cat /proc/self/mounts")
		r.Sh(`cd /workspace; mkdir -p m/hidden; touch file; mount -t tmpfs x m/hidden
			for i in 1 2 3; do mount --bind /opt/share m; done
			mount --bind /opt/share/precious file; mount -t tmpfs x old; mount -t tmpfs x /workspace
			mount -t tmpfs x ~runner/kept; mount -t tmpfs x /opt/elsewhere`)
		r.lacks(r.dirty("mount /workspace/m [bind mount of", "survivor /home/runner/kept"), "elsewhere")

		s, err := scopeInBox()
		var recorded storedBaseline
		text, _ := os.ReadFile("/var/tmp/baseline")
		if err != nil || json.Unmarshal(text, &recorded) != nil {
			t.Fatal(err)
		}
		s.Baseline = recorded.Items
		points, err := mount.Foreign(s.Scope)
		if want := []string{"/workspace", "/workspace/file", "/workspace/m", "/workspace/m/hidden", "/workspace/old"}; err != nil || !slices.Equal(points, want) {
			t.Errorf("Foreign = %q, %v", points, err)
		}

		r.undo()
		if after := r.Sh("test -e /opt/share/precious -a -e /workspace/old/mark; umount ~runner/kept /opt/elsewhere; cat /proc/self/mounts"); after != before {
			t.Errorf("mounts were\n%s\nand are\n%s", before, after)
		}
	})
}

func TestDetachingDoesNotPropagateToTheOriginal(t *testing.T) {
	inBox(t, mounting, func(r rig) {
		r.Sh("mkdir /opt/a /workspace/m; mount -t tmpfs x /opt/a; mkdir /opt/a/b; mount -t tmpfs x /opt/a/b; mount --make-rshared /")
		r.record()
		r.Sh("mount --rbind /opt/a /workspace/m")
		r.undo()
		r.Sh("mountpoint /opt/a/b")
	})
}

func TestMountsThatAreOnlyReported(t *testing.T) {
	inBox(t, mounting, func(r rig) {
		r.set(setting{Policy: rules.Policy{Guard: []string{"/opt/data"}}})
		r.Sh("mkdir -p /opt/data/m /workspace/{disk,m}; mount -t tmpfs first /workspace/disk")
		r.record()
		for point, why := range map[string]string{"/home": "above a root", "/opt/data/m": "guarded"} {
			r.Exit(1, "mount -t tmpfs x "+point+"; surfaces undo", why)
			r.Sh("umount " + point)
		}
		r.Sh("mount -t tmpfs x /workspace/m")
		r.As("runner").Exit(1, "surfaces undo", "failed /workspace/m", "as root")
		r.Exit(1, "unshare -m surfaces undo", "scrub baseline boot")
		r.Exit(1, "umount /workspace/disk; mount -t tmpfs second /workspace/disk; surfaces undo", "replaced a recorded mount")
		r.Sh("mountpoint /workspace/disk")
	})
}

func TestMountsOfANewBoot(t *testing.T) {
	inBox(t, mounting, func(r rig) {
		r.Sh("mkdir /workspace/{disk,m}; mount -t tmpfs first /workspace/disk")
		r.record()
		r.set(setting{NewBoot: true})
		r.Sh("umount /workspace/disk; mount -t tmpfs second /workspace/disk; mount -t tmpfs x /tmp")
		r.clean("survivor /tmp: a tmpfs")
		r.Exit(1, "mount -t tmpfs x /workspace/m; surfaces undo", "scrub baseline boot")
		r.Sh("mountpoint /workspace/m")
	})
}
