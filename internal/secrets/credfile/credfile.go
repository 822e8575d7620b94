// Package credfile reads the files in which tools keep their logins. It goes by
// where a value stands in its format, so a password needs no particular shape.
package credfile

import (
	"cmp"
	"errors"
	"slices"

	"github.com/scrub/scrub/internal/bom"
)

// MaxSize is the most of one file that Read should be given.
const MaxSize = 16 << 20

// The limits on a parse.
const (
	maxNodes  = 500_000
	maxDepth  = 200
	maxValues = 2000
)

// Neither error quotes the file, as a parser's own would.
var (
	errMalformed = errors.New("it is malformed")
	errTooMuch   = errors.New("it has too many keys or values")
)

// Value is a secret in a file, or what only looks like one.
type Value struct {
	Text       string // without its quotes or base64
	Start, End int    // in Content.Text; they cover at least the start of it
	Account    string // the host or entry that it is for, in the file's words; it may be ""
	Harmless   bool   // ciphertext that is made to be published, or a public part of a login
}

// Content is what a file holds.
type Content struct {
	Text   []byte  // the file, decoded
	Values []Value // in order
}

// Format is one kind of credential file.
type Format struct {
	ID   string // the rule that a report names
	Tool string // whose login it is, or "" if many tools share the format

	// Mixed says that it holds all sorts of settings, so a key's name is only a guess.
	Mixed bool
	// Sampled says that packages ship samples under its names.
	Sampled bool
	// Strict says that only such a file has this name, so it is a fault if one cannot be read.
	Strict bool

	names  string                       // globs for the end of a path, with spaces between them
	decode func([]byte) ([]byte, error) // nil for text
	parse  func([]byte) (*node, error)  // on an error, the tree so far
	pick   func(*picker, *node)
}

// Read returns a file's values. With an error, there may be more.
func (f *Format) Read(data []byte) (Content, error) {
	decode := f.decode
	if decode == nil {
		decode = decodeText
	}
	text, errDecode := decode(data)
	root, errParse := f.parse(text)
	p := &picker{}
	f.pick(p, root)
	slices.SortStableFunc(p.values, func(a, b Value) int { return cmp.Compare(a.Start, b.Start) })
	return Content{text, p.values}, cmp.Or(errDecode, errParse, p.err)
}

func decodeText(data []byte) ([]byte, error) { return bom.Decode(data), nil }
