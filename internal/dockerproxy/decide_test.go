package dockerproxy

import (
	"encoding/json"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/build"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/scrub/scrub/internal/surface/container"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestSourcesResolveInsideTheView(t *testing.T) {
	task := Task{Root: t.TempDir()}
	for link, target := range map[string]string{"absolute": "/run", "up": "../../../etc", "dangling": "/none/yet", "kernel": "/proc/self", "loop": "loop"} {
		must(t, os.Symlink(target, filepath.Join(task.Root, link)))
	}
	for path, want := range map[string]string{
		"/": "ROOT", "/missing/a": "ROOT/missing/a", "/../../etc": "ROOT/etc", "/absolute/docker.sock": "ROOT/run/docker.sock",
		"/up/passwd": "ROOT/etc/passwd", "/dangling": "ROOT/none/yet", "/dev/shm/a": "ROOT/dev/shm/a", "/device": "ROOT/device",
		"/dev/kvm": "/dev/kvm", "/sys/fs/cgroup": "/sys/fs/cgroup", "/kernel": "/proc/self", "/proc/../etc": "ROOT/etc", "/loop": "",
	} {
		got, err := task.resolve(path)
		same(t, path, want, strings.Replace(got, task.Root, "ROOT", 1))
		same(t, path+" fails", want == "", err != nil)
	}
}

func TestVolumeOptionsLeadIntoTheView(t *testing.T) {
	for _, c := range []struct {
		driver    string
		ask, want document
	}{
		{"", document{"type": "none", "o": "ro,rbind", "device": "/a"}, document{"type": "none", "o": "ro,rbind", "device": "/none/a"}},
		{"local", document{"device": "overlay", "o": "lowerdir=/a:/b,upperdir=/c"}, document{"device": "overlay", "o": "lowerdir=/none/a:/none/b,upperdir=/none/c"}},
		{"local", document{"type": "nfs", "device": ":/export"}, document{"type": "nfs", "device": ":/export"}},
		{"local", document{"type": "cifs", "device": "//server/share"}, document{"type": "cifs", "device": "//server/share"}},
		{"local", document{"type": "ext4", "device": "/dev/sdb"}, document{"type": "ext4", "device": "/dev/sdb"}},
		{"plugin", document{"device": "/a"}, document{"device": "/a"}},
	} {
		w := (&proxy{Task: Task{Root: "/none"}}).newRewrite()
		w.driverOptions(c.driver, c.ask)
		must(t, w.err)
		same(t, "options", c.want, c.ask)
	}
}

func TestRepliesShowTheTasksOwnNames(t *testing.T) {
	task := Task{ID: "one", Root: "/view/"}
	var reply any
	must(t, decode([]byte(`[{
		"Config": {"Labels": {"a": "b", "scrub.task": "one", "scrub.paths": "{\"/view/run/s\": \"/var/run/s\"}"}, "Env": ["A=/viewer", "B=/my/view/x"]},
		"Binds": ["/view/run/s:/s", "/view:/host:ro", "`+task.twinOf("data")+`:/d"], "Size": 9007199254740993
	}, {"Source": "/view/run/s", "RepoTags": ["a:1", "`+task.pinOf("a:1")+`"]},
	{"RepoTags": ["`+task.pinOf("b:1")+`"]}, {"Name": "`+task.twinOf("data")+`", "Mountpoint": "/m"}]`), &reply))
	got, err := json.Marshal(task.shown(reply, nil))
	must(t, err)
	same(t, "reply", `[{"Binds":["/var/run/s:/s","/:/host:ro","data:/d"],"Config":{"Env":["A=/viewer","B=/my/view/x"],"Labels":{"a":"b"}},"Size":9007199254740993},`+
		`{"RepoTags":["a:1"],"Source":"/run/s"}]`, string(got))
}

func TestWhoMayDoWhat(t *testing.T) {
	task := Task{Kept: func(name string) bool { return strings.HasSuffix(name, " kept") }}
	others := map[string]string{ownerLabel: "two"}
	for name, c := range map[string]struct {
		object
		want [3]bool
	}{
		"its own":               {object{sort: "container", own: true}, [3]bool{true, true, true}},
		"the admin's":           {object{sort: "container"}, [3]bool{true, false, false}},
		"the admin's, kept":     {object{sort: "container", Name: "kept"}, [3]bool{true, false, false}},
		"a kept volume":         {object{sort: "volume", Name: "kept"}, [3]bool{true, true, false}},
		"another task's":        {object{sort: "container", Labels: others}, [3]bool{}},
		"another task's, kept":  {object{sort: "container", Name: "kept", Labels: others}, [3]bool{true, true, false}},
		"from a task's commits": {object{sort: "container", Labels: map[string]string{ownerLabel: ""}}, [3]bool{true, false, false}},
	} {
		same(t, name, c.want, [3]bool{task.allows(c.object, toRead), task.allows(c.object, toUse), task.allows(c.object, toChange)})
	}
}

func TestWhatCannotBeUndoneIsRefused(t *testing.T) {
	for _, request := range []string{
		"POST /v1.47/swarm/leave", "DELETE /plugins/a/b", "POST /services/create", "PUT /volumes/a", "POST /v1.47/containers/a/checkpoints",
		"POST /v5.0.0/libpod/play/kube", "POST /v5.0.0/libpod/containers/a/mount", "PUT /v5.0.0/libpod/manifests/a", "PATCH /containers/a", "POST /new",
	} {
		method, path, _ := strings.Cut(request, " ")
		c := &call{r: httptest.NewRequest(method, path, nil)}
		same(t, request, 403, statusOf(c.route()(nil, c)))
	}
}

func TestAPruneHonoursItsFilters(t *testing.T) {
	now := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]bool{
		`{}`: true, `{"label": ["a", "c=d"]}`: true, `{"label": {"a=x": true}}`: false, `{"label": ["a", "z"]}`: false,
		`{"label!": ["a=b"]}`: false, `{"label!": ["z"]}`: true, `{"until": ["30m"]}`: true, `{"until": ["24h"]}`: false,
		`{"until": ["2029-01-01"]}`: false, `{"until": ["2030-01-01T23:30:00.5Z"]}`: true, `{"until": ["5"]}`: false,
	} {
		c := &call{r: httptest.NewRequest("POST", "/", nil)}
		c.setParam("Filters", text)
		given, err := c.filters()
		must(t, err)
		s, err := parseSieve(given, now)
		must(t, err)
		same(t, text, want, s.takes(map[string]string{"a": "b", "c": "d"}, now.Add(-time.Hour)))
	}
	for _, bad := range []filters{{"name": {"a"}}, {"until": {"soon"}}} {
		if _, err := parseSieve(bad, now); err == nil {
			t.Errorf("%v is taken", bad)
		}
	}
}

