package needle

import (
	"bytes"
	"io"
	"slices"

	"github.com/scrub/scrub/internal/redact"
)

// Mask returns a text without its secrets, and the variables that those are of.
func (s *Set) Mask(text []byte) (masked []byte, names []string) {
	if !s.In(text) {
		return text, nil
	}
	var out bytes.Buffer
	w := s.Masking(&out)
	_, _ = w.Write(text) // a buffer takes all
	_ = w.Flush()
	return out.Bytes(), w.Names()
}

// Writer masks the secrets in a stream, wherever its writes divide them.
type Writer struct {
	set     *Set
	out     io.Writer
	pending []byte // in which a secret may start
	hidden  int    // how much of that is part of one that has been masked
	names   []string
}

// Masking returns a Writer to out. It holds the last bytes back until Flush.
func (s *Set) Masking(out io.Writer) *Writer { return &Writer{set: s, out: out} }

func (w *Writer) Write(p []byte) (int, error) {
	if w.set.Empty() {
		return w.out.Write(p)
	}
	w.set.index()
	w.pending = append(w.pending, p...)
	if len(w.pending) < 2*w.set.longest { // or small writes would each be searched with all that is held back
		return len(p), nil
	}
	return len(p), w.pass(len(w.pending) - w.set.longest)
}

// Flush ends the stream.
func (w *Writer) Flush() error { return w.pass(len(w.pending)) }

// Names returns the variables whose values have been masked.
func (w *Writer) Names() []string { return w.names }

// pass writes what is pending up to end. Secrets that overlap become one mask.
func (w *Writer) pass(end int) error {
	var out []byte
	for from := 0; from < end; {
		at, found := w.set.find(w.pending[from:])
		at += from
		if found == nil || at >= end {
			break
		}
		if at >= w.hidden {
			out = append(append(out, w.pending[w.hidden:at]...), redact.Mark...)
		}
		if !slices.Contains(w.names, found.Name) {
			w.names = append(w.names, found.Name)
		}
		from, w.hidden = at+1, max(w.hidden, at+found.Length)
	}
	out = append(out, w.pending[min(w.hidden, end):end]...)
	w.pending, w.hidden = slices.Delete(w.pending, 0, end), max(0, w.hidden-end)
	_, err := w.out.Write(out)
	return err
}
