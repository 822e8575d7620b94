package loan

import (
	"reflect"
	"testing"

	"github.com/scrub/scrub/internal/state"
)

func TestTheFirstFormatStillOpens(t *testing.T) {
	got := state.ReadNote[note](state.At("../../testdata/formats/loan-v1"), state.Loan)
	want := &note{Run: "000007", Boot: "b", Machine: "m", Overdue: true, Files: map[string]file{
		"/r/.runner": {Exists: true, Mode: 0o644, Content: []byte("{}")}, "/r/.service": {},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