func img(id, parent string, tags ...string) image {
	m := image{ID: "sha256:" + id, RepoTags: tags}
	if parent != "" {
		m.ParentID = "sha256:" + parent
	}
	return m
}

func TestAMakingOwnsOnlyWhatItNames(t *testing.T) {
	for name, c := range map[string]struct {
		making
		now    store
		images map[string]bool
		tags   map[string]move
	}{
		"a build over a tag, beside the admin's": {
			making{Names: []string{"docker.io/library/app:1"}},
			store{img("aa", ""), img("bb", "aa"), img("cc", "bb", "app:1"), img("dd", "aa", "theirs:1"), img("ee", "")},
			map[string]bool{"sha256:bb": true, "sha256:cc": true}, map[string]move{"app:1": {"sha256:aa", "sha256:cc"}},
		},
		"a base that a build pulled": {
			making{Seen: []string{"aa", "bb"}}, store{img("aa", "", "app:1", "theirs:1"), img("bb", "", "base:2")},
			map[string]bool{"sha256:bb": true}, map[string]move{"base:2": {"", "sha256:bb"}},
		},
		"a tag on what was there": {
			making{Names: []string{"new:1"}}, store{img("aa", "", "app:1", "new:1")}, map[string]bool{}, map[string]move{"new:1": {"", "sha256:aa"}},
		},
		"a failure, while the admin takes the tag": {
			making{Names: []string{"app:1"}, Failed: true}, store{img("aa", ""), img("bb", "", "app:1")}, map[string]bool{}, map[string]move{},
		},
		"a whole repository": {
			making{Names: []string{"app:"}}, store{img("aa", "", "app:1"), img("bb", "", "app:2"), img("cc", "", "host/app:2")},
			map[string]bool{"sha256:bb": true}, map[string]move{"app:2": {"", "sha256:bb"}},
		},
		"a digest": {
			making{Names: []string{container.WithTag("host:5000/app:1@sha256:12")}}, store{{ID: "sha256:bb", RepoDigests: []string{"host:5000/app@sha256:12"}}},
			map[string]bool{"sha256:bb": true}, map[string]move{},
		},
	} {
		n := newNotes()
		c.Before = map[string][]string{"sha256:aa": {"app:1"}}
		c.account(&n, c.now)
		same(t, name, c.images, n.Images)
		same(t, name, c.tags, n.Tags)
	}
}

