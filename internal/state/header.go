package state

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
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

// Excerpt encodes the files of a manifest's roots, but for some.
func (m *Manifest) Excerpt(without []string) ([]byte, error) {
	part := *m
	part.Roots = slices.Clone(m.Roots)
	for i, root := range part.Roots {
		if slices.Contains(without, root.Path) {
			part.Roots[i].Node = nil
		}
	}
	var out bytes.Buffer
	err := encodeManifest(&out, &part)
	return out.Bytes(), err
}

// WithExcerpt returns an outline that has the files of an Excerpt of the same manifest.
func (m *Manifest) WithExcerpt(excerpt []byte) (*Manifest, error) {
	part, err := decodeManifest(bytes.NewReader(excerpt), int64(len(excerpt)))
	if err != nil {
		return nil, err
	}
	outline := *m
	outline.Roots, outline.Outline = part.Roots, true
	return &outline, nil
}
