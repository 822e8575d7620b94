package container

import "testing"

func TestAFieldIsFoundBehindThoseOfEveryOtherKind(t *testing.T) {
	const (
		wanted  = "\x12\x03ref"
		varint  = "\x08\x96\x01"
		fixed64 = "\x19\x12\x03bad\x00\x00\x00"
		fixed32 = "\x25\x12\x02no"
		text    = "\x2a\x05\x12\x03bad"
	)
	for name, c := range map[string]struct{ message, want string }{
		"first":                    {wanted + varint, "ref"},
		"behind a number and text": {varint + text + wanted, "ref"},
		"behind fixed widths":      {fixed64 + fixed32 + wanted, "ref"},
		"missing":                  {varint + fixed64 + text, ""},
		"of another kind":          {"\x10\x01", ""},
		"cut short":                {"\x12\x09ref", ""},
	} {
		if got := protoField([]byte(c.message), 2); string(got) != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
