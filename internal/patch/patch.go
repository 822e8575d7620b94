// Package patch writes changes to files in the form that `git apply` takes.
package patch

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
)

// File is one side of a change. The zero value is no file.
type File struct {
	mode    string
	Content []byte
}

const linkMode = "120000"

// Regular is an ordinary file.
func Regular(content []byte, executable bool) File {
	if executable {
		return File{"100755", content}
	}
	return File{"100644", content}
}

// Link is a symbolic link.
func Link(target string) File { return File{linkMode, []byte(target)} }

// Write writes the change to one path, or nothing if git would see none. The caller
// learns of errors from its writer.
func Write(w io.Writer, path string, was, is File) {
	if was.mode != "" && is.mode != "" && (was.mode == linkMode) != (is.mode == linkMode) {
		Write(w, path, was, File{})
		was = File{}
	}
	same := bytes.Equal(was.Content, is.Content)
	if same && was.mode == is.mode {
		return
	}
	from, to := quote("a/"+path), quote("b/"+path)
	fmt.Fprintf(w, "diff --git %s %s\n", from, to)
	switch {
	case was.mode == "":
		from = "/dev/null"
		fmt.Fprintf(w, "new file mode %s\n", is.mode)
	case is.mode == "":
		to = "/dev/null"
		fmt.Fprintf(w, "deleted file mode %s\n", was.mode)
	case was.mode != is.mode:
		fmt.Fprintf(w, "old mode %s\nnew mode %s\n", was.mode, is.mode)
	}
	if was.mode == is.mode {
		fmt.Fprintf(w, "index %s..%s %s\n", was.blob(), is.blob(), is.mode)
	} else {
		fmt.Fprintf(w, "index %s..%s\n", was.blob(), is.blob())
	}
	switch {
	case same:
	case was.isText() && is.isText():
		fmt.Fprint(w, udiff.Unified(from, to, string(was.Content), string(is.Content)))
	default:
		fmt.Fprint(w, "GIT binary patch\n", literal(is.Content), literal(was.Content))
	}
}

// isText is false of a very large file too, which would take long to compare.
func (f File) isText() bool {
	return len(f.Content) <= 4<<20 && utf8.Valid(f.Content) && bytes.IndexByte(f.Content, 0) < 0
}

// blob is git's name for the content.
func (f File) blob() string {
	if f.mode == "" {
		return strings.Repeat("0", 2*sha1.Size)
	}
	return fmt.Sprintf("%x", sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(f.Content)), f.Content...)))
}

// quote writes every byte that is not plain in octal, so that a name stays on its line.
func quote(name string) string {
	var quoted strings.Builder
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&quoted, `\%03o`, c)
		} else {
			quoted.WriteByte(c)
		}
	}
	if quoted.String() == name && !strings.Contains(name, " ") {
		return name
	}
	return `"` + quoted.String() + `"`
}

// literal is content in git's own base 85, after zlib.
func literal(content []byte) string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	var packed bytes.Buffer
	zipper := zlib.NewWriter(&packed)
	_, _ = zipper.Write(content) // a buffer takes all
	_ = zipper.Close()
	text := fmt.Appendf(nil, "literal %d\n", len(content))
	for line := range slices.Chunk(packed.Bytes(), 52) {
		text = append(text, digits[9+len(line)]) // its length, from A to z
		for chunk := range slices.Chunk(line, 4) {
			var group [4]byte
			copy(group[:], chunk)
			for n, unit := binary.BigEndian.Uint32(group[:]), uint32(85*85*85*85); unit > 0; n, unit = n%unit, unit/85 {
				text = append(text, digits[n/unit])
			}
		}
		text = append(text, '\n')
	}
	return string(text) + "\n"
}
