package all

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// Boxes inside a user namespace share its user keyrings, so tests leave them empty.
const emptyRing = "keyctl clear @u; for i in {1..300}; do grep -q ' user  ' /proc/keys || break; sleep .01; done"

var keying = boxtest.Needs{Tools: []string{"keyctl"}}

func TestKeysGoFromEveryRing(t *testing.T) {
	bothWays(t, keying, func(r rig) {
		const possess = "keyctl session - bash -ec 'keyctl link @u @s; keyctl link @us @s; p=$(keyctl get_persistent @s); %s'"
		r.Task(fmt.Sprintf(possess, "keyctl add user old hunter1 @u; keyctl newring oldring @u"))
		r.record()
		r.clean("survivor @u/old: in the baseline")
		r.Task("keyctl add user four hunter2 @s; " + fmt.Sprintf(possess, `keyctl add user one hunter2 @u; keyctl add user two hunter2 @us
			keyctl add user three hunter2 $p; keyctl add user five hunter2 %:oldring
			ring=$(keyctl newring nest @u); keyctl add logon a:six hunter2 $ring; keyctl link %user:old $ring
			keyctl setperm $(keyctl add user hidden hunter2 @u) 0`))
		r.lacks(r.dirty("@u/one", "@us/two", "persistent/three", "@s/four", "@u/oldring/five", "@u/nest/a:six", "hides its description"), "hunter")
		r.undo()
		r.lacks(r.Task(fmt.Sprintf(possess, "keyctl show; keyctl print %user:old")+"; keyctl show"), "one", "two", "three", "four", "five", "nest", "inaccessible")

		r.Task(fmt.Sprintf(possess, "keyctl update %user:old hunter3"))
		r.caller.Exit(1, "surfaces undo", "failed @u/old")
		r.Task("keyctl search @u user old")
		r.lacks(r.Sh("cat /var/tmp/baseline"), "hunter")
		r.Task(emptyRing)
	})
}

func TestOtherUsersKeysStay(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: keying.Tools}, func(r rig) {
		r.record()
		r.Sh("keyctl add user roots x @s")
		r.As("other").Sh("keyctl add user theirs x @u")
		r.undo()
		r.Sh("keyctl search @s user roots")
		r.As("other").Sh("keyctl search @u user theirs; keyctl clear @u")
	})
}

func TestKeyctlDenied(t *testing.T) {
	bothWays(t, keying, func(r rig) {
		r.record()
		audit := func(errno unix.Errno) string { return fmt.Sprintf("deny %d %d surfaces audit", unix.SYS_KEYCTL, errno) }
		r.caller.Sh(audit(unix.EPERM) + "; " + audit(unix.ENOSYS))
		r.Task("keyctl add user token x @u") // so the task is not under the filter
		r.caller.Exit(1, audit(unix.EPERM), "gap keyrings")
		r.Task(emptyRing)
	})
}
