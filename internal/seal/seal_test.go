package seal_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/seal"
)

var key = seal.Key(bytes.Repeat([]byte{7}, 32))

func read(k seal.Key, path string) (text string, err error) {
	err = k.Read(path, func(r io.Reader) error {
		data, err := io.ReadAll(r)
		text = string(data)
		return err
	})
	return text, err
}

func TestAFileOfTheFirstVersionOpens(t *testing.T) {
	if text, err := read(key, "../../testdata/formats/sealed-v1"); text != "sealed text\n" || err != nil {
		t.Errorf("%q, %v", text, err)
	}
}

func TestASealedFileOpensOnlyWholeAndWithItsKey(t *testing.T) {
	const text = "what the last task wrote"
	var sealed bytes.Buffer
	err := key.Fill(&sealed, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
	if err != nil || bytes.Contains(sealed.Bytes(), []byte(text)) {
		t.Fatalf("%q, %v", &sealed, err)
	}
	whole := sealed.Bytes()
	altered := bytes.Clone(whole)
	altered[len(altered)-20] ^= 1
	for name, c := range map[string]struct {
		key   seal.Key
		data  []byte
		opens bool
	}{
		"whole":       {key, whole, true},
		"another key": {seal.Key("another"), whole, false},
		"cut":         {key, whole[:len(whole)-1], false},
		"altered":     {key, altered, false},
		"empty":       {key, nil, false},
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path+seal.Suffix, c.data, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := read(c.key, path); (err == nil) != c.opens || (got == text) != c.opens {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}
