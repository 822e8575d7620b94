package process

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
)

// A box is always a container, so this tells the judge that it is on a host.
func TestARootTaskOnAHostDoesNotReachTheRestOfIt(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true, Tools: []string{"setsid"}}, func(m *boxtest.Machine) {
		s := &surface.Scope{User: &account.User{Name: "root"}}
		pid := m.Task(`setsid sleep 300 </dev/null >/dev/null 2>&1 & until [ "$(</proc/$!/comm)" = sleep ]; do sleep .01; done; echo $!`)
		p, err := Inspect(proc.Number(strings.TrimSpace(pid)))
		if err != nil {
			t.Fatal(err)
		}
		own := proc.Cgroup(p.PID)
		for group, want := range map[string]bool{own: own != "", own + "/job.service": false, own + "x": false} {
			if got := (&judge{Scope: s, group: group}).inReach(p); got != want {
				t.Errorf("from %q, in reach: %t", group, got)
			}
		}
		if j := (&judge{Scope: s, unbounded: true}); j.inReach(p) || len(j.blindSpots()) != 1 {
			t.Error("without a control group, another session must be a gap and out of reach")
		}
		p.Kernel = true
		if (&judge{Scope: s, container: true}).inReach(p) {
			t.Error("a kernel thread is in reach")
		}
	})
}
