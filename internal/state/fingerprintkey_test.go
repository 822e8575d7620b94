package state

import (
	"bytes"
	"os"
	"testing"
)

func TestTheFingerprintKeyIsMadeOnceAndNeverReplaced(t *testing.T) {
	d := At(t.TempDir())
	if d.FingerprintKey() != nil {
		t.Error("a key was made without the lock")
	}
	err := d.Lock()
	if err != nil {
		t.Fatal(err)
	}
	defer d.Unlock()
	key := d.FingerprintKey()
	if key == nil || !bytes.Equal(key, At(d.Path("")).FingerprintKey()) {
		t.Errorf("made %q, and read another", key)
	}
	released, err := os.ReadFile("../../testdata/formats/fingerprint-key-v1")
	if err != nil {
		t.Fatal(err)
	}
	for stored, want := range map[string]string{string(released): "AAAABBBBCCCCDDDDEEEEFFFFGG", "scrub fingerprint key 2\n" + string(key): "", fingerprintKeyHeader: ""} {
		err := d.Write(fingerprintKeyName, []byte(stored))
		if err != nil {
			t.Fatal(err)
		}
		got := d.FingerprintKey()
		after, _ := d.Read(fingerprintKeyName)
		if string(got) != want || string(after) != stored {
			t.Errorf("%q: got %q, and left %q", stored, got, after)
		}
	}
}
