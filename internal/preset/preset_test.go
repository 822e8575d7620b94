package preset

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/fault"
)

func put(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// refused requires an error with the cause, and with a cure.
func refused(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || fault.Cure(err) == "" {
		t.Errorf("got %v with cure %q, not %q with a cure", err, fault.Cure(err), cause)
	}
}

func TestFirstRecordFormatStillOpens(t *testing.T) {
	got, err := Load("../../testdata/formats/records-v1")
	want := &Runner{
		Version: 1, System: "github-actions", User: "runner", Home: "/home/runner", Dir: "/home/runner/actions-runner",
		Service: "actions.runner.acme.one.service", Work: "/data/work", WorkAlias: "/home/runner/actions-runner/_work",
		Caches: []string{"/opt/hostedtoolcache"}, Frozen: true, Files: []string{"/etc/sudoers.d/scrub-runner"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestBadRecordsAreRefused(t *testing.T) {
	for text, cause := range map[string]string{
		`{"version": 2}`: "newer",
		`{"version": 1`:  "damaged",
		`{"version": 1, "system": "circle", "dir": "/a", "work": "/b"}`: "damaged",
		`{"version": 1, "system": "jenkins", "dir": "/a"}`:              "damaged",
	} {
		dir := t.TempDir()
		put(t, dir+"/preset.json", text)
		_, err := Load(dir)
		refused(t, err, cause)
	}
}

func TestUnknownNamesAreRefused(t *testing.T) {
	_, err := FindEvent("github", "job-started")
	refused(t, err, `no preset "github"`)
	_, err = FindEvent("jenkins", "job-started")
	refused(t, err, `no event "job-started"`)
}

func TestSettings(t *testing.T) {
	got := settings([]byte("a=1\r\n# a=2\nexport b = \"x # y\" # z\nc='q'\nd=plain # note\ne=\nnonsense\n"))
	for key, want := range map[string]string{"a": "1", "b": "x # y", "c": "q", "d": "plain", "e": ""} {
		if got[key] != want {
			t.Errorf("%s is %q, not %q", key, got[key], want)
		}
	}
}

func TestEveryAddressOfARepositoryHasOneName(t *testing.T) {
	for _, address := range []string{
		"git@host:acme/one.git", "https://host/acme/one", "https://user:pass@host/acme/one.git", "ssh://git@host/acme/one.git/",
	} {
		if got := repositoryName(address); got != "host/acme/one" {
			t.Errorf("%s is named %s", address, got)
		}
	}
}

func TestWordsThatSudoWouldInterpretAreRefused(t *testing.T) {
	for _, word := range []string{"/opt/my scrub", "/opt/*", "a,b", "ALL\nx", "-u", "100%", "$x", "#0", ""} {
		refused(t, plain("/usr/bin/scrub", word), "cannot be written")
	}
}

func TestOnlyAPluginWithALaterHookPostponesTheScrub(t *testing.T) {
	dir := t.TempDir()
	const remote, vendored = `[{"example.invalid/docker#v1": null}]`, `[{"./plugins/mine": null}]`
	put(t, dir+"/agent/docker/hooks/command", "")
	if pluginsMayFollow(dir, remote) || !pluginsMayFollow(dir, vendored) {
		t.Error("misjudged without a pre-exit hook")
	}
	put(t, dir+"/agent/docker/hooks/pre-exit", "")
	if !pluginsMayFollow(dir, remote) || pluginsMayFollow(dir, "") {
		t.Error("misjudged with a pre-exit hook")
	}
}
