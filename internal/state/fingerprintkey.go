package state

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
)

const (
	fingerprintKeyName   = "fingerprint.key"
	fingerprintKeyHeader = "scrub fingerprint key 1\n"
)

// FingerprintKey returns the random key behind the fingerprints of short secrets, or nil if
// there is none that this version can read. The holder of the lock makes one that is missing.
// No key is ever replaced, since policies hold fingerprints that were made with it.
func (d *Dir) FingerprintKey() []byte {
	stored, err := d.Read(fingerprintKeyName)
	if errors.Is(err, fs.ErrNotExist) && d.Locked() {
		stored = []byte(fingerprintKeyHeader + rand.Text() + "\n")
		err = d.Write(fingerprintKeyName, stored)
	}
	const shortest = 26 // 128 bits in base32
	key, known := bytes.CutPrefix(bytes.TrimSpace(stored), []byte(fingerprintKeyHeader))
	if err != nil || !known || len(key) < shortest {
		return nil
	}
	return key
}
