package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

func TestEachVersionSaysWhatItLookedAtAndKeepsItsDigest(t *testing.T) {
	for version, want := range map[string]aspect.Set{
		"v1": nil,
		"v2": {aspect.FolderTimes, aspect.Reach},
		"v3": {aspect.CoreDumps, aspect.Elevated, aspect.FolderTimes, aspect.Lingering, aspect.Pipes, aspect.Reach},
	} {
		t.Run(version, func(t *testing.T) {
			dir := At("../../testdata/formats/baseline-" + version)
			m, err := dir.Load(Baseline)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, m.Looked); diff != "" || m.Reach == nil {
				t.Errorf("reach %v\n%s", m.Reach, diff)
			}
			stored, err := os.ReadFile(dir.Path(Baseline.manifest()))
			if err != nil {
				t.Fatal(err)
			}
			if digest := hex.EncodeToString(stored[len(stored)-sha256.Size:]); m.Digest != digest {
				t.Errorf("the digest is %s, and was stored as %s", m.Digest, digest)
			}
			header, err := dir.Header(Baseline)
			if err != nil || !cmp.Equal(header.Reach, m.Reach) || header.LookedAt(aspect.Reach) != m.LookedAt(aspect.Reach) {
				t.Errorf("the header is %+v: %v", header, err)
			}

			var saved bytes.Buffer
			if err := encodeManifest(&saved, m); err != nil {
				t.Fatal(err)
			}
			again, err := decodeManifest(bytes.NewReader(saved.Bytes()), int64(saved.Len()))
			if err != nil || !cmp.Equal(want, again.Looked) {
				t.Errorf("saved again, it is %+v: %v", again, err)
			}
		})
	}
}

func TestVersion3HasItsPipesAndItsLaterKeeps(t *testing.T) {
	dir := At("../../testdata/formats/baseline-v3")
	m, err := dir.Load(Baseline)
	if err != nil {
		t.Fatal(err)
	}
	want := &Reach{UID: 61000, Lasting: []string{"/workspace/out"}, Outdated: []string{"/workspace/out"}}
	if diff := cmp.Diff(want, m.Reach) + cmp.Diff([]string{"/workspace/jobs"}, m.FilledPipes); diff != "" {
		t.Error(diff)
	}
	if content, err := m.Roots[0].Find("/workspace/d/f").Content(dir.Store(m, nil), 99); string(content) != "one\n" {
		t.Errorf("the file holds %q: %v", content, err)
	}
}

func TestMarksBecomeAspects(t *testing.T) {
	daemon := aspect.Set{aspect.ContainerDaemon}
	firstSorts := daemon.With(aspect.Containers("container"), aspect.Containers("volume"), aspect.Containers("network"), aspect.Containers("image"))
	for name, c := range map[string]struct {
		stored, left string
		looked       aspect.Set
		pipes        []string
	}{
		"no marks": {stored: `{"service":[{"id":"linger","saved":"AA=="}]}`},
		"services": {
			stored: `{"service":[{"id":"thorough"},{"id":"linger"},{"id":"systemd manager"}]}`, left: `{"service":[{"id":"linger"}]}`,
			looked: aspect.Set{aspect.Lingering, aspect.CoreDumps, aspect.Elevated, aspect.UserManager},
		},
		"an empty daemon, before the marks": {stored: `{"container":null}`, looked: firstSorts},
		"a build cache, before the marks":   {stored: `{"container":[{"id":"cache a"}]}`, looked: firstSorts.With(aspect.Containers("cache"))},
		"marked sorts": {
			stored: `{"container":[{"id":"volume a"},{"id":"sort container"},{"id":"sort pod"}]}`, left: `{"container":[{"id":"volume a"}]}`,
			looked: firstSorts.With(aspect.Containers("pod")),
		},
		"a daemon that was down": {stored: `{"container":[{"id":"sort none"}]}`, left: `{"container":null}`, looked: daemon},
		"empty pipes":            {stored: `{"filled pipes":[]}`, left: `{}`, looked: aspect.Set{aspect.Pipes}},
		"a filled pipe":          {stored: `{"filled pipes":[{"id":"/w/p"}]}`, left: `{}`, looked: aspect.Set{aspect.Pipes}, pipes: []string{"/w/p"}},
		"malformed":              {stored: `{"service":7}`},
	} {
		m := &Manifest{Surfaces: json.RawMessage(c.stored)}
		m.migrate(2)
		if c.left == "" {
			c.left = c.stored
		}
		if diff := cmp.Diff(c.looked.With(aspect.FolderTimes), m.Looked) + cmp.Diff(c.left, string(m.Surfaces)) + cmp.Diff(c.pipes, m.FilledPipes); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAReachIsInferredOnlyWhereNoneWasStored(t *testing.T) {
	home := t.TempDir()
	link := filepath.Join(home, "link")
	if err := os.Symlink("target", link); err != nil {
		t.Fatal(err)
	}
	later, earlier := time.Now().Add(time.Hour), time.Now().Add(-time.Hour)
	caches, links := []string{"go cache /mod"}, map[string]string{link: "target"}
	for name, c := range map[string]struct {
		policy    string
		recorded  time.Time
		homeOwner uint32
		looked    aspect.Set
		want      Reach
	}{
		"the same policy":        {"recorded", later, 7, nil, Reach{UID: 7, Caches: caches, Links: links}},
		"an edited policy":       {"edited", later, 7, nil, Reach{UID: 7, Links: links}},
		"a link that came later": {"edited", earlier, 7, nil, Reach{UID: 7, Links: map[string]string{}}},
		"another's home":         {"edited", later, 8, nil, Reach{UID: 8, Links: links}},
		"a stored reach":         {"recorded", later, 7, aspect.Set{aspect.Reach}, Reach{UID: 9}},
	} {
		m := &Manifest{
			Policy: "recorded", Recorded: c.recorded, Home: home, Unrecorded: []string{link, home}, Looked: c.looked, Reach: &Reach{UID: 9},
			Roots: []tree.Root{{Path: home, Zone: tree.Restore, Node: &tree.Node{Mode: unix.S_IFDIR, UID: c.homeOwner}}},
		}
		m.InferReach(&account.User{UID: 7}, c.policy, func() *Reach { return &Reach{Caches: caches} })
		if diff := cmp.Diff(c.want, *m.Reach); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
