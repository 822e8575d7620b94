package state

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
)

// ErrOutline refuses to take a Header for a whole record, to which every file would be new.
var ErrOutline = errors.New("the baseline was read without its files")

// Header reads a manifest without its files, and so without checking its digest. Its
// cost does not grow with the machine.
func (d *Dir) Header(r Record) (*Manifest, error) {
	f, size, err := d.open(r.manifest())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, version, err := (&decoder{Reader: bufio.NewReader(f), budget: size}).header()
	if err != nil {
		return nil, err
	}
	m.migrate(version)
	var digest [sha256.Size]byte
	_, err = f.ReadAt(digest[:], size-sha256.Size)
	m.Digest, m.Outline = hex.EncodeToString(digest[:]), true
	return m, err
}
