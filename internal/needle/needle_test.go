package needle

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/redact"
)

func TestAStreamIsMaskedWhereverItIsDivided(t *testing.T) {
	short := rand.Text()
	long, lines := short+rand.Text(), "first line\n"+rand.Text()+"\nlast line"
	set := New().With(map[string]string{"SHORT": short, "LONG": long, "LINES": lines + "\n", "TINY": "abc", "OVER": short[20:] + "-and-over"})
	text := strings.Repeat(".", 300) + short + " abc " + long + lines + " " + short + "-and-over " + short[:20]
	want := strings.Repeat(".", 300) + "[redacted] abc [redacted][redacted] [redacted] " + short[:20]
	for size := 1; size <= len(text); size++ {
		var out bytes.Buffer
		w := set.Masking(&out)
		for part := range slices.Chunk([]byte(text), size) {
			_, _ = w.Write(part)
		}
		if err := w.Flush(); err != nil || out.String() != want || !slices.Equal(w.Names(), []string{"SHORT", "LONG", "LINES", "OVER"}) {
			t.Fatalf("in writes of %d: %q, %q, %v", size, &out, w.Names(), err)
		}
	}
}

func TestAValueIsKnownInItsEncodingsByAnotherProcess(t *testing.T) {
	value := `p&ss/"` + rand.Text()
	stored, _ := json.Marshal(New().With(map[string]string{"KEY": value}))
	var set *Set
	err := json.Unmarshal(stored, &set)
	if err != nil || bytes.Contains(stored, []byte(value[6:])) {
		t.Fatalf("%s: %v", stored, err)
	}
	quoted, _ := json.Marshal(value)
	texts := []string{value, url.QueryEscape(value), string(quoted)}
	for _, user := range []string{"a:", "ab:", "abc:"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(user+value)))
	}
	for _, text := range texts {
		if !set.In([]byte(text)) {
			t.Errorf("it is not found in %s", text)
		}
	}
	if set.In([]byte(value[1:])) || set.In([]byte(value[:len(value)-1])) {
		t.Error("a part of it is taken for it")
	}
	set.Conceal()
	if got := redact.Name("/tmp/" + value); got != "/tmp/[redacted]" {
		t.Errorf("a name shows as %s", got)
	}
}

func TestSearchFindsEachHolder(t *testing.T) {
	value, root := rand.Text(), t.TempDir()
	var gzipped, zipped bytes.Buffer
	g, z := gzip.NewWriter(&gzipped), zip.NewWriter(&zipped)
	member, _ := z.Create("member")
	_, err := io.WriteString(io.MultiWriter(g, member), strings.Repeat("a", 1000)+value)
	err = errors.Join(err, g.Close(), z.Close(), os.Symlink("/"+value, root+"/link"))
	for name, text := range map[string]string{
		"across": strings.Repeat("\n", 64<<10+20) + value, "gzip": gzipped.String(), "zip": zipped.String(), "name-" + value: "", "other": value[1:],
	} {
		err = errors.Join(err, os.WriteFile(root+"/"+name, []byte(text), 0o600))
	}
	sparse, _ := os.Create(root + "/sparse")
	_, unwritten := sparse.WriteAt([]byte(value), 1<<39)
	if err := errors.Join(err, unwritten, sparse.Truncate(1<<40), sparse.Close()); err != nil {
		t.Fatal(err)
	}
	var want []Hit
	for _, name := range []string{"across", "gzip", "link", "name-" + value, "sparse", "zip"} {
		want = append(want, Hit{root + "/" + name, "KEY"})
	}
	if got := New().With(map[string]string{"KEY": value}).Search(t.Context(), root, nil); !slices.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
}
