package reset_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/reset"
)

func TestOnlyALockedEnforcingAndRecordedEnrolmentIsArmed(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /srv/unrecorded; scrub init --user runner --workspace /workspace --yes; cp /etc/scrub/runner.toml /root/policy")
		isDrift := func(err error) bool {
			_, ok := errors.AsType[enrolment.Drift](err)
			return ok
		}
		is := func(want error) func(error) bool { return func(err error) bool { return errors.Is(err, want) } }
		for name, c := range map[string]struct {
			edit     string
			readOnly bool
			want     func(error) bool
		}{
			"as it was recorded":  {"", false, is(nil)},
			"open read-only":      {"", true, is(enrolment.ErrReadOnly)},
			"observing":           {`/^mode/s/enforce/observe/`, false, is(reset.ErrObserving)},
			"with a further root": {`/^restore/s|\[|["/srv/unrecorded", |`, false, isDrift},
		} {
			m.Sh(fmt.Sprintf("sed '%s' /root/policy > /etc/scrub/runner.toml", c.edit))
			e, err := enrolment.Open(enrolment.Options{User: box.User, ReadOnly: c.readOnly})
			if err != nil {
				t.Fatal(err)
			}
			engine, err := reset.Arm(reset.Surveyor{Enrolment: e})
			e.Close()
			if !c.want(err) || (engine == nil) == (err == nil) {
				t.Errorf("%s: %v, %v", name, engine, err)
			}
		}
	})
}
