// Package seal encrypts what a run leaves in a state folder that tasks could read, with age.
// The key is the baseline's own, so this keeps a task from coming upon the last one's files,
// and does not hold against one that takes scrub apart.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"filippo.io/age"

	"github.com/scrub/scrub/internal/state"
)

const stanzaType = "scrub-baseline"

// Key seals and opens. Make it from a baseline's key.
type Key []byte

func (k Key) box() (cipher.AEAD, error) {
	derived, err := hkdf.Key(sha256.New, k, nil, stanzaType, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Wrap makes the key an age.Recipient.
func (k Key) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	box, err := k.box()
	if err != nil {
		return nil, err
	}
	return []*age.Stanza{{Type: stanzaType, Body: box.Seal(nil, nil, fileKey, nil)}}, nil
}

// Unwrap makes the key an age.Identity.
func (k Key) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	box, err := k.box()
	if err != nil {
		return nil, err
	}
	for _, s := range stanzas {
		if s.Type == stanzaType {
			return box.Open(nil, nil, s.Body, nil)
		}
	}
	return nil, age.ErrIncorrectIdentity
}

// Suffix ends the name of a sealed file.
const Suffix = ".age"

// Fill has w take what fill writes, sealed.
func (k Key) Fill(w io.Writer, fill func(io.Writer) error) error {
	sealed, err := age.Encrypt(w, k)
	if err != nil {
		return err
	}
	if err := fill(sealed); err != nil {
		return err
	}
	return sealed.Close()
}

// Read calls read with a stored file's content, from the sealed file if there is no other.
func (k Key) Read(path string, read func(io.Reader) error) error {
	f, err := state.OpenRecord(path, os.O_RDONLY)
	if err == nil {
		defer f.Close()
		return read(f)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if f, err = state.OpenRecord(path+Suffix, os.O_RDONLY); err != nil {
		return err
	}
	defer f.Close()
	opened, err := age.Decrypt(f, k)
	if err != nil {
		return fmt.Errorf("open %s: %w", f.Name(), err)
	}
	return read(opened)
}
