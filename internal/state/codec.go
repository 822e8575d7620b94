package state

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/scrub/scrub/internal/sys/tree"
)

// A root is the count of its nodes, 0 or 1, and that node. A node is its name,
// its traits, mode, owner and group; unless it is a folder, its time and size;
// if it is a folder and timed, its time; a digest if it is a regular file; its
// rare attributes if it has any; and if it is a folder, the count of its entries
// and those nodes. Numbers are varints, and a text is its length and its bytes.
const (
	traitForeign = 1 << iota
	traitOpaque
	traitRare
	traitTimed
	traitUnhashed // only in a sketch
	traitTrusted  // likewise

	maxNesting   = 1100
	smallestNode = 6
)

var errMalformed = errors.New("it is malformed")

// encoder leaves errors to its Writer's Flush, which reports the first.
type encoder struct {
	*bufio.Writer
	sketch bool
}

func (e *encoder) numbers(all ...uint64) {
	buf := e.AvailableBuffer()
	for _, n := range all {
		buf = binary.AppendUvarint(buf, n)
	}
	_, _ = e.Write(buf)
}

func (e *encoder) text(s string) {
	e.numbers(uint64(len(s)))
	_, _ = e.WriteString(s)
}

func (e *encoder) root(n *tree.Node) {
	e.numbers(bit(n != nil, 1))
	if n != nil {
		n.Each(e.node)
	}
}

func bit(set bool, value uint64) uint64 {
	if set {
		return value
	}
	return 0
}

func (e *encoder) node(n *tree.Node) {
	e.text(n.Name)
	traits := bit(n.Foreign, traitForeign) | bit(n.Opaque, traitOpaque) | bit(n.Rare != nil, traitRare) | bit(n.Timed, traitTimed)
	traits |= bit(e.sketch && !n.Hashed(), traitUnhashed) | bit(e.sketch && n.Trusted, traitTrusted)
	e.numbers(traits, uint64(n.Mode), uint64(n.UID), uint64(n.GID))
	if e.sketch {
		e.numbers(n.Stamp.Ino, uint64(n.Stamp.Ctime))
	}
	if !n.IsDir() {
		e.numbers(uint64(n.MtimeSec), uint64(n.MtimeNsec), uint64(n.Size))
	} else if n.Timed {
		e.numbers(uint64(n.MtimeSec), uint64(n.MtimeNsec))
	}
	if n.IsRegular() && traits&traitUnhashed == 0 {
		_, _ = e.Write(n.Digest[:])
	}
	if r := n.Rare; r != nil {
		e.text(r.Target)
		e.numbers(r.Device, uint64(r.Flags), uint64(r.Links), uint64(r.Group), uint64(len(r.Xattrs)))
		for _, x := range r.Xattrs {
			e.text(x.Name)
			e.text(x.Value)
		}
	}
	if n.IsDir() {
		e.numbers(uint64(len(n.Children())))
	}
}

// decoder keeps its first error, and gives zeros from then on.
type decoder struct {
	*bufio.Reader
	budget int64 // of bytes; no count may promise more than the file can hold
	names  strings.Builder
	nodes  []tree.Node // not yet given out
	sketch bool
	err    error
}

// numbers reads up to four at once, which is most of the cost of a manifest.
func (d *decoder) numbers(count int) (all [4]uint64) {
	raw, _ := d.Peek(count * binary.MaxVarintLen64) // near the end there is less
	used := 0
	for i := range count {
		n, width := binary.Uvarint(raw[used:])
		if width <= 0 || d.err != nil {
			d.err = errMalformed
			return [4]uint64{}
		}
		all[i], used = n, used+width
	}
	_, _ = d.Discard(used)
	return all
}

func (d *decoder) number() uint64 { return d.numbers(1)[0] }

// count reads the number of things to follow, each of at least size bytes.
func (d *decoder) count(size int64) int {
	n := d.number()
	if n > uint64(d.budget/size) {
		d.err = errMalformed
		return 0
	}
	d.budget -= int64(n) * size
	return int(n)
}

// text shares a few large allocations among a million short names.
func (d *decoder) text() string {
	length := d.count(1)
	raw, err := d.Peek(length)
	if err != nil {
		d.err = errMalformed
		return ""
	}
	if d.names.Cap()-d.names.Len() < length {
		d.names = strings.Builder{}
		d.names.Grow(1 << 16)
	}
	d.names.Write(raw)
	_, _ = d.Discard(length)
	return d.names.String()[d.names.Len()-length:]
}

