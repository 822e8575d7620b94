package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/scrub/scrub/internal/sys/tree"
)

const baselineFixture = "../../testdata/formats/baseline-v1"

func TestVersion1OpensWhole(t *testing.T) {
	dir := At(baselineFixture)
	m, err := dir.Load(Baseline)
	if err != nil {
		t.Fatal(err)
	}
	store := dir.Store(m, nil)
	if damage := store.Check(); len(damage.Packs) > 0 {
		t.Errorf("damaged: %v", damage.Packs)
	}
	var got []string
	root := tree.Innermost(m.Roots, "/workspace")
	root.Node.EachPath(root.Path, func(abs string, n *tree.Node) bool {
		line := fmt.Sprintf("%q %o %d", abs, n.Mode, n.UID)
		if n.IsRegular() {
			content, err := n.Content(store, 1<<30)
			line += fmt.Sprintf(" %d %d %q %v", n.Size, n.MtimeSec, bytes.Trim(content, "\x00"), err)
		}
		if n.Rare != nil {
			line += fmt.Sprintf(" %v", *n.Rare)
		}
		if got = append(got, line); n.Stamp.Ino == 0 {
			t.Errorf("%s has no stamp", abs)
		}
		return true
	})
	want := []string{
		`"/workspace" 40755 61000`,
		`"/workspace/d" 40700 61000 { [{user.note x}] 0 0 0 0}`,
		`"/workspace/d/twin" 100644 61000 4 1000000000 "one\n" <nil> { [] 0 0 2 1}`,
		`"/workspace/f" 100644 61000 4 1000000000 "one\n" <nil> { [] 0 0 2 1}`,
		`"/workspace/link" 120777 61000 {f [] 0 0 0 0}`,
		`"/workspace/sparse\xff" 100644 61000 2000003 1000000000 "end" <nil>`,
	}
	if diff := cmp.Diff(want, got); diff != "" || m.User != "runner" || len(m.Login) == 0 {
		t.Errorf("user %q, login %q\n%s", m.User, m.Login, diff)
	}
}

func TestVersion2HasTheTimesOfFoldersAndItsReach(t *testing.T) {
	dir := At("../../testdata/formats/baseline-v2")
	m, err := dir.Load(Baseline)
	if err != nil {
		t.Fatal(err)
	}
	folder := m.Roots[0].Find("/workspace/d")
	if !folder.Timed || folder.MtimeSec != 1e9 || folder.MtimeNsec != 5e8 {
		t.Errorf("the folder is %+v", folder)
	}
	if content, err := m.Roots[0].Find("/workspace/d/f").Content(dir.Store(m, nil), 99); string(content) != "one\n" {
		t.Errorf("the file holds %q: %v", content, err)
	}
	want := &Reach{
		UID: 61000, Caches: []string{"go cache /workspace/mod"}, Keeps: []string{"unit a.service"},
		Lasting: []string{"/workspace/link/out", "/workspace/d/out"}, Links: map[string]string{"/workspace/link": "/workspace/d"},
	}
	if diff := cmp.Diff(want, m.Reach); diff != "" {
		t.Error(diff)
	}
}

// The stored baseline leaves most of the header's optional keys out.
func TestEveryKeyOfAVersion1HeaderIsRead(t *testing.T) {
	stored, err := os.ReadFile("../../testdata/formats/header-v1.json")
	var m Manifest
	if err = errors.Join(err, json.Unmarshal(stored, &m)); err != nil {
		t.Fatal(err)
	}
	if again, err := json.Marshal(m); err != nil || !bytes.Equal(again, bytes.TrimSpace(stored)) {
		t.Errorf("it came back as %s, %v", again, err)
	}
}

func manifestBody(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile(baselineFixture + "/baseline/manifest")
	if err != nil {
		t.Fatal(err)
	}
	return data[:len(data)-sha256.Size]
}

func decodeSealed(body []byte) (*Manifest, error) {
	sum := sha256.Sum256(body)
	return decodeManifest(bytes.NewReader(append(bytes.Clone(body), sum[:]...)), int64(len(body)+len(sum)))
}

func TestAManifestWithARightChecksumMayStillBeRefused(t *testing.T) {
	for _, c := range []struct {
		old, edited string
		want        error
	}{
		{"scrub manifest 1", "scrub manifest 4", errNewer},
		{"\x04twin", "\x04../x", errMalformed},
		{"\x04link", "\x04aaaa", errMalformed},
		{`"/workspace"`, `"/a/../work"`, errMalformed},
	} {
		if _, err := decodeSealed(bytes.ReplaceAll(manifestBody(t), []byte(c.old), []byte(c.edited))); !errors.Is(err, c.want) {
			t.Errorf("with %q: %v", c.edited, err)
		}
	}
}

// The fuzzer's input gets a right checksum, so that the parser itself is tried.
func FuzzManifest(f *testing.F) {
	body := manifestBody(f)
	for cut := 0; cut < 300; cut += 7 {
		f.Add(body[:len(body)-cut])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := decodeSealed(body)
		if err != nil {
			return
		}
		m.eachNode(func(root *tree.Root, n *tree.Node) {
			if n != root.Node && (n.Name == "" || n.Name == ".." || strings.Contains(n.Name, "/")) {
				t.Fatalf("the name %q was let in", n.Name)
			}
		})
		var again bytes.Buffer
		if encodeManifest(&again, m) != nil {
			return // a time that JSON can read but not write
		}
		back, err := decodeManifest(bytes.NewReader(again.Bytes()), int64(again.Len()))
		if err != nil || len(back.Roots) != len(m.Roots) || len(m.Roots) > 0 && !cmp.Equal(back.Roots[0].Node, m.Roots[0].Node, cmp.AllowUnexported(tree.Node{})) {
			t.Fatalf("it does not survive being written again: %v", err)
		}
	})
}
