package tree_test

import (
	"bytes"
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/tree"
)

const archiveFixture = "/testdata/formats/archive-v1"

// archived makes what the fixture holds.
const archived = `mkdir -m 750 "$top"; cd "$top"; mkdir -m 700 folder; echo text > folder/file; ln folder/file twin
	ln -s folder/file link; mkfifo -m 640 pipe; printf x > $'odd\n\xff'; truncate -s 2M sparse; chmod 644 odd* sparse
	chown -hR runner: folder link; chmod 4751 twin; find . -exec touch -h -d @1000.5 {} +`

func readFixture(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func extract(data []byte, to string) (failures []error, err error) {
	x := tree.Extractor{
		Choose: func(abs string, _ bool) *tree.Target { return &tree.Target{Path: to + abs} },
		Done: func(_ string, err error) {
			if err != nil {
				failures = append(failures, err)
			}
		},
	}
	err = x.Extract(context.Background(), bytes.NewReader(data))
	x.Finish()
	return failures, err
}

func TestAnArchiveOfTheFirstVersionGivesItsTree(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		m.Sh("top=/root/want; " + archived + "; mkdir /root/got")
		for range 2 { // the second finds all in place
			if failures, err := extract(readFixture(t, archiveFixture), "/root/got"); err != nil || len(failures) > 0 {
				t.Fatal(failures, err)
			}
			m.Same("the archive", m.Files("/root/want"), m.Files("/root/got/top"))
		}
	})
}

func TestAnArchiveThatIsCutAnywhereIsRefusedAndLeavesNothing(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		data := readFixture(t, archiveFixture)
		m.Sh("mkdir /root/got")
		stride := 1
		if testing.Short() {
			stride = 29
		}
		for size := len(data) - 1; size >= 0; size -= stride {
			_, err := extract(data[:size], "/root/got")
			left, _ := os.ReadDir("/root/got")
			if err == nil || len(left) > 0 {
				t.Fatalf("cut at %d of %d: %v, and %v is left", size, len(data), err, left)
			}
		}
	})
}

func TestANewerArchiveIsRefused(t *testing.T) {
	newer := bytes.Replace(readFixture(t, "../../.."+archiveFixture), []byte("archive 1"), []byte("archive 2"), 1)
	err := tree.ListArchive(t.Context(), bytes.NewReader(newer), func(path string) { t.Error(path) })
	if err == nil || !strings.Contains(err.Error(), "no archive that this scrub can read") {
		t.Error(err)
	}
}

// Whatever the bytes, the reader ends, names only plain absolute paths, and takes two sound archives for one.
func FuzzListArchive(f *testing.F) {
	sound := readFixture(f, "../../.."+archiveFixture)
	f.Add(sound)
	f.Add(slices.Concat(sound, sound))
	f.Add(bytes.ReplaceAll(sound, []byte("/top/twin"), []byte("/top/../x")))
	f.Fuzz(func(t *testing.T, data []byte) {
		list := func(data []byte) (paths []string, err error) {
			err = tree.ListArchive(t.Context(), bytes.NewReader(data), func(abs string) {
				if !path.IsAbs(abs) || path.Clean(abs) != abs || abs == "/" {
					t.Errorf("it lists %q", abs)
				}
				paths = append(paths, abs)
			})
			return paths, err
		}
		once, err := list(data)
		if err != nil {
			return
		}
		twice, err := list(slices.Concat(data, data))
		if err != nil || !slices.Equal(twice, slices.Concat(once, once)) {
			t.Errorf("%q, and twice over %q, %v", once, twice, err)
		}
	})
}
