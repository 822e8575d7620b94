package secrets

import "bytes"

// Builtin returns a Scanner with the built-in rules alone.
func Builtin() *Scanner { return &Scanner{rules: builtin} }

// MaskPath is Mask for a path. Most rules do not take "/" for the end of a
// token, so it also masks each name alone.
func (s *Scanner) MaskPath(path string) string {
	names := bytes.Split(s.Mask([]byte(path)), []byte("/"))
	for i, name := range names {
		names[i] = s.Mask(name)
	}
	return string(bytes.Join(names, []byte("/")))
}
