package state

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/tree"
)

// SketchName names one of an enrolment's two sketches.
type SketchName string

// The sketches.
const (
	SystemSketch SketchName = "system"      // the system, before the latest task
	LeftSketch   SketchName = "system.left" // how each path was that tasks have left changed
)

const (
	sketchMagic   = "scrub sketch "
	sketchVersion = 1
)

// Sketch is a record of files without copies. It is stored as a line with the format's version, a
// length and this header as JSON, the count of its parts, each part, and a CRC-32. A part is its path,
// its boot, its Seen, and its root as in a manifest, but each node has its stamp and may lack a digest.
type Sketch struct {
	At       time.Time         `json:"at,omitzero"`        // when it was begun, by the clock of files
	Keep     []string          `json:"keep,omitempty"`     // globs for what it leaves out
	Services []string          `json:"services,omitempty"` // where running services kept data
	Accounts []uint32          `json:"accounts,omitempty"` // the other users who had a process
	Packages map[string]string `json:"packages,omitempty"` // dpkg's, with their versions
	Lost     string            `json:"lost,omitempty"`     // in LeftSketch: why a task's work could not be compared
	Parts    []SketchPart      `json:"-"`
}

// SketchPart is one tree of a sketch.
type SketchPart struct {
	Path string
	Node *tree.Node // nil if nothing was there
	Boot string     // in which its stamps were taken
	Seen tree.Stamp // in LeftSketch: the stamp that the task left
}

// SaveSketch replaces a sketch, durably.
func (d *Dir) SaveSketch(name SketchName, s *Sketch) error {
	header, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return atomicfile.Fill(d.Path(string(name)), FileMode, func(w io.Writer) error {
		sum := crc32.NewIEEE()
		out := &encoder{Writer: bufio.NewWriterSize(io.MultiWriter(w, sum), 1<<16), sketch: true}
		fmt.Fprintf(out, "%s%d\n", sketchMagic, sketchVersion)
		out.text(string(header))
		out.numbers(uint64(len(s.Parts)))
		for _, part := range s.Parts {
			out.text(part.Path)
			out.text(part.Boot)
			out.numbers(part.Seen.Ino, uint64(part.Seen.Ctime))
			out.root(part.Node)
		}
		if err := out.Flush(); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}

// LoadSketch reads one. If there is none, the error is fs.ErrNotExist.
func (d *Dir) LoadSketch(name SketchName) (*Sketch, error) {
	data, err := d.Read(string(name))
	if err != nil {
		return nil, err
	}
	s, err := decodeSketch(data)
	if errors.Is(err, errNewer) {
		return nil, fault.New("upgrade scrub", "%s %w", d.Path(string(name)), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w)", d.Path(string(name)), err)
	}
	return s, nil
}

func decodeSketch(data []byte) (*Sketch, error) {
	body := data[:max(0, len(data)-crc32.Size)]
	in := &decoder{Reader: bufio.NewReaderSize(bytes.NewReader(body), 1<<17), budget: int64(len(body)), sketch: true}
	s := &Sketch{}
	if _, err := in.heading(sketchMagic, sketchVersion, s); err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(data[len(body):]) {
		return nil, errors.New("its checksum is wrong")
	}
	for range in.count(smallestNode) {
		part := SketchPart{Path: in.text(), Boot: in.text(), Seen: tree.Stamp{Ino: in.number(), Ctime: int64(in.number())}}
		if !path.IsAbs(part.Path) || path.Clean(part.Path) != part.Path {
			return nil, errMalformed
		}
		if in.number() != 0 {
			part.Node = &tree.Node{}
			in.node(part.Node, 0)
		}
		s.Parts = append(s.Parts, part)
	}
	return s, in.err
}
