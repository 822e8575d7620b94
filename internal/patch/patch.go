// Package patch writes changes to files in the form that `git apply` takes.
package patch

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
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

// Equal reports whether git would see no change between the two.
func (f File) Equal(other File) bool {
	return f.mode == other.mode && bytes.Equal(f.Content, other.Content)
}

// These are the names that git takes for its own on some filesystem.
var (
	gitFolder  = lazily(`(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])`)
	gitModules = lazily(`(?i)(^|[/\\])(\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*($|[/:])`)
)

func lazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// ErrName refuses a path for which `git apply` would refuse the whole patch.
var ErrName = errors.New("git refuses its name")

// Writer writes one patch. The caller learns of failed writes from Out.
type Writer struct {
	Out   io.Writer
	steps int // see mostSteps
}

// Add writes the change to one path, or nothing if git would see none. Its only error is ErrName.
func (p *Writer) Add(path string, was, is File) error {
	if was.Equal(is) {
		return nil
	}
	link := was.mode == linkMode || is.mode == linkMode
	if gitFolder().MatchString(path) || link && gitModules().MatchString(path) {
		return ErrName
	}
	if was.mode != "" && is.mode != "" && (was.mode == linkMode) != (is.mode == linkMode) {
		p.write(path, was, File{})
		was = File{}
	}
	p.write(path, was, is)
	return nil
}

func (p *Writer) write(path string, was, is File) {
	w := p.Out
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
	same, text := bytes.Equal(was.Content, is.Content), was.isText() && is.isText()
	digits := 12 // a whole name passes for a token, and only a binary patch needs it
	if !same && !text {
		digits = 2 * sha1.Size
	}
	if was.mode == is.mode {
		fmt.Fprintf(w, "index %.*s..%.*s %s\n", digits, was.blob(), digits, is.blob(), is.mode)
	} else {
		fmt.Fprintf(w, "index %.*s..%.*s\n", digits, was.blob(), digits, is.blob())
	}
	switch {
	case same:
	case text:
		fmt.Fprintf(w, "--- %s\n+++ %s\n", from, to)
		p.writeHunks(was.lines(), is.lines())
	default:
		fmt.Fprint(w, "GIT binary patch\n", literal(is.Content), literal(was.Content))
	}
}

// isText is false of a file of very many lines too, which would take much memory to compare.
func (f File) isText() bool {
	return bytes.IndexByte(f.Content, 0) < 0 && bytes.Count(f.Content, []byte{'\n'}) <= 1<<20
}

func (f File) lines() []string { return slices.Collect(strings.Lines(string(f.Content))) }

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
