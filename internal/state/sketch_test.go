package state

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/tree"
)

func sampleSketch() *Sketch {
	folder := &tree.Node{Name: "etc", Mode: unix.S_IFDIR | 0o755, Timed: true, MtimeSec: 5, Stamp: tree.Stamp{Ino: 2, Ctime: 6e9}, Trusted: true}
	folder.SetChildren([]tree.Node{
		{Name: "hashed", Mode: unix.S_IFREG | 0o644, Size: 3, Digest: tree.Digest{1}, Stamp: tree.Stamp{Ino: 3, Ctime: 7e9}},
		{Name: "link", Mode: unix.S_IFLNK | 0o777, Rare: &tree.Rare{Target: "hashed"}},
		{Name: "stamped", Mode: unix.S_IFREG | 0o600, UID: 1, Size: 1 << 30, MtimeSec: 8, Stamp: tree.Stamp{Ino: 4, Ctime: 9e9}},
	})
	return &Sketch{
		At: time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC), Keep: []string{"/run"}, Services: []string{"/var/lib/db"},
		Accounts: []uint32{7}, Packages: map[string]string{"a:all": "1"}, Lost: "why",
		Parts: []SketchPart{{Path: "/etc", Node: folder, Boot: "b1"}, {Path: "/opt/\xff", Seen: tree.Stamp{Ino: 9, Ctime: 1}}},
	}
}

func TestSketchOfVersion1OpensWhole(t *testing.T) {
	got, err := At("../../testdata/formats").LoadSketch("sketch-v1")
	if err != nil || !reflect.DeepEqual(got, sampleSketch()) {
		t.Fatalf("%+v, %v", got, err)
	}
}

func TestSketchIsRefusedIfDamagedOrNewer(t *testing.T) {
	d := At(t.TempDir())
	if err := d.SaveSketch(SystemSketch, sampleSketch()); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(d.Path(string(SystemSketch)))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := decodeSketch(data); err != nil || !reflect.DeepEqual(got, sampleSketch()) {
		t.Fatalf("%+v, %v", got, err)
	}
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, data[:i]} {
			if _, err := decodeSketch(damaged); err == nil {
				t.Fatalf("damage at byte %d was missed", i)
			}
		}
	}
	if _, err := decodeSketch(bytes.Replace(data, []byte("sketch 1"), []byte("sketch 2"), 1)); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Fatal(err)
	}
}