// newNodes shares large allocations among small folders, each of which would
// otherwise be rounded up.
func (d *decoder) newNodes(count int) []tree.Node {
	const batch = 4096
	if count > batch/16 {
		return make([]tree.Node, count)
	}
	if count > len(d.nodes) {
		d.nodes = make([]tree.Node, batch)
	}
	nodes := d.nodes[:count:count]
	d.nodes = d.nodes[count:]
	return nodes
}

// header reads all but the roots' files.
func (d *decoder) header() (m *Manifest, version int, err error) {
	m = &Manifest{}
	version, err = d.heading(manifestMagic, manifestVersion, m)
	if err != nil {
		return nil, 0, err
	}
	return m, version, nil
}

// heading reads the line with a format's version, and the JSON after it.
func (d *decoder) heading(magic string, newest int, into any) (version int, err error) {
	line, _ := d.ReadSlice('\n') // a bad line fails the scan below
	if _, err := fmt.Sscanf(string(line), magic+"%d\n", &version); err != nil || version < 1 {
		return 0, errMalformed
	} else if version > newest {
		return 0, errNewer
	}
	header := make([]byte, min(d.count(1), maxHeader))
	if _, err := io.ReadFull(d, header); err != nil || json.Unmarshal(header, into) != nil {
		return 0, errMalformed
	}
	return version, nil
}

func (d *decoder) manifest() (*Manifest, error) {
	m, version, err := d.header()
	if err != nil {
		return nil, err
	}
	for i := range m.Roots {
		root := &m.Roots[i]
		if !path.IsAbs(root.Path) || path.Clean(root.Path) != root.Path {
			return nil, errMalformed
		}
		if d.number() != 0 {
			root.Node = &tree.Node{}
			d.node(root.Node, 0)
		}
	}
	for _, pack := range m.Packs {
		if !pack.wellFormed() {
			return nil, errMalformed
		}
	}
	if !m.Previous.wellFormed() {
		return nil, errMalformed
	}
	m.migrate(version)
	return m, d.err
}

func (d *decoder) node(n *tree.Node, depth int) {
	n.Name = d.text()
	head := d.numbers(4)
	traits := head[0]
	n.Foreign, n.Opaque = traits&traitForeign != 0, traits&traitOpaque != 0
	n.Mode, n.UID, n.GID = uint32(head[1]), uint32(head[2]), uint32(head[3])
	if d.sketch {
		stamp := d.numbers(2)
		n.Stamp, n.Trusted = tree.Stamp{Ino: stamp[0], Ctime: int64(stamp[1])}, traits&traitTrusted != 0
	}
	if !n.IsDir() {
		rest := d.numbers(3)
		n.MtimeSec, n.MtimeNsec, n.Size = int64(rest[0]), uint32(rest[1]), int64(rest[2])
	} else if traits&traitTimed != 0 {
		rest := d.numbers(2)
		n.MtimeSec, n.MtimeNsec, n.Timed = int64(rest[0]), uint32(rest[1]), true
	}
	if unhashed := d.sketch && traits&traitUnhashed != 0; n.IsRegular() && !unhashed {
		if _, err := io.ReadFull(d.Reader, n.Digest[:]); err != nil {
			d.err = errMalformed
		}
	}
	if traits&traitRare != 0 {
		n.Rare = &tree.Rare{Target: d.text(), Device: d.number(), Flags: uint32(d.number()), Links: uint32(d.number()), Group: uint32(d.number())}
		for range d.count(2) {
			n.Rare.Xattrs = append(n.Rare.Xattrs, tree.Xattr{Name: d.text(), Value: d.text()})
		}
	}
	if n.Size < 0 || depth > maxNesting {
		d.err = errMalformed
	}
	if n.IsDir() {
		d.children(n, depth)
	}
}

// children refuses any name that could lead out of its folder.
func (d *decoder) children(n *tree.Node, depth int) {
	children := d.newNodes(d.count(smallestNode))
	n.SetChildren(children)
	previous := ""
	for i := 0; i < len(children) && d.err == nil; i++ {
		d.node(&children[i], depth+1)
		name := children[i].Name
		if name <= previous || leadsOut(name) {
			d.err = errMalformed
		}
		previous = name
	}
}

func leadsOut(name string) bool {
	return name == "." || name == ".." || strings.IndexByte(name, '/') >= 0 || strings.IndexByte(name, 0) >= 0
}
