package needle

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestSecretsAreFoundInCompilerCaches(t *testing.T) {
	secret := rand.Text()
	needles := New().With(map[string]string{"TOKEN": secret})
	packer, err := zstd.NewWriter(nil)
	if err != nil {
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
			got := len(needles.InFile(t.Context(), bytes.NewReader(content), int64(len(content)))) > 0
			if got != want {
				t.Errorf("%s: found is %v, want %v", name, got, want)
			}
		}
	}
}
