package container

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/state"
)

func TestAStoredImageGivesItsArchiveBack(t *testing.T) {
	c := Copies{state.At("../../../testdata/formats/images-v1")}
	var archive bytes.Buffer
	if err := c.writeArchive(&archive, c.entries("sha256:"+strings.Repeat("a", 64))); err != nil {
		t.Fatal(err)
	}
	got, in := "", tar.NewReader(&archive)
	for header, err := in.Next(); err == nil; header, err = in.Next() {
		text, _ := io.ReadAll(in)
		got += fmt.Sprintf("%c %s %s%q;", header.Typeflag, header.Name, header.Linkname, text)
	}
	if want := `5 l/ "";0 l/layer.tar "layer\n";2 same.tar l/layer.tar"";`; got != want {
		t.Errorf("it holds %s", got)
	}
	if c.has("sha256:" + strings.Repeat("b", 64)) {
		t.Error("an image without an index has a copy")
	}
}
