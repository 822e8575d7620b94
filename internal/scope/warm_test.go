package scope

import (
	"fmt"
	"strings"
	"testing"

	"github.com/scrub/scrub/rules"
)

func TestNotWarm(t *testing.T) {
	f := machine()
	f.Policy.Workspaces = []string{"~/runner/work"}
	f.Mounts = table("/ a /", "/data b /", "/work b /w", "/var/lib/scrub b /w/state", "/work/disk d /", "/work/sub/volume e /", "/tmp e /")
	s := Build(f)
	for path, want := range map[string]string{
		"~/.cache/go-build": "", "/tmp/cache": "", "/work/disk/inner/cache": "", "~/go": "", "~/go/pkg/mod": "", "/work/app/target": "",
		"/disk/ci":            "the home",
		"~/runner":            "a workspace",
		"/work/disk":          "a root",
		"/work/state":         "scrub's own",
		"/work/state/ci/runs": "scrub's own",
		"/work/sub":           "a mount point",
		"/work/disk/cache":    "the mount at /work/disk",
		"/disk/ci/.cargo":     "logins in ~/.cargo",
		"~/go/pkg/mod/cache":  "a part of the go cache",
		"~/logs":              "keeps /home/ci/logs/**",
		"~/logs/cache":        "keeps /home/ci/logs/**",
		"/work/app/out":       "keeps",
		"/work/b":             "keeps /work/{a,b/c}",
		"/work/long":          "keeps /home/ci/short/**",
		"~/archives":          "keeps",
		"/work/thesis/build":  "not under restore or shared",
		"/opt/cache":          "not under restore or shared",
	} {
		cause, cure := s.NotWarm(s.Real(path), s.MountPoints())
		if !strings.Contains(cause, want) || (want == "") != (cause == "") || (cause == "") != (cure == "") {
			t.Errorf("%s: got %q; %q, want %q", path, cause, cure, want)
		}
	}
}

func TestACacheInAWarmFolderIsResidueOnTheMachine(t *testing.T) {
	f := machine()
	f.Policy.Warm = []rules.Warm{{Path: "~/go/pkg"}, {Path: "~/go-"}, {Path: "/disk/ci/go"}}
	f.Policy.Cache = append(f.Policy.Cache, rules.Cache{Kind: "npm", Path: "~/.npm"})
	s := Build(f)
	got := fmt.Sprint(s.WarmFolders(), s.Excluded(), len(s.WarmCaches()), s.Decide("/disk/ci/go/pkg/mod/x").Treatment, " ", s.Decide("/disk/ci/.npm/x").Treatment)
	if want := "[/disk/ci/go /disk/ci/go-] [/disk/ci/go/* /disk/ci/go-/*] 1restore cache"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
