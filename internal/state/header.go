package state

import "bufio"

// Header reads a manifest without its files, and so without checking its digest.
// It is for learning what another enrolment wants left alone.
func (d *Dir) Header(r Record) (*Manifest, error) {
	f, size, err := d.open(r.manifest())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return (&decoder{Reader: bufio.NewReader(f), budget: size}).header()
}
