package secrets

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
)

// file scans a file's own bytes, whatever they start with, and then what they
// unpack to. Nothing is ever written to disk.
func (j *job) file(p place, dense io.Reader, whole *io.SectionReader, size int64) {
	raw := j.newSink(p, roleByName(p.name))
	head := make([]byte, min(headSize, whole.Size()))
	n, _ := whole.ReadAt(head, 0) // the drain meets the same error
	if f := sniff(head[:n]); f != nil {
		// Some formats would read on through any number of holes.
		j.unpack(f, p, source{bufio.NewReader(io.LimitReader(whole, size+freeUnpacked)), whole})
	}
	stopped := j.stopped
	j.stopped = nil // a bomb must not hide the plain text after it
	j.doubt = cmp.Or(raw.drain(dense), j.doubt)
	raw.close(0)
	j.stopped = cmp.Or(stopped, j.stopped)
}

// member scans a stream that came out of the one at p. The stream of a
// compressor has no name.
func (j *job) member(p place, name string, r io.Reader) error {
	if name == "" {
		p.name = strings.TrimSuffix(p.name, path.Ext(p.name))
	} else {
		p.name, p.inside = name, path.Join(p.inside, name)
		p.dependency = p.dependency || InDependency(name)
	}
	return j.nested(p, roleByName(p.name), r)
}

// nested scans a stream that has its place within another.
func (j *job) nested(p place, as role, r io.Reader) error {
	j.members++
	if j.members > maxMembers {
		return j.stop(opaque("its archives have more than %d members", maxMembers))
	}
	p.depth++
	raw, first := j.newSink(p, as), len(j.hits)
	defer raw.close(first)
	r = &metered{j, r}
	head := make([]byte, 0, headSize)
	for len(head) < headSize {
		n, err := r.Read(head[len(head):headSize])
		head = head[:len(head)+n]
		if err != nil {
			break // every reader here repeats its error
		}
	}
	r = io.MultiReader(bytes.NewReader(head), r)
	if f := sniff(head); f != nil {
		j.unpack(f, p, source{Reader: bufio.NewReader(io.TeeReader(r, raw))})
	}
	return raw.drain(r)
}

// unpack records, as doubt, any part of an archive that it could not read.
func (j *job) unpack(f *format, p place, in source) {
	var err error
	switch {
	case f.unpack == nil:
		err = opaque("scrub cannot open %s", f.name)
	case p.depth >= maxNesting:
		err = opaque("archives are nested more than %d deep", maxNesting)
	default:
		err = f.unpack(j, p, in)
	}
	if err == nil || j.stopped != nil {
		return
	}
	_, unreadable := errors.AsType[*fs.PathError](err)
	if _, said := errors.AsType[Opaque](err); !said && !unreadable {
		if f.weakMagic {
			return
		}
		err = opaque("its %s data is damaged or cannot be opened", f.name) // the cause may quote that data
	}
	j.doubt = cmp.Or(j.doubt, err)
}

// metered charges what is read to the job's budget, and keeps its first error.
type metered struct {
	job *job
	r   io.Reader
}

func (m *metered) Read(buffer []byte) (int, error) {
	if err := m.job.stop(m.job.ctx.Err()); err != nil {
		return 0, err
	}
	n, err := m.r.Read(buffer)
	if err != nil {
		m.r = failed{err}
	}
	m.job.budget -= int64(n)
	if m.job.budget < 0 {
		return n, m.job.stop(opaque("it unpacks to more than %d GiB, or %d times its size", maxUnpacked>>30, maxRatio))
	}
	return n, err
}

type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }
