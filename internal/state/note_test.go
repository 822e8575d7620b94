package state

import (
	"slices"
	"testing"
)

func TestOnlyANoteOfThisVersionIsBelieved(t *testing.T) {
	for text, want := range map[string][]string{
		`{"version":1,"content":["a"]}`: {"a"},
		`{"version":2,"content":["a"]}`: nil,
		`{"content":["a"]}`:             nil,
		`{"version":1,"content":null}`:  nil,
		`{"version":1,"content":["a",1`: nil,
	} {
		d := At(t.TempDir())
		if err := d.Write(string(Traces), []byte(text)); err != nil {
			t.Fatal(err)
		}
		if got := *ReadNote[[]string](d, Traces); !slices.Equal(got, want) {
			t.Errorf("%s reads as %q", text, got)
		}
		if err := WriteNote(d, Traces, &[]string{"b"}); err != nil || !slices.Equal(*ReadNote[[]string](d, Traces), []string{"b"}) {
			t.Errorf("%s was not replaced: %v", text, err)
		}
	}
}
