package scope

import (
	"slices"
	"strings"
	"testing"
)

func TestEachPurposeMayDeleteOnlyUnderItsOwnTreatments(t *testing.T) {
	facts := machine()
	facts.Policy.SystemState, facts.RuntimeFlags = []string{"/work/daemon"}, []string{"/work/.dockerenv"}
	s := Build(facts)
	for treatment, c := range map[Treatment]struct {
		path string
		may  []Purpose
	}{
		Restore:   {"/work/x", []Purpose{Wipe}},
		Shared:    {"/tmp/x", []Purpose{Wipe}},
		Cache:     {"/disk/ci/go/pkg/mod/x", []Purpose{Prune, Commit}},
		Kept:      {"/disk/ci/logs/x", []Purpose{Commit}},
		InUse:     {"/work/job/new", []Purpose{Commit}},
		Own:       {"/work/state/ci/x.keep", []Purpose{Tidy}},
		Guard:     {"/work/thesis/x", nil},
		System:    {"/work/daemon/x", nil},
		Runtime:   {"/work/.dockerenv", nil},
		Output:    {"/work/scrub.prom", nil},
		Mounted:   {"/work/disk/x", nil},
		OtherName: {"/work/papers/x", nil},
		Outside:   {"/opt/x", nil},
	} {
		decision := s.Decide(c.path)
		if decision.Treatment != treatment {
			t.Fatalf("%s is %s, not %s", c.path, decision.Treatment, treatment)
		}
		for _, purpose := range []Purpose{Wipe, Prune, Commit, Tidy, Tidy + 1} {
			err := s.Permit(purpose)(c.path)
			if (err == nil) != slices.Contains(c.may, purpose) || err != nil && !strings.Contains(err.Error(), decision.Why) {
				t.Errorf("purpose %d under %s: %v", purpose, treatment, err)
			}
		}
	}
}

func TestOwnedPermitsOnlyAtAndBelowItsPaths(t *testing.T) {
	permit := Owned("/var/lib/scrub/ci", "/etc/scrub/ci.toml")
	for path, want := range map[string]bool{
		"/var/lib/scrub/ci": true, "/var/lib/scrub/ci/runs/000001": true, "/etc/scrub/ci.toml": true,
		"/var/lib/scrub": false, "/var/lib/scrub/ci2": false, "/etc/scrub/other.toml": false, "/": false, "": false,
	} {
		if err := permit(path); (err == nil) != want {
			t.Errorf("%q: %v", path, err)
		}
	}
	if Owned()("/") == nil {
		t.Error("with no path of its own, it permits the root")
	}
}