func TestWhichImagesGo(t *testing.T) {
	all := store{
		img("base", "", "base:1"), img("step", "base"), img("built", "step", "built:1"), img("under", "base"), img("kept", "under", "kept:1"),
		img("adopted", "", "theirs:1"), img("parent", ""), img("used", "parent"), img("below", ""), img("theirs", "below"),
	}
	n := newNotes()
	for id := range strings.FieldsSeq("step built under kept adopted parent used below") {
		n.Images["sha256:"+id] = true
	}
	n.Tags = map[string]move{"built:1": {Now: "sha256:built"}, "kept:1": {Now: "sha256:kept"}}
	task := Task{Kept: func(name string) bool { return name == "image kept:1" }}
	blocked := map[string]bool{}
	for id, f := range task.fates(all, &n, []object{{ImageID: "used"}}) {
		if f.goes {
			blocked[strings.TrimPrefix(id, "sha256:")] = f.inUse != nil
		}
	}
	same(t, "images that go, and whether they are in use", map[string]bool{"step": false, "built": false, "used": true, "parent": true}, blocked)
}

func TestAnImageOutlastsTheTasksTag(t *testing.T) {
	for name, c := range map[string]struct {
		tags, digests []string
		want          string
	}{
		"its last tag":                      {[]string{"app:1"}, nil, "localhost/scrub:scrub-untagged-aa"},
		"one of two":                        {[]string{"app:1", "other:1"}, nil, ""},
		"pulled by digest":                  {[]string{"app:1"}, []string{"app@sha256:aa"}, "app:scrub-untagged-aa"},
		"the same, in the containerd store": {[]string{"app:1", "other:1", "app@sha256:aa"}, nil, "app:scrub-untagged-aa"},
		"its repository has another":        {[]string{"app:1", "app:2", "app@sha256:aa"}, nil, ""},
	} {
		m := image{ID: "aa", RepoTags: c.tags, RepoDigests: c.digests}
		m.tidy()
		same(t, name, c.want, store{m}.spareTag(m, "app:1"))
		same(t, name+": a digest is taken for a tag", false, strings.Contains(strings.Join(m.tags(), " "), "@"))
	}
}

func TestWhichCacheRecordsAreTheTasks(t *testing.T) {
	at := func(minute int) time.Time { return time.Unix(int64(minute)*60, 0) }
	n := notes{Builds: map[string]span{"ended": {at(10), at(20)}, "cut off": {From: at(40)}}}
	for _, c := range []struct {
		sort          string
		created, used int
		want          bool
	}{
		{"regular", 15, 30, true}, {"regular", 5, 15, false}, {"regular", 30, 30, false}, {"regular", 99, 99, true},
		{"exec.cachemount", 5, 15, true}, {"exec.cachemount", 5, 30, false}, {"source.local", 5, 20, true},
	} {
		if got := n.wrote(build.CacheRecord{Type: c.sort, CreatedAt: at(c.created), LastUsedAt: new(at(c.used))}); got != c.want {
			t.Errorf("%+v: %v", c, got)
		}
	}
}

func TestTheTagsOfABuildAreReadFromItsExporters(t *testing.T) {
	field := func(number protowire.Number, value string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
	}
	entry := func(key, value string) string { return field(1, key) + field(2, value) }
	request := field(1, "ref") + field(4, entry("name", "old:1")) + field(7, entry("name", "an option")) +
		field(13, field(1, "moby")+field(2, entry("push", "true"))+field(2, entry("name", "a:1,b:2"))) + field(13, field(2, entry("name", "c")))
	same(t, "tags", []string{"old:1", "a:1", "b:2", "c"}, tagsInSolve([]byte(request)))
}

func TestNotesOfEachVersion(t *testing.T) {
	fixture, err := os.ReadFile("../../testdata/formats/docker-v1.json")
	must(t, err)
	task := Task{Notes: t.TempDir()}
	must(t, os.WriteFile(task.notesFile(), fixture, 0o600))
	must(t, task.note(func(*notes) {}))
	rewritten, err := os.ReadFile(task.notesFile())
	must(t, err)
	same(t, "the notes, read and written", strings.Join(strings.Fields(string(fixture)), ""), string(rewritten))
	for text, why := range map[string]string{`{"version": 2}`: "newer", `{}`: "damaged", `{"version": 1, "tags"`: "damaged", `{"version": 1, "tags": null}`: "damaged"} {
		must(t, os.WriteFile(task.notesFile(), []byte(text), 0o600))
		if _, err := task.readNotes(); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestADaemonThatIsDownMattersOnlyIfItWasUsed(t *testing.T) {
	task := Task{ID: "one", Daemon: filepath.Join(t.TempDir(), "none.sock"), Notes: t.TempDir()}
	_, _, err := task.Close(t.Context())
	must(t, err)
	must(t, task.startNotes())
	_, _, err = task.Close(t.Context())
	if err == nil {
		t.Error("the task is closed, and its objects are not known to be gone")
	}
}
