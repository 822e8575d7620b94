package secrets

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/dsnet/compress/bzip2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func packed(text string, open func(io.Writer) io.WriteCloser) string {
	var out bytes.Buffer
	w := open(&out)
	must(io.WriteString(w, text))
	must(0, w.Close())
	return out.String()
}

func gzipped(text string) string {
	return packed(text, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
}

func tarred(name, text string) string {
	return packed(text, func(w io.Writer) io.WriteCloser {
		archive := tar.NewWriter(w)
		must(0, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))}))
		return archive
	})
}

func zipped(header zip.FileHeader, text string) string {
	header.Method = zip.Deflate
	return packed(text, func(w io.Writer) io.WriteCloser {
		archive := zip.NewWriter(w)
		return struct {
			io.Writer
			io.Closer
		}{must(archive.CreateHeader(&header)), archive}
	})
}

// squeezable makes compressors really compress, so that only unpacking finds the token.
func squeezable(seed uint64) string { return strings.Repeat("gh p_ ", 200) + "\n" + token(seed) + "\n" }

func TestArchivesAreOpenedByContent(t *testing.T) {
	text, inner := squeezable(1), gzipped(squeezable(1))
	for _, c := range []struct{ why, data, want string }{
		{"gzip", inner, "github-pat:2"},
		{"gzip in two streams", gzipped(text[:len(text)-20]) + gzipped(text[len(text)-20:]), "github-pat:2"},
		{"gzip with padding", inner + strings.Repeat("\x00", 600), "github-pat:2"},
		{"zlib", packed(text, func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }), "github-pat:2"},
		{"bzip2", packed(text, func(w io.Writer) io.WriteCloser { return must(bzip2.NewWriter(w, nil)) }), "github-pat:2"},
		{"xz", packed(text, func(w io.Writer) io.WriteCloser { return must(xz.NewWriter(w)) }), "github-pat:2"},
		{"zstd", packed(text, func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) }), "github-pat:2"},
		{"lz4", packed(text, func(w io.Writer) io.WriteCloser { return lz4.NewWriter(w) }), "github-pat:2"},
		{"tar", tarred("a/b", text), "github-pat:2:a/b"},
		{"nested", gzipped(tarred("a.jar", zipped(zip.FileHeader{Name: "b.gz"}, inner))), "github-pat:2:a.jar/b.gz"},
		{"ar", fmt.Sprintf("%s%-48s%-10d`\n%s", arMagic, "data.gz/", len(inner), inner), "github-pat:2:data.gz"},
		{"UTF-16 in gzip", gzipped(wide(text, "", "\x00")), "github-pat:2"},
		{"a rule for the member's name", tarred(".netrc", "password "+letters(1, 9)+"\n"), "netrc-file-password:1:.netrc"},
		{"a token for a name", gzipped(tarred(token(1), text)), "github-pat:2:[redacted]"},
		{"a zip's comment", zipped(zip.FileHeader{Name: "a", Comment: token(1)}, ""), "github-pat:1"},
		{"after a gzip", gzipped("") + token(1), "github-pat:1"},
	} {
		if got := found(t, scanner(t, Config{}), "a.txt", c.data); got != c.want {
			t.Errorf("%s: found %q, want %q", c.why, got, c.want)
		}
	}
}

func TestGitPacksAreOpened(t *testing.T) {
	git := exec.Command("bash", "-ec", `git init -q .
		for secret; do { seq 500; echo "$secret"; seq 500; } | git hash-object -w --stdin; done > ids
		git pack-objects --stdout $OFFSETS < ids`, "-", token(1), token(2), token(3))
	for _, offsets := range []string{"", "--delta-base-offset"} {
		cmd := *git
		cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=/usr/local/bin:/usr/bin:/bin", "OFFSETS=" + offsets}
		hits, err := scanner(t, Config{}).Text("a", must(cmd.Output()))
		// A delta holds only what differs, which may be less than a whole token.
		if err != nil || len(hits) == 0 || !strings.HasPrefix(hits[0].Inside, "object ") {
			t.Errorf("found %v, %v", hits, err)
		}
	}
}

func TestPastALimitIsOpaque(t *testing.T) {
	nested, encoded := "nothing", "some text 123"
	for range maxNesting + 1 {
		nested = gzipped(nested)
	}
	for range maxEncodings + 1 {
		encoded = strings.ReplaceAll(strings.ReplaceAll(encoded, "%", "%25"), " ", "%20")
	}
	var many, weak strings.Builder
	for i := range uint64(maxHits + 1) {
		many.WriteString(token(i) + "\n")
		weak.WriteString("https://me:" + letters(i, 9) + "@host\n")
	}
	for _, c := range []struct{ data, want string }{
		{nested, "nested more than"},
		{encoded, "encoded more than"},
		{gzipped(strings.Repeat(gzipped(strings.Repeat("\x00", 1<<20)), 20<<10)), "unpacks to more than"},
		{gzipped(squeezable(1))[:30], "gzip data is damaged"},
		{tarred("a", "PK\x03\x04"), "zip data is damaged"},
		{zipped(zip.FileHeader{Name: "a", Flags: 1}, "x"), "encrypted"},
		{"7z\xbc\xaf\x27\x1c", "cannot open 7z"},
		{many.String(), "more than 1000 secrets"},
		{weak.String(), "100 short ones"},
	} {
		_, err := scanner(t, Config{}).Text("a", []byte(c.data))
		if _, ok := errors.AsType[Opaque](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestADamagedArchiveHidesNoPlainText(t *testing.T) {
	bomb := strings.Repeat(gzipped(strings.Repeat("\x00", 1<<20)), 100)
	for _, start := range []string{gzipMagic, "PK\x03\x04", "Rar!\x1a\x07", bomb} {
		if hits, err := scanner(t, Config{}).Text("a", []byte(start+" "+token(1))); len(hits) != 1 || err == nil {
			t.Errorf("%.8q: found %v, %v", start, hits, err)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, seed := range []string{gzipped(tarred("a", "b")), zipped(zip.FileHeader{Name: "a"}, "b"), arMagic + strings.Repeat("1", 70), "PACK\x00\x00\x00\x02\x00\x00\x00\x01\x70"} {
		f.Add([]byte(seed))
	}
	s := scanner(f, Config{})
	want := s.fingerprint(token(1))
	f.Fuzz(func(t *testing.T, data []byte) {
		hits, err := s.Text("a", append(data, "\n"+token(1)+"\n"...))
		if _, ok := errors.AsType[Opaque](err); err != nil && !ok {
			t.Errorf("not opaque: %v", err)
		}
		if !strings.Contains(fmt.Sprint(hits), want) && (err == nil || !strings.Contains(err.Error(), "secrets")) {
			t.Errorf("what came before hid a token: %v, %v", hits, err)
		}
	})
}
