package state

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Record names one of an enrolment's two manifests.
type Record string

// The records. Each is a folder with a manifest and its packs.
const (
	Baseline Record = "baseline"
	Boot     Record = "boot" // what a later boot has in place of the baseline's volatile parts
)

const (
	manifestName    = "manifest"
	manifestMagic   = "scrub manifest "
	manifestVersion = 3
	maxHeader       = 64 << 20
)

// Manifest describes a clean machine. It is stored as a line with the format's
// version, a length and this header as JSON, each root's nodes (see codec.go),
// and the SHA-256 of all that.
type Manifest struct {
	Recorded time.Time `json:"recorded"`
	User     string    `json:"user"`
	Home     string    `json:"home,omitempty"`
	Boot     string    `json:"boot"`
	Machine  string    `json:"machine"`
	Policy   string    `json:"policy"`         // its digest at the time
	Base     string    `json:"base,omitempty"` // of a boot record: the baseline's digest
	Key      []byte    `json:"key"`            // for keyed hashes of values
	Login    []string  `json:"login"`          // the task user's login environment

	Roots  []tree.Root `json:"roots"`
	Mounts []string    `json:"mounts,omitempty"` // mount points below the roots
	// Disks are the mount points, other than "/", of the roots that are restored.
	Disks []string `json:"disks,omitempty"`
	// Unrecorded are the paths that existed, and that the policy kept.
	Unrecorded []string `json:"unrecorded,omitempty"`
	// Surfaces is the state that is not files, in package surface's terms.
	Surfaces json.RawMessage `json:"surfaces"`
	// Privileges says how the task user can become root, if it can.
	Privileges []string `json:"privileges,omitempty"`
	// Uncovered are the writable places that no root covered at the time.
	Uncovered []string `json:"uncovered,omitempty"`
	// Secrets are the files in which the scan found one at enrolment.
	Secrets []string `json:"secrets,omitempty"`
	// LeftOut are the traces of earlier tasks that were there, and are not recorded, in order.
	LeftOut []string `json:"left_out,omitempty"`
	// Servers are the programs that ran and hold state. A person has named each.
	Servers []string `json:"servers,omitempty"`
	// FilledPipes are the named pipes that held bytes, as a make jobserver's does.
	FilledPipes []string `json:"filled_pipes,omitempty"`
	// Reach goes with Policy. It is never nil in a manifest that has been read.
	Reach  *Reach     `json:"reach,omitempty"`
	Looked aspect.Set `json:"looked_at,omitempty"`
	Packs  []Pack     `json:"packs"`
	// Previous is the baseline that this one replaced, if that can be brought back.
	Previous *Previous `json:"previous,omitempty"`

	Digest string `json:"-"` // of the stored manifest
	// Unwritten are contents that its nodes name, and that no file need have. Saving stores them.
	Unwritten map[tree.Digest][]byte `json:"-"`
	// Rehashed says that this process has learned every stamp for itself.
	Rehashed bool `json:"-"`
	// Outline says that the roots were read without their files, so nothing may be compared with them.
	Outline bool `json:"-"`
}

// Reach is what, beside the roots, decided how much a baseline looked at.
type Reach struct {
	UID        uint32      `json:"uid"`
	SubUIDs    [][2]uint64 `json:"sub_uids,omitempty"`
	Containers string      `json:"containers,omitempty"` // the daemon's socket
	Caches     []string    `json:"caches,omitempty"`     // each a kind and a path
	Keeps      []string    `json:"keeps,omitempty"`      // those that name no path
	Lasting    []string    `json:"lasting,omitempty"`    // globs for the files that were left out
	// Outdated are those of Lasting that came after the files were recorded. A copy of what
	// they match says nothing of what is there now.
	Outdated []string `json:"outdated,omitempty"`
	// ServiceData is where the services of a whole, booted system were writing.
	ServiceData []string `json:"service_data,omitempty"`
	// Links are those on the way to what the policy names, with their targets.
	Links map[string]string `json:"links,omitempty"`
}

// LookedAt reports whether the record can tell what is new in an aspect of the machine.
func (m *Manifest) LookedAt(name aspect.Name) bool { return m.Looked.Has(name) }

func (r Record) manifest() string { return string(r) + "/" + manifestName }

func (m *Manifest) files() []string {
	if m == nil {
		return nil
	}
	names := []string{manifestName}
	for _, pack := range m.Packs {
		names = append(names, pack.file())
	}
	return append(names, m.Previous.files()...)
}

func (m *Manifest) eachNode(visit func(*tree.Root, *tree.Node)) {
	for i := range m.Roots {
		if root := &m.Roots[i]; root.Node != nil {
			root.Node.Each(func(n *tree.Node) { visit(root, n) })
		}
	}
}

// Has reports whether the record exists, sound or not.
func (d *Dir) Has(r Record) bool {
	_, err := os.Lstat(d.Path(r.manifest()))
	return err == nil
}

// Load reads a manifest, with its stamps if they are sound.
func (d *Dir) Load(r Record) (*Manifest, error) {
	m, err := d.load(r.manifest())
	if err == nil {
		d.loadStamps(r, m)
	}
	return m, err
}

func (d *Dir) load(name string) (*Manifest, error) {
	f, size, err := d.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, err := decodeManifest(f, size)
	if errors.Is(err, errNewer) {
		return nil, fault.New("upgrade scrub", "%s %w, so nothing was done", f.Name(), err)
	} else if err != nil {
		return nil, fault.New("put back a copy of it, or rebuild the machine and enrol it again after `scrub uninstall`",
			"%s is damaged (%w), so nothing was done", f.Name(), err)
	}
	return m, nil
}

var errNewer = errors.New("was written by a newer scrub")

// decodeManifest checks the digest as it goes, and returns nothing that fails it.
func decodeManifest(f io.ReaderAt, size int64) (*Manifest, error) {
	var want tree.Digest
	size -= int64(len(want))
	if _, err := f.ReadAt(want[:], size); err != nil {
		return nil, errors.New("it is cut short")
	}
	hash := sha256.New()
	in := &decoder{Reader: bufio.NewReaderSize(io.TeeReader(io.NewSectionReader(f, 0, size), hash), 1<<17), budget: size}
	m, err := in.manifest()
	rest, readErr := io.Copy(io.Discard, in)
	switch {
	case readErr != nil:
		return nil, readErr
	case tree.Digest(hash.Sum(nil)) != want:
		return nil, errors.New("its checksum is wrong")
	case err != nil:
		return nil, err
	case rest != 0:
		return nil, errMalformed
	}
	m.Digest = hex.EncodeToString(want[:])
	return m, nil
}

func encodeManifest(w io.Writer, m *Manifest) error {
	if m.Outline {
		return ErrOutline
	}
	header, err := json.Marshal(m)
	if err != nil {
		return err
	}
	hash := sha256.New()
	out := &encoder{Writer: bufio.NewWriterSize(io.MultiWriter(w, hash), 1<<16)}
	fmt.Fprintf(out, "%s%d\n", manifestMagic, manifestVersion)
	out.text(string(header))
	for _, root := range m.Roots {
		out.root(root.Node)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	m.Digest = hex.EncodeToString(hash.Sum(nil))
	_, err = w.Write(hash.Sum(nil))
	return err
}
