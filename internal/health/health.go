// Package health says whether an enrolled machine can take tasks, from its records.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
)

// Read reads the records of the named enrolment, or of all that root has. It takes no
// lock, and does not look for residue. It fails only if there is no enrolment to read.
func Read(o enrolment.Options) (*audit.Health, error) {
	o.ReadOnly = true
	health := &audit.Health{Schema: audit.Schema, Healthy: true, Users: []audit.UserHealth{}}
	users := enrolment.Meant(o)
	for _, user := range users {
		o.User = user
		row, err := userHealth(o)
		if err != nil && len(users) == 1 && (errors.Is(err, enrolment.ErrNoBaseline) || row.User == "") {
			health.Healthy = false
			return health, err
		} else if err != nil {
			row.User, row.Checks = cmp.Or(row.User, user), append(row.Checks, failed("enrolment", withCure(err)))
		}
		row.Healthy = !slices.ContainsFunc(row.Checks, func(c audit.HealthCheck) bool { return !c.OK })
		health.Healthy, health.Users = health.Healthy && row.Healthy, append(health.Users, row)
	}
	return health, nil
}

func userHealth(o enrolment.Options) (row audit.UserHealth, err error) {
	row.Tasks = []audit.OpenTask{}
	site, err := enrolment.Locate(o)
	if err != nil {
		return row, err
	}
	row.User = site.User.Name
	e, err := enrolment.Open(preset.SparingIdle(o))
	if err != nil {
		return row, err
	}
	controller := lifecycle.Of(e)
	row.User, row.Mode, row.Digest = e.User.Name, string(e.Policy.Mode), e.Digest()
	row.Workspace = e.User.Expand(append(slices.Clip(e.Policy.Workspaces), "~")[0])
	standing, err := controller.Standing()
	if err != nil {
		return row, err
	}
	row.Verdict, row.Retired, row.Notes = standing.Verdict, standing.Retired, controller.Notes()
	row.Tasks, err = openTasks(e)
	if err != nil {
		return row, err
	}
	serving := ledger.ServingAt(e.Site)
	if serving != nil {
		row.Phase = string(serving.Phase)
	}
	row.Checks = []audit.HealthCheck{wiring(e, serving), boot(e), policy(e), verdict(e, standing), retirement(standing)}
	if standing.Unrevoked != "" {
		row.Checks = append(row.Checks, failed("revocation", "it has failed for "+standing.Unrevoked+"; each gate and `scrub --verify` try again where they can, and `scrub dismiss` gives up"))
	}
	return row, nil
}

func passed(name, detail string) audit.HealthCheck {
	return audit.HealthCheck{Name: name, OK: true, Detail: detail}
}
func failed(name, detail string) audit.HealthCheck {
	return audit.HealthCheck{Name: name, Detail: detail}
}

func withCure(err error) string { return strings.TrimSuffix(err.Error()+"; "+fault.Cure(err), "; ") }

func wiring(e *enrolment.Enrolment, serving *ledger.Serving) audit.HealthCheck {
	const name = "wiring"
	runner, err := preset.Load(e.StateDir())
	if err != nil {
		return failed(name, withCure(err))
	}
	var faults []string
	if runner != nil {
		faults = runner.Faults(e.Policy)
	}
	if runner != nil && (runner.HasServe() || !e.Store.Held()) { // maintenance stops a runner that has hooks
		faults = append(faults, runner.ServiceFaults(context.Background(), serving)...)
	}
	if serving != nil && (serving.Phase == ledger.Blocked || serving.Phase == ledger.Failing) {
		faults = append(faults, "serve takes no job: "+serving.Why)
	}
	switch {
	case len(faults) > 0:
		return failed(name, strings.Join(slices.Compact(faults), ". "))
	case serving != nil:
		return passed(name, fmt.Sprintf("serve (pid %d) is %s since %s", serving.Process.PID, serving.Phase, serving.Since.Local().Format(time.DateTime)))
	case runner != nil:
		return passed(name, "the "+runner.System+" hooks are in place")
	}
	return passed(name, "no preset; whatever starts tasks must call scrub")
}

func boot(e *enrolment.Enrolment) audit.HealthCheck {
	if e.ThisBoot() == nil {
		return failed("boot", "not recorded; run `scrub baseline boot` before this boot's first task")
	}
	return passed("boot", "recorded")
}

func policy(e *enrolment.Enrolment) audit.HealthCheck {
	const name = "policy"
	if err := e.CheckReach(); err != nil {
		return failed(name, "no scrub will run: "+enrolment.Cause(err)+"; "+fault.Cure(err))
	}
	if e.PolicyEdited() {
		return failed(name, "it has been edited since the baseline was recorded, and applies as it is now; `scrub baseline update` records the edit, and no residue")
	}
	if gaps := e.Unconfirmed(); len(gaps) > 0 {
		return failed(name, "what a task does as root goes unchecked, by a gap that `init` wrote and no person has confirmed ("+gaps[0].Gap+
			"); run `scrub baseline cover-root --user "+e.User.Name+"`")
	}
	return passed(name, "in step with the baseline of "+e.Baseline.Recorded.Local().Format(time.DateTime))
}

func verdict(e *enrolment.Enrolment, s lifecycle.Standing) audit.HealthCheck {
	const name = "verdict"
	switch {
	case e.Observing():
		return passed(name, cmp.Or(s.Verdict, "none yet")+", in a trial")
	case s.Unclean:
		return failed(name, "the last scrub did not prove the machine clean; `scrub log last` says why, and `scrub --verify` tries again")
	}
	return passed(name, cmp.Or(s.Verdict, "none yet"))
}

func retirement(s lifecycle.Standing) audit.HealthCheck {
	if s.Retired != "" {
		return failed("retirement", "retired, because "+s.Retired+"; `scrub reinstate` lifts that")
	}
	return passed("retirement", "in service")
}
