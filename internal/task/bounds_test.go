package task

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

const hour = rules.Duration(time.Hour)

func bounded(table rules.Confine, o RunOptions) (*command, error) {
	r := &command{RunOptions: o, e: enrolment.Setup{Policy: &rules.Policy{Confine: table}}.With(nil, nil)}
	return r, r.readBounds()
}

func wishing(bounds rules.Confine) RunOptions { return RunOptions{Bounds: bounds} }
func reaching(hosts ...string) RunOptions     { return wishing(rules.Confine{Hosts: hosts}) }

func TestAPolicyThatRequiresConfinementCanOnlyBeTightened(t *testing.T) {
	table := rules.Confine{Time: hour, CPU: hour, Memory: 1 << 30, Processes: 100, Hosts: []string{"api.example.test:443", "*.cdn.example.test:443"}}
	for name, c := range map[string]struct {
		o       RunOptions
		refused string
	}{
		"no wish":                   {RunOptions{}, ""},
		"the same ceilings":         {wishing(rules.Confine{Time: hour, CPU: hour, Memory: 1 << 30, Processes: 100}), ""},
		"lower ceilings":            {wishing(rules.Confine{Time: hour / 2, Memory: 1 << 29, Output: 1 << 20}), ""},
		"more time":                 {wishing(rules.Confine{Time: hour + 1}), "a higher ceiling"},
		"more CPU":                  {wishing(rules.Confine{CPU: hour + 1}), "a higher ceiling"},
		"more memory":               {wishing(rules.Confine{Memory: 1<<30 + 1}), "a higher ceiling"},
		"more processes":            {wishing(rules.Confine{Processes: 101}), "a higher ceiling"},
		"more than the default":     {wishing(rules.Confine{Output: 1 << 40}), "a higher ceiling"},
		"a listed host":             {reaching("API.example.test:443"), ""},
		"one under a wildcard":      {reaching("a.cdn.example.test:443", "*.a.cdn.example.test:443"), ""},
		"another port":              {reaching("api.example.test:80"), "the host api.example.test:80"},
		"a wider wildcard":          {reaching("*.example.test:443"), "the host *.example.test:443"},
		"a name that ends the same": {reaching("api.example.test:443", "acdn.example.test:443"), "the host acdn.example.test:443"},
		"every host":                {RunOptions{ObserveHosts: true}, "every host"},
	} {
		table.Required = false
		if _, err := bounded(table, c.o); err != nil {
			t.Errorf("%s, where nothing is required: %v", name, err)
		}
		table.Required = true
		r, err := bounded(table, c.o)
		switch {
		case c.refused == "" && (err != nil || !r.Confine):
			t.Errorf("%s: confined is %v, %v", name, r.Confine, err)
		case c.refused != "" && (fault.Cure(err) == "" || !strings.HasSuffix(err.Error(), c.refused)):
			t.Errorf("%s: %v, want a refusal of %s", name, err, c.refused)
		}
	}
}

func TestWhatATasksWishesComeTo(t *testing.T) {
	a, b, ask := "a.example.test:443", "b.example.test:443", []string{"ask"}
	for name, c := range map[string]struct {
		table rules.Confine
		o     RunOptions
		want  rules.Confine
	}{
		"the table binds nobody else": {rules.Confine{Time: hour}, RunOptions{}, rules.Confine{}},
		"it binds one who asks":       {rules.Confine{Time: hour}, RunOptions{Confine: true}, rules.Confine{Time: hour}},
		"a ceiling replaces its own":  {rules.Confine{Time: hour, Processes: 9}, wishing(rules.Confine{Time: 2 * hour}), rules.Confine{Time: 2 * hour, Processes: 9}},
		"hosts add":                   {rules.Confine{Hosts: []string{a}, Approve: ask}, reaching(b), rules.Confine{Hosts: []string{a, b}, Approve: ask}},
		"required, hosts narrow":      {rules.Confine{Required: true, Hosts: []string{a, b}, Approve: ask}, reaching(b), rules.Confine{Required: true, Hosts: []string{b}}},
		"a host narrows a port":       {rules.Confine{Required: true, Ports: []int{443}}, reaching(b), rules.Confine{Required: true, Hosts: []string{b}}},
	} {
		if r, err := bounded(c.table, c.o); err != nil || !reflect.DeepEqual(r.limits, c.want) {
			t.Errorf("%s: %+v, %v", name, r.limits, err)
		}
	}
}

func TestAWishThatNoPolicyWouldGrantNamesItsCure(t *testing.T) {
	for _, wish := range []rules.Confine{
		{Programs: []string{"sh"}}, {Ports: []int{443}}, {Approve: []string{"true"}}, {Required: true},
		{Hosts: []string{"example.test"}}, {Memory: -1},
	} {
		if _, err := bounded(rules.Confine{}, wishing(wish)); fault.Cure(err) == "" {
			t.Errorf("%+v: %v", wish, err)
		}
	}
}
