package state

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"strings"

	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Stamps lie apart from the manifest, whose digest then stays the same when they
// are relearned. The file is a line with the version and the manifest's digest,
// a line with the kernel's boot id, an entry for each node in the manifest's
// order (inode, ctime, trusted), and a CRC-32. They are only a saving: stamps
// that are missing or damaged mean that files are hashed.
const stampSize = 8 + 8 + 1

func (r Record) stamps() string { return string(r) + ".stamps" }

func stampsHeading(m *Manifest) string { return "scrub stamps 1 " + m.Digest + "\n" }

// kernelBoot bounds the trust in stamps. Across a power cut an inode can reach
// the disk without its content, and a disk can be edited while it is offline.
func kernelBoot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, all boots are one
	return strings.TrimSpace(string(id)) + "\n"
}

// SaveStamps stores the stamps of m's nodes.
func (d *Dir) SaveStamps(r Record, m *Manifest) error {
	if m.Outline {
		return ErrOutline
	}
	return atomicfile.Fill(d.Path(r.stamps()), FileMode, func(w io.Writer) error {
		sum := crc32.NewIEEE()
		out := &encoder{Writer: bufio.NewWriterSize(io.MultiWriter(w, sum), 1<<16)}
		_, _ = out.WriteString(stampsHeading(m) + kernelBoot()) // Flush reports errors
		m.eachNode(func(_ *tree.Root, n *tree.Node) {
			entry := binary.LittleEndian.AppendUint64(out.AvailableBuffer(), n.Stamp.Ino)
			entry = binary.LittleEndian.AppendUint64(entry, uint64(n.Stamp.Ctime))
			_, _ = out.Write(append(entry, byte(bit(n.Trusted, 1))))
		})
		if err := out.Flush(); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}

func (d *Dir) loadStamps(r Record, m *Manifest) {
	f, size, err := d.open(r.stamps())
	if err != nil {
		return
	}
	defer f.Close()
	var want [crc32.Size]byte
	if _, err := f.ReadAt(want[:], size-crc32.Size); err != nil {
		return
	}
	sum := crc32.NewIEEE()
	in := bufio.NewReaderSize(io.TeeReader(io.LimitReader(f, size-crc32.Size), sum), 1<<16)
	if heading, _ := in.ReadSlice('\n'); string(heading) != stampsHeading(m) {
		return
	}
	boot, err := in.ReadSlice('\n')
	sound, sameBoot := err == nil, string(boot) == kernelBoot()
	m.eachNode(func(_ *tree.Root, n *tree.Node) {
		entry, err := in.Peek(stampSize)
		sound = sound && err == nil
		if sound {
			n.Stamp = tree.Stamp{Ino: binary.LittleEndian.Uint64(entry), Ctime: int64(binary.LittleEndian.Uint64(entry[8:]))}
			n.Trusted = sameBoot && entry[16] == 1
			_, _ = in.Discard(stampSize)
		}
	})
	if _, err := in.Peek(1); !sound || err == nil || sum.Sum32() != binary.BigEndian.Uint32(want[:]) {
		m.eachNode(func(_ *tree.Root, n *tree.Node) { n.Stamp, n.Trusted = tree.Stamp{}, false })
	}
}
