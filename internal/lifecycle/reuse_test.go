package lifecycle

import (
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/rules"
)

func controllerFor(policy rules.Policy) *Controller {
	return &Controller{strategy.Host{Enrolment: enrolment.Setup{Policy: &policy}.With(nil, nil)}}
}

// says reports whether a reason has the wanted text, or is empty if that is.
func says(why, want string) bool { return (why == "") == (want == "") && strings.Contains(why, want) }

func TestOnlyALabelUnderSameMustMatchTheLastTasks(t *testing.T) {
	last := audit.Labels{Repository: "acme/shop", Team: "web", Trust: "main"}
	all := &rules.Reuse{Same: []string{"repository", "team", "trust"}}
	for name, c := range map[string]struct {
		limits *rules.Reuse
		served int
		next   map[string]string
		want   string
	}{
		"no limits":          {nil, 1, map[string]string{"team": "data"}, ""},
		"the first task":     {all, 0, map[string]string{"team": "data"}, ""},
		"the same":           {all, 1, nil, ""},
		"another repository": {all, 1, map[string]string{"repository": "acme/data"}, "another repository"},
		"another team":       {all, 1, map[string]string{"team": "data"}, "another team"},
		"another trust":      {all, 1, map[string]string{"trust": "data"}, "another trust level"},
		"a missing label":    {all, 1, map[string]string{"team": ""}, "another team"},
		"a further label":    {all, 1, map[string]string{"model": "data"}, ""},
		"one not under same": {&rules.Reuse{Same: []string{"team"}}, 1, map[string]string{"repository": "acme/data"}, ""},
	} {
		why := mismatch(c.limits, &ledger.Record{Service: ledger.Service{Count: c.served, Bound: last}}, last.With(c.next))
		if !says(why, c.want) {
			t.Errorf("%s: %q, want %q", name, why, c.want)
		}
		for _, label := range []string{"acme", "web", "main", "data"} {
			if strings.Contains(why, label) {
				t.Errorf("%s: %q quotes a label", name, why)
			}
		}
	}
}

func TestAMachineWearsOutByCountAndExpiresOnlyByAge(t *testing.T) {
	const day = 24 * time.Hour
	limits := &rules.Reuse{MaxTasks: 3, MaxLifetime: rules.Duration(2 * day), MaxBaselineAge: rules.Duration(30 * day)}
	for name, c := range map[string]struct {
		limits              *rules.Reuse
		served              int
		inService, recorded time.Duration
		wornOut, expired    string
	}{
		"no table":        {nil, 999, 999 * day, 999 * day, "", ""},
		"an empty table":  {&rules.Reuse{}, 999, 999 * day, 999 * day, "", ""},
		"within all":      {limits, 2, day, 29 * day, "", ""},
		"its last task":   {limits, 3, day, day, "max_tasks", ""},
		"long in service": {limits, 0, 3 * day, 3 * day, "max_lifetime", "max_lifetime"},
		"an old image":    {limits, 0, day, 31 * day, "max_baseline_age", "max_baseline_age"},
		"both ages":       {limits, 0, 31 * day, 31 * day, "max_baseline_age", "max_baseline_age"},
	} {
		record := &ledger.Record{Service: ledger.Service{Count: c.served, Since: time.Now().Add(-c.inService)}}
		recorded := time.Now().Add(-c.recorded)
		if worn, old := wornOut(c.limits, record, recorded), expired(c.limits, record, recorded); !says(worn, c.wornOut) || !says(old, c.expired) {
			t.Errorf("%s: worn out %q, expired %q", name, worn, old)
		}
	}
}

func TestWhenThePolicysCheckIsDue(t *testing.T) {
	hourly := &rules.Reuse{Check: []string{"true"}}
	daily := &rules.Reuse{Check: hourly.Check, CheckEvery: rules.Duration(24 * time.Hour)}
	ago := func(d time.Duration) ledger.Service { return ledger.Service{Checked: time.Now().Add(-d)} }
	for name, c := range map[string]struct {
		limits  *rules.Reuse
		service ledger.Service
		want    bool
	}{
		"no table":                {nil, ledger.Service{}, false},
		"no check":                {&rules.Reuse{}, ledger.Service{}, false},
		"never made":              {hourly, ledger.Service{}, true},
		"just made":               {hourly, ago(time.Minute), false},
		"past the default":        {hourly, ago(2 * time.Hour), true},
		"within check_every":      {daily, ago(2 * time.Hour), false},
		"the clock has gone back": {daily, ago(-time.Hour), true},
		"retired":                 {hourly, ledger.Service{Retired: &ledger.Retirement{}}, false},
	} {
		if got := controllerFor(rules.Policy{Reuse: c.limits}).checkIsDue(&ledger.Record{Service: c.service}); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestObservingOnlyWarnsOfARetirement(t *testing.T) {
	for _, c := range []struct {
		mode              rules.Mode
		already, why      string
		retires, warnedOf string
	}{
		{rules.Enforce, "", "", "", ""},
		{rules.Enforce, "", "new", "new", ""},
		{rules.Enforce, "old", "", "old", ""},
		{rules.Enforce, "old", "new", "old", ""},
		{rules.Observe, "", "", "", ""},
		{rules.Observe, "", "new", "", "would be retired: new"},
		{rules.Observe, "old", "new", "old", ""},
	} {
		record, r := &ledger.Record{}, &audit.Report{}
		if c.already != "" {
			record.Retired = &ledger.Retirement{Why: c.already}
		}
		got := controllerFor(rules.Policy{Mode: c.mode}).weighRetirement(record, c.why, r)
		if got != c.retires || r.Retired != c.retires || !says(strings.Join(r.ForAnyone, ""), c.warnedOf) {
			t.Errorf("%+v: %q, with the report %+v", c, got, r)
		}
	}
}
