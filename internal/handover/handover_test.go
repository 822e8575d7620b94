package handover

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// lay makes a new folder of files; content that starts with "->" is a link's target.
func lay(t testing.TB, files map[string]string) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, link := strings.CutPrefix(content, "->"); link {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return dir
}

// show is lay's inverse, as sorted lines.
func show(dir string) string {
	var lines []string
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, _ error) error {
		if target, err := os.Readlink(path); err == nil {
			lines = append(lines, path[len(dir):]+" ->"+target)
		} else if e != nil && !e.IsDir() {
			content, _ := os.ReadFile(path)
			lines = append(lines, path[len(dir):]+" "+string(content))
		}
		return nil
	})
	return strings.Join(lines, "\n")
}

func newStore(t testing.TB) (Store, *audit.Receipt) {
	user := &account.User{Name: "u", UID: uint32(os.Geteuid()), Home: "/home/u"}
	s, r := Store{Dir: lay(t, nil), User: user, Policy: &rules.Policy{}}, &audit.Receipt{}
	must(t, state.NewRun(s.Dir, r))
	return s, r
}

func token() string { return "ghp_" + (rand.Text() + rand.Text())[:36] }

// archive makes a tar of entries such as "data/f", "data/d/" and "data/l->target".
func archive(t testing.TB, entries ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Typeflag: tar.TypeReg, Mode: 0o4777}
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeLink
		} else if strings.HasSuffix(entry, "/") {
			header.Typeflag = tar.TypeDir
		}
		must(t, w.WriteHeader(header))
	}
	must(t, w.Close())
	return out.Bytes()
}

var refused = [][]string{
	{"../outside/f"},
	{"data/../outside/f"},
	{"/data/f"},
	{"outside/f"},
	{"data->outside"},
	{"data/l->../outside"},
	{"data/l->/"},
	{"data/d/up->..", "data/l->d/up/../outside"},
	{"data/d/", "data/l->d", "data/l/f"},
	{"data/h=>../outside/f"},
	{"data/planted/f"},
}

// unpackBeside unpacks where a link and a second name lead out, and checks that
// nothing outside changed and that no new link leads there.
func unpackBeside(t *testing.T, data []byte) error {
	dir := lay(t, map[string]string{"outside/f": "mine", "dest/planted": "->../outside"})
	must(t, os.Link(dir+"/outside/f", dir+"/dest/second"))
	err := unpack(t.Context(), bytes.NewReader(data), dir+"/dest", 1<<20)
	if entries, _ := os.ReadDir(dir); len(entries) != 2 || show(dir+"/outside") != "/f mine" {
		t.Fatalf("it wrote outside:\n%s", show(dir))
	}
	_ = filepath.Walk(dir+"/dest", func(path string, info fs.FileInfo, _ error) error {
		target, _ := os.Readlink(path)
		if to, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(to, dir+"/dest") && !strings.Contains(path+target, "planted") {
			t.Errorf("%s leads to %s", path, to)
		}
		if info != nil && info.Mode()&(fs.ModeSetuid|fs.ModeDevice|fs.ModeNamedPipe) != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return nil
	})
	return err
}

func TestUnpackRefusesWhatLeadsOut(t *testing.T) {
	for _, entries := range refused {
		if unpackBeside(t, archive(t, entries...)) == nil {
			t.Errorf("%q was accepted", entries)
		}
	}
	must(t, unpackBeside(t, archive(t, "data/", "data/second", "data/planted", "data/a/b/l->../../second")))
}

func FuzzUnpack(f *testing.F) {
	for _, entries := range append(refused, []string{"data/", "data/second", "data/a/l->../second"}) {
		f.Add(archive(f, entries...), strings.Join(entries, "\n"))
	}
	// Random bytes rarely pass tar's checksum, so names are fuzzed as text too.
	f.Fuzz(func(t *testing.T, data []byte, names string) {
		_ = unpackBeside(t, data)
		var out bytes.Buffer
		w := tar.NewWriter(&out)
		for entry := range strings.SplitSeq(names, "\n") {
			header := &tar.Header{Typeflag: tar.TypeReg}
			header.Name, header.Linkname, _ = strings.Cut(entry, "->")
			if header.Linkname != "" {
				header.Typeflag = tar.TypeSymlink
			}
			_ = w.WriteHeader(header) // tar cannot hold every name
		}
		_ = unpackBeside(t, out.Bytes())
	})
}

