package inspect

import (
	"reflect"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

func TestKeepForNamesOnlyTheFinding(t *testing.T) {
	for _, test := range []struct {
		finding audit.Finding
		want    *rules.Keep // nil if it cannot be kept
	}{
		{audit.Finding{Surface: audit.File, Name: "/w/*"}, &rules.Keep{Path: `/w/\*`}},
		{audit.Finding{Surface: audit.Mount, Name: "/w/m"}, &rules.Keep{Mount: "/w/m"}},
		{audit.Finding{Surface: audit.Variable, Name: "CC"}, &rules.Keep{Variable: "CC"}},
		{audit.Finding{Surface: audit.Container, Name: "volume cache"}, &rules.Keep{Container: "volume cache"}},
		{audit.Finding{Surface: audit.Service, Identity: "systemd unit a.timer"}, &rules.Keep{Unit: "a.timer"}},
		{audit.Finding{Surface: audit.Service, Identity: "systemd variable CC"}, &rules.Keep{Variable: "CC"}},
		{audit.Finding{Surface: audit.File, Name: "package jq"}, nil},
		{audit.Finding{Surface: audit.File, Name: "/w/a", Fingerprint: "abc"}, nil},
		{audit.Finding{Surface: audit.Keyring, Name: "@u/deploy"}, nil},
		{audit.Finding{Surface: audit.Process, Name: "sleep"}, nil},
	} {
		got, err := KeepFor(test.finding, rules.Scan{}, "")
		if (err != nil) != (test.want == nil) || err == nil && !reflect.DeepEqual(got, *test.want) {
			t.Errorf("%s: got %+v, %v", test.finding.Name, got, err)
		}
	}
}
