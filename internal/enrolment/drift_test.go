package enrolment

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// drifting returns an enrolment of a home with three folders. "new" and "old" hold a
// file, "empty" holds none, and the baseline has only "old".
func drifting(t *testing.T) *Enrolment {
	t.Helper()
	home := Resolved(t.TempDir())
	for _, name := range []string{"new", "old"} {
		if err := errors.Join(os.Mkdir(filepath.Join(home, name), 0o700), os.WriteFile(filepath.Join(home, name, "f"), nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Mkdir(filepath.Join(home, "empty"), 0o700); err != nil {
		t.Fatal(err)
	}
	top := &tree.Node{Mode: unix.S_IFDIR}
	top.SetChildren([]tree.Node{{Name: "old", Mode: unix.S_IFDIR}})
	setup := Setup{Site: Site{User: &account.User{Name: "ci", UID: 7, Home: home}}, Policy: &rules.Policy{Restore: []string{"~"}}}
	roots := []tree.Root{{Path: home, Zone: tree.Restore, Node: top}}
	return setup.With(&state.Manifest{Roots: roots, Reach: &state.Reach{UID: 7}}, nil)
}

func TestWhatAScrubWouldReachThatNoRecordLookedAt(t *testing.T) {
	lasting := func(e *Enrolment, name string) []string { return []string{filepath.Join(e.User.Home, name)} }
	booted := func(e *Enrolment, reach state.Reach) { e.Boot = &state.Manifest{Boot: proc.Boot(), Reach: &reach} }
	const unlisted = "the containers, images and volumes behind /run/d.sock are not recorded"
	for name, c := range map[string]struct {
		change func(*Enrolment)
		want   string
	}{
		"nothing":                 {func(*Enrolment) {}, ""},
		"another user id":         {func(e *Enrolment) { e.User.UID = 8 }, "ci had user id 7, and now has 8"},
		"new subordinate ids":     {func(e *Enrolment) { e.User.SubUIDs = [][2]uint64{{100, 9}} }, "ci has new subordinate ids, from 100"},
		"a new root":              {func(e *Enrolment) { e.Policy.Guard = []string{"~/new"} }, "~/new is new under guard"},
		"a new cache":             {func(e *Enrolment) { e.Policy.Cache = []rules.Cache{{Kind: "go", Path: "~/mod"}} }, "the go cache ~/mod is not recorded"},
		"a new keep":              {func(e *Enrolment) { e.Policy.Keep = []rules.Keep{{Path: "~/new"}, {Unit: "a"}} }, ""},
		"a lost keep of a unit":   {func(e *Enrolment) { e.Baseline.Reach.Keeps = []string{"unit a"} }, "unit a is no longer kept"},
		"a lost keep of files":    {func(e *Enrolment) { e.Baseline.Reach.Lasting = lasting(e, "new") }, "~/new is no longer kept"},
		"a lost keep of no files": {func(e *Enrolment) { e.Baseline.Reach.Lasting = lasting(e, "empty") }, ""},
		"a lost keep of copies":   {func(e *Enrolment) { e.Baseline.Reach.Lasting = lasting(e, "old") }, ""},
		"a lost keep of outdated copies": {func(e *Enrolment) {
			e.Baseline.Reach.Lasting, e.Baseline.Reach.Outdated = lasting(e, "old"), lasting(e, "old")
		}, "~/old is no longer kept"},
		"a lost keep that is excluded": {func(e *Enrolment) { e.Baseline.Unrecorded, e.Policy.Exclude = lasting(e, "new"), []string{"~/new"} }, ""},
		"a boot's lost keeps": {func(e *Enrolment) {
			booted(e, state.Reach{Keeps: []string{"unit a"}, Lasting: lasting(e, "new")})
		}, "~/new is no longer kept; unit a is no longer kept"},
		"an earlier boot's lost keep": {func(e *Enrolment) {
			booted(e, state.Reach{Keeps: []string{"unit a"}})
			e.Boot.Boot = "earlier"
		}, ""},
		"a new daemon": {func(e *Enrolment) { e.Policy.Containers.Socket = "/run/d.sock" }, unlisted},
		"a daemon that was named but not listed": {func(e *Enrolment) {
			e.Policy.Containers.Socket, e.Baseline.Reach.Containers = "/run/d.sock", "/run/d.sock"
		}, unlisted},
		"the recorded daemon": {func(e *Enrolment) {
			e.Policy.Containers.Socket, e.Baseline.Reach.Containers = "unix:///run/d.sock", "/run/d.sock"
			e.Baseline.Looked = aspect.Set{aspect.ContainerDaemon}
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			e := drifting(t)
			c.change(e)
			roots, err := e.PolicyRoots()
			if err != nil {
				t.Fatal(err)
			}
			now := scope.Build(scope.Facts{User: e.User, Policy: e.Policy, Roots: e.Baseline.Roots})
			cases := slices.Concat(e.changedIDs(), e.changedRoots(roots), e.exposedKeeps(now), e.widerReach(now))
			if diff := cmp.Diff(c.want, strings.ReplaceAll(strings.Join(cases, "; "), e.User.Home, "~")); diff != "" {
				t.Error(diff)
			}
		})
	}
}
