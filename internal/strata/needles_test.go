package strata

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestSecretsAreFoundInCompilerCaches(t *testing.T) {
	path, secret := filepath.Join(t.TempDir(), "needles"), rand.Text()
	errStart := StartNeedles(path)
	Shun(path, map[string]string{"TOKEN": secret})
	needles, errRead := ReadNeedles(path)
	packer, errPack := zstd.NewWriter(nil)
	if err := errors.Join(errStart, errRead, errPack); err != nil {
		t.Fatal(err)
	}
	for value, want := range map[string]bool{secret: true, rand.Text(): false} {
		// Its first half comes earlier too, so the value does not show in the packed bytes.
		packed := packer.EncodeAll([]byte(strings.Repeat(value[:13]+"\n", 200)+value), nil)
		var zipped bytes.Buffer
		archive := zip.NewWriter(&zipped)
		member, err := archive.Create("obj")
		if err == nil {
			_, err = member.Write(packed)
		}
		err = errors.Join(err, archive.Close())
		if err != nil || bytes.Contains(packed, []byte(value)) {
			t.Fatal("the value was not packed: ", err)
		}
		for name, content := range map[string][]byte{
			"zstd": packed, "ccache": append([]byte(ccacheMagic+"\x01\x00\x01 header"), packed...), "sccache": zipped.Bytes(),
		} {
			got := needles.inFile(bytes.NewReader(content), int64(len(content)))
			if got != want {
				t.Errorf("%s: found is %v, want %v", name, got, want)
			}
		}
	}
}