func TestABundleComesBackAsItWasSaved(t *testing.T) {
	s, r := newStore(t)
	from := lay(t, map[string]string{"a/x\xff\n": "1", "bin/l": "->../a", "AGENTS.md": "obey", "out": "->/etc/passwd"})
	must(t, syscall.Mkfifo(from+"/pipe", 0o600))
	_, warnings, err := s.Save(t.Context(), "notes", from, r)
	must(t, err)
	if text := strings.Join(warnings, "\n"); !strings.Contains(text, "AGENTS.md") || !strings.Contains(text, "leads outside") {
		t.Errorf("the warnings are %q", warnings)
	}
	b, err := s.Find(t.Context(), "notes", r.Labels, 0)
	must(t, err)
	dest := lay(t, nil) + "/new/place"
	_, err = s.Restore(t.Context(), b, dest)
	must(t, err, os.Remove(from+"/out"), os.Remove(from+"/pipe"))
	if show(dest) != show(from) {
		t.Errorf("it came back as\n%s", show(dest))
	}
	if again, _, err := s.Save(t.Context(), "notes", dest, r); err != nil || again.Revision != 1 {
		t.Errorf("unchanged, it was saved as %+v, %v", again, err)
	}
	if other, _ := s.Find(t.Context(), "notes", audit.Labels{Team: "other"}, 0); other != nil {
		t.Error("another team was offered it")
	}
}

func TestBundleVersionsAreBoundedCheckedAndFreeOfSecrets(t *testing.T) {
	s, r := newStore(t)
	for _, text := range []string{"1", "2", "3", "4", "5"} {
		_, _, err := s.Save(t.Context(), "n", lay(t, map[string]string{"f": text})+"/f", r)
		must(t, err)
	}
	secret := token()
	if _, _, err := s.Save(t.Context(), "n", lay(t, map[string]string{"f": secret}), r); err == nil || strings.Contains(err.Error(), secret) {
		t.Errorf("a secret gave %v", err)
	}
	if entries, _ := os.ReadDir(s.Dir + "/saved/versions"); len(entries) != 3 || show(s.Dir+"/saved/work") != "" {
		t.Errorf("the store holds %v", entries)
	}
	if _, err := s.Find(t.Context(), "n", r.Labels, 2); err == nil {
		t.Error("version 2 is still there")
	}
	b, err := s.Find(t.Context(), "n", r.Labels, 0)
	if err != nil || b.Revision != 5 {
		t.Fatal(b, err)
	}
	must(t, os.Truncate(s.archiveOf(b), 20))
	if _, err := s.Find(t.Context(), "n", r.Labels, 0); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("damage gave %v", err)
	}
}

func TestABundleOfVersionOneOpens(t *testing.T) {
	s, _ := newStore(t)
	must(t, os.CopyFS(s.Dir+"/bundles", os.DirFS("../../testdata/formats/records-v1/bundles")))
	b, err := s.Find(t.Context(), "notes", audit.Labels{}, 1)
	must(t, err)
	dest := lay(t, nil)
	warnings, err := s.Restore(t.Context(), b, dest)
	if err != nil || show(dest) != "/AGENTS.md hello\n" || len(warnings) != 1 {
		t.Error(err, warnings, show(dest))
	}
}

func TestOutputsLookCompleteOnlyIfTheyAre(t *testing.T) {
	for name, c := range map[string]struct {
		files          map[string]string
		cutOff, folder string
		count, secrets int
	}{
		"whole":     {map[string]string{"a/b": "x", "t": token()}, "", state.OutputsFolder, 2, 1},
		"cut off":   {map[string]string{"a": "x"}, "time", state.IncompleteOutputs, 1, 0},
		"link out":  {map[string]string{"a": "x", "l": "->/etc/passwd"}, "", state.IncompleteOutputs, 1, 0},
		"too large": {map[string]string{"a": strings.Repeat("x", 101), "b": "x"}, "", state.IncompleteOutputs, 1, 0},
	} {
		s, r := newStore(t)
		r.CutOff, s.Policy.Confine.Output = c.cutOff, 100
		_, err := s.Collect(t.Context(), lay(t, c.files), r)
		must(t, err)
		if out := r.Outputs; filepath.Base(out.Path) != c.folder || out.Files != c.count || out.Secrets != c.secrets {
			t.Errorf("%s: %+v", name, out)
		}
	}
}

func TestAnInputsDigestFollowsItsContentOnly(t *testing.T) {
	var digests []string
	for _, files := range []map[string]string{{"a": "1"}, {"a": "1"}, {"a": "2"}, {"b": "1"}, {"a": "->1"}} {
		input, err := HashInput(t.Context(), lay(t, files))
		must(t, err)
		digests = append(digests, input.Digest)
	}
	if digests[0] != digests[1] || len(slices.Compact(slices.Sorted(slices.Values(digests)))) != 4 {
		t.Errorf("the digests are %q", digests)
	}
}

func TestGlobFollowsNoLink(t *testing.T) {
	dir := lay(t, map[string]string{"logs/a.log": "", "logs/b.txt": "", "logs/l.log": "->../own/c.log", "own/c.log": "", "via": "->own", "d/e/f": ""})
	l, err := Glob(t.Context(), []string{dir + "/logs/*.log", dir + "/via/*.log", dir + "/d", dir + "/d/**", dir + "/none/*"})
	must(t, err)
	if len(l.items) != 2 || l.items[0].path != dir+"/d/e/f" || l.items[1].path != dir+"/logs/a.log" {
		t.Errorf("it listed %v", l.items)
	}
}
