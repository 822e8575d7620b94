package secrets

import (
	"bufio"
	"encoding/binary"
	"io"
	"path"
	"strconv"

	"github.com/klauspost/compress/zlib"
)

var objectHeader = lazily(`^(?:blob|commit|tag|tree) \d+\x00`)

// unzlib reads a loose object as a pack would give it, and any other stream as it is.
func unzlib(j *job, p place, in source) error {
	const longestHeader = 32
	stream, err := zlib.NewReader(in.Reader)
	if err != nil {
		return err
	}
	r := bufio.NewReader(stream)
	head, _ := r.Peek(longestHeader) // the stream repeats its error
	header := objectHeader().Find(head)
	if header == nil {
		return j.member(p, "", r)
	}
	_, _ = r.Discard(len(header)) // it has been read
	return j.nested(p, unnamed, r)
}

// unpackGit reads each object of a pack. A delta is read as it is stored: it
// holds the bytes that a version added.
func unpackGit(j *job, p place, in source) error {
	header := make([]byte, 12)
	if _, err := io.ReadFull(in, header); err != nil {
		return err
	}
	var object io.ReadCloser
	for i := range binary.BigEndian.Uint32(header[8:]) {
		err := skipObjectHeader(in.Reader)
		if err == nil && object == nil {
			object, err = zlib.NewReader(in.Reader)
		} else if err == nil {
			err = object.(zlib.Resetter).Reset(in.Reader, nil)
		}
		if err == nil {
			at := p
			at.name = "object " + strconv.Itoa(int(i)+1)
			at.inside = path.Join(p.inside, at.name)
			err = j.nested(at, unnamed, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func skipObjectHeader(in *bufio.Reader) error {
	const offsetDelta, referenceDelta = 6, 7
	first, err := in.Peek(1)
	if err != nil {
		return err
	}
	kind := first[0] >> 4 & 7
	if _, err = binary.ReadUvarint(in); err == nil && kind == offsetDelta {
		_, err = binary.ReadUvarint(in)
	}
	if err == nil && kind == referenceDelta {
		_, err = in.Discard(20)
	}
	return err
}
