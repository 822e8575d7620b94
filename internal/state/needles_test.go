package state

import (
	"slices"
	"testing"
)

func TestStoredNeedlesStillFindTheirValue(t *testing.T) {
	known, err := ReadNeedles("../../testdata/formats/needles-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	if text, names := known.Mask([]byte("the plain words of a fixture")); string(text) != "the [redacted]" || !slices.Equal(names, []string{"KEY"}) {
		t.Errorf("%q, %q", text, names)
	}
}
