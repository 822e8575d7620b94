package scope

import (
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// table makes mounts from "POINT DISK FOLDER-ON-THE-DISK", each after its parent.
func table(rows ...string) (all []*mounts.Mount) {
	for i, row := range rows {
		words := strings.Fields(row)
		m := &mounts.Mount{ID: i + 1, Mountpoint: words[0], Major: int(words[1][0]), Root: words[2]}
		if parent := mounts.Of(mounts.Uppermost(all), m.Mountpoint); parent != nil {
			m.Parent = parent.ID
		}
		all = append(all, m)
	}
	return all
}

func keeps(globs ...string) (all []rules.Keep) {
	for _, glob := range globs {
		all = append(all, rules.Keep{Path: glob, Why: glob})
	}
	return all
}

// machine has a linked home, and a workspace that is bound in from a data disk.
func machine() Facts {
	return Facts{
		User: &account.User{Name: "ci", Home: "/home/ci"},
		Roots: []tree.Root{
			{Path: "/disk/ci", Zone: tree.Restore}, {Path: "/work", Zone: tree.Restore}, {Path: "/tmp", Zone: tree.Shared},
			{Path: "/work/thesis", Zone: tree.Guard}, {Path: "/srv/papers", Zone: tree.Guard}, {Path: "/work/disk/inner", Zone: tree.Restore},
			{Path: "/covered", Zone: tree.Restore},
		},
		Policy: &rules.Policy{
			Keep: keeps("~/logs/**", "~/./notes/", "//work//*/out", "/data/w/bound/**", "**/*.keep", "~/short/**", "/work/job/wanted",
				"/data/w/over/**", "/opt/kept", "/work/{a,b/c}"),
			Cache:   []rules.Cache{{Kind: "go", Path: "~/go/pkg/mod/"}},
			Ship:    []rules.Ship{{To: "~/archives"}},
			Metrics: rules.Metrics{Textfile: "/data/w/scrub.prom"},
		},
		Job:   Job{Live: keeps("/work/job/*"), Stale: []string{"/work/job/old", "/work/job/wanted"}},
		Own:   []string{"/var/lib/scrub/ci", "/etc/scrub/ci.toml"},
		Links: map[string]string{"/home/ci": "/disk/ci", "/disk/ci/short": "/work/long/name"},
		Mounts: table("/ a /", "/data b /", "/data/w/over c /", "/work b /w", "/var/lib/scrub b /w/state", "/srv/papers b /w/papers",
			"/work/disk d /", "/tmp e /"),
		Hidden: map[string]string{"/covered": "an unknown mount"},
	}
}

func TestDecide(t *testing.T) {
	s := Build(machine())
	for want, paths := range map[Treatment][]string{
		Restore: {
			"/work", "/work/x", "/disk/ci/logs2", "/disk/ci/notes.txt", "/work/one/two/out", "/work/b", "/disk/ci/go/pkg", "/work/long",
			"/work/state", "/work/state/other", "/disk/ci/archives/note", "/work/job", "/work/job/old", "/work/job/old/x",
			"/work/disk/inner/x", "/work/over/x", // what is kept under that name lies on another disk
		},
		Shared: {"/tmp", "/tmp/x"},
		Guard:  {"/work/thesis", "/work/thesis/x", "/srv/papers/x"},
		Kept: {
			"/disk/ci/logs", "/disk/ci/logs/a/b", "/home/ci/logs/a", "/disk/ci/notes", "/disk/ci/notes/a", "/work/one/out/x", "/work/bound/x",
			"/tmp/deep/x.keep", "/work/long/name/x", "/opt/kept/x", "/work/a", "/work/b/c/d",
		},
		InUse:     {"/work/job/new", "/work/job/new/x", "/work/job/wanted"},
		Own:       {"/var/lib/scrub/ci/baseline", "/work/state/ci", "/work/state/ci/x.keep", "/etc/scrub/ci.toml"},
		Cache:     {"/disk/ci/go/pkg/mod", "/disk/ci/go/pkg/mod/x.keep"},
		Output:    {"/work/scrub.prom", "/disk/ci/archives/20260101T000000Z-run000001-logs-abcdefgh-01234567.tar.gz"},
		Mounted:   {"/work/disk", "/work/disk/x", "/covered/x"},
		OtherName: {"/work/papers", "/work/papers/x", "/data/w", "/data/w/x"},
		Outside:   {"/", "/data", "/data/other", "/workshop", "/opt", "/home/ci/x"},
	} {
		for _, path := range paths {
			got := s.Decide(path)
			if got.Treatment != want || got.Why == "" {
				t.Errorf("%s: %+v, want %s", path, got, want)
			}
			if got.Wiped() != (want == Restore || want == Shared) {
				t.Errorf("%s: wiped is %v", path, got.Wiped())
			}
		}
	}
	if got := s.Decide("/disk/ci/logs/a").Why; got != "~/logs/**" {
		t.Errorf("the reason is %q", got)
	}
}

func TestOneFolderInTwoZonesIsAConflict(t *testing.T) {
	f := machine()
	if got := Build(f).Conflicts(); got != nil {
		t.Fatal(got)
	}
	f.Roots = append(f.Roots, tree.Root{Path: "/data/w", Zone: tree.Guard})
	s := Build(f)
	if got := s.Conflicts(); !slices.Equal(got, []string{"/data/w, under guard, is also /work, under restore"}) {
		t.Error(got)
	}
	if !s.Redundant(f.Roots[len(f.Roots)-1]) || s.Redundant(f.Roots[1]) {
		t.Error("the mount point is the name to go by")
	}
}

func TestACacheHoldsNothingElse(t *testing.T) {
	for folder, want := range map[string]string{
		"/disk/ci/go/pkg/mod": "", "/work/cache": "", "/disk/ci/logs": "", "/disk/ci/logs/cache": "",
		"/disk": "/disk/ci", "/disk/ci/go": "/disk/ci/go/pkg/mod", "/work/state": "/var/lib/scrub/ci", "/work/papers": "/srv/papers",
		"/work/b": "/work/b/c", "/work/state/ci/pins": "scrub's own files",
	} {
		if got := Build(machine()).NotACache(folder); got != want {
			t.Errorf("%s holds %q, want %q", folder, got, want)
		}
	}
}

func TestRealGlobsLeadThroughLinks(t *testing.T) {
	got := Build(machine()).RealGlobs("~/short/*.log", "/work/x")
	if want := []string{"/work/long/name/*.log", "/work/x"}; !slices.Equal(got, want) {
		t.Error(got)
	}
}

func TestALoopOfLinksEnds(t *testing.T) {
	f := machine()
	f.Links = map[string]string{"/home/ci": "/home/ci/again", "/opt": "/work/a", "/work/a": "/opt"}
	if got := Build(f).Decide("/work/x"); got.Treatment != Restore {
		t.Error(got)
	}
}

func TestSlips(t *testing.T) {
	for glob, slip := range map[string]bool{
		"/home/$USER/logs": true, "/home/${USER}/**": true, "/srv/$(whoami)": true, "/home/%USERNAME%/x": true, "/home/%u/logs": true,
		"/home/{{ user }}/x": true, "/home/~/logs": true, "~/a,~/b": true, "/a, /b": true,
		"~/logs/**": false, `/w/\$x`: false, "/w/[$]x": false, "/w/cost$": false, "/w/100%": false, "/w/{a,b}/{c,/d}": false, "/w/a~": false, "/w/a,b": false,
	} {
		if got := Slips(&rules.Policy{Keep: keeps(glob)}); (len(got) > 0) != slip {
			t.Errorf("%s: %v", glob, got)
		}
	}
}
