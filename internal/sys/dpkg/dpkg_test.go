package dpkg

import (
	"slices"
	"testing"
)

func TestVersionsHaveDebiansOrder(t *testing.T) {
	rising := []string{"1.0~~", "1.0~rc1", "1.0", "1.0-1", "1.0-1+deb12u1", "1.0-2", "1.0a", "1.0+b", "1.2", "1.10", "2-a-1", "1:0.1"}
	for i, a := range rising {
		for j, b := range rising {
			if got := Compare(a, b); (got < 0) != (i < j) || (got == 0) != (i == j) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
	if Compare("0:1.01-0", "1.1") != 0 {
		t.Error("zeros count")
	}
}

func TestParseReadsFieldsOfSeveralLines(t *testing.T) {
	all := Parse("Package: a\nStatus: install ok installed\nArchitecture: all\nVersion: 1:2\nDepends: b:any (>= 1), c | d\n" +
		"Conffiles:\n /etc/a 00\nDescription: x\n Version: 9\n\nPackage: b\nStatus: install ok half-installed\n\n")
	if len(all) != 2 || all[1].Installed {
		t.Fatalf("%+v", all)
	}
	a := all[0]
	if !a.Installed || a.ID() != "a:all" || a.Version != "1:2" || !slices.Equal(a.Depends, []string{"b", "c", "d"}) || !slices.Equal(a.Conffiles, []string{"/etc/a"}) {
		t.Errorf("%+v", a)
	}
}
