package surface

import (
	"testing"
)

func TestSealedTextNeedsItsKey(t *testing.T) {
	s := &Scope{Key: []byte("one")}
	item := &Item{Saved: s.Seal("text")}
	if text, err := s.Unseal(item); text != "text" || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
	if _, err := (&Scope{Key: []byte("two")}).Unseal(item); err == nil {
		t.Error("another key opened it")
	}
	if _, err := s.Unseal(&Item{}); err == nil {
		t.Error("nothing opened")
	}
}
