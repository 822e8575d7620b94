package secrets

import (
	"bytes"
	"crypto/sha256"
	"os"
	"reflect"
	"slices"
	"testing"
)

func TestMemoVersion1(t *testing.T) {
	state, content := NewKey([]byte("state")), NewKey([]byte("content"))
	want := Result{Hits: []Hit{{Rule: "github-pat", Line: 2, Fingerprint: "0123456789abcdef", Inside: "a"}}, Opaque: "damaged", Fingerprint: "00"}
	stored := must(os.ReadFile("../../testdata/formats/scan-memo-v1"))
	m := OpenMemo(stored, "scanner")
	if got, ok := m.ByState(state); !ok || !reflect.DeepEqual(got, want) || !bytes.Equal(m.Bytes(), stored) {
		t.Errorf("got %+v, %v", got, ok)
	}
	if _, ok := OpenMemo(OpenMemo(stored, "scanner").Bytes(), "scanner").ByContent(content); ok {
		t.Error("what a scan did not meet was remembered")
	}
	newer := bytes.Replace(stored[:len(stored)-sha256.Size], []byte(`"version":1`), []byte(`"version":2`), 1)
	sum := sha256.Sum256(newer)
	refused := []*Memo{OpenMemo(stored, "other rules"), OpenMemo(append(newer, sum[:]...), "scanner")}
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 1
		refused = append(refused, OpenMemo(flipped, "scanner"), OpenMemo(stored[:i], "scanner"))
	}
	for i, m := range refused {
		if _, ok := m.ByContent(content); ok {
			t.Errorf("bad memo %d was believed", i)
		}
	}
}
