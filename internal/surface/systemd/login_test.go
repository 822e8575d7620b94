package systemd

import (
	"testing"
)

func TestUnitOf(t *testing.T) {
	for group, want := range map[string]string{
		"/":                                 "",
		"/system.slice/a.service":           "a.service",
		"/system.slice/a.service/b.service": "a.service",
		"/user.slice/user-7.slice/user@7.service/app.slice/c.service": "c.service",
	} {
		if got := UnitOf(group); got != want {
			t.Errorf("unitOf(%q) = %q, want %q", group, got, want)
		}
	}
}
