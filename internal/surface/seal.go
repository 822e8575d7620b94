package surface

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Digest stands for values that may be secret.
func (s *Scope) Digest(values ...string) string { return hex.EncodeToString(s.mac(values...)[:16]) }

func (s *Scope) mac(values ...string) []byte {
	mac := hmac.New(sha256.New, s.Key)
	for _, value := range values {
		mac.Write(append([]byte(value), 0))
	}
	return mac.Sum(nil)
}

// Seal encrypts a text for Item.Saved. The nonce comes from the text, so the
// same state always gives the same baseline.
func (s *Scope) Seal(text string) []byte {
	box := s.box()
	nonce := s.mac("\x00nonce", text)[:box.NonceSize()]
	return box.Seal(nonce, nonce, []byte(text), nil)
}

// Unseal returns the text that Seal made an item's Saved from.
func (s *Scope) Unseal(item *Item) (string, error) {
	box := s.box()
	if size := box.NonceSize(); len(item.Saved) > size {
		if text, err := box.Open(nil, item.Saved[:size], item.Saved[size:], nil); err == nil {
			return string(text), nil
		}
	}
	return "", fmt.Errorf("the baseline's copy of %s is damaged", item.Name)
}

func (s *Scope) box() cipher.AEAD {
	// Neither can fail with a key of 32 bytes.
	block, _ := aes.NewCipher(s.mac("\x00key"))
	box, _ := cipher.NewGCM(block)
	return box
}
