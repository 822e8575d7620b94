package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/tree"
)

// The previous baseline lies in the baseline's folder: its manifest under its digest, and
// its packs beside the present ones. Only the present manifest names it. So the one rename
// that changes the baseline also settles what can be brought back, and a manifest that Save
// has written, which names none, leaves no way back to what it dropped.
const previousSuffix = ".manifest"

// ErrNoPrevious means that there is no baseline to go back to.
var ErrNoPrevious = errors.New("no earlier baseline is kept")

// Previous names the files of the baseline that Revert would bring back.
type Previous struct {
	Digest string `json:"digest"`
	Packs  []Pack `json:"packs"`
}

func (p *Previous) manifest() string { return string(Baseline) + "/" + p.Digest + previousSuffix }

func (p *Previous) files() (names []string) {
	if p == nil {
		return nil
	}
	for _, pack := range p.Packs {
		names = append(names, pack.file())
	}
	return append(names, p.Digest+previousSuffix)
}

func (p *Previous) wellFormed() bool {
	if p == nil {
		return true
	}
	digest, err := hex.DecodeString(p.Digest)
	return err == nil && len(digest) == sha256.Size && !slices.ContainsFunc(p.Packs, func(pack Pack) bool { return !pack.wellFormed() })
}

// Supersede is Save for a baseline whose change can be taken back, to back. That is old or the
// baseline before it, which Revert then gives byte for byte. Or it is an edited copy of either,
// without a digest, and whatever the edit has dropped leaves the store.
func (d *Dir) Supersede(ctx context.Context, m, old, back *Manifest, tally *tree.Tally) error {
	return d.replace(Baseline, m, func() error {
		if err := d.saveCopies(ctx, Baseline, m, tally, old); err != nil {
			return err
		}
		m.Previous = &Previous{Digest: back.Digest, Packs: back.Packs}
		if back.Digest == old.Digest {
			return d.copy(Baseline.manifest(), m.Previous.manifest())
		} else if back.Digest != "" {
			return nil
		}
		m.Previous = nil
		err := d.saveCopies(ctx, Baseline, back, tally, back, m)
		if errors.Is(err, tree.ErrChanged) { // a damaged store must not stop the change that mends it
			return nil
		} else if err != nil {
			return err
		}
		m.Previous, err = d.keep(back)
		return err
	})
}

// Continues reports whether m is the baseline with a digest, or the one after it. A boot's record
// is stored apart from the baseline, so after a crash it may be one step behind or ahead.
func (m *Manifest) Continues(digest string) bool {
	return m.Digest == digest || m.Previous != nil && m.Previous.Digest == digest
}

// keep stores a manifest whose copies are stored, under its digest.
func (d *Dir) keep(m *Manifest) (*Previous, error) {
	m.Previous = nil
	if err := encodeManifest(io.Discard, m); err != nil {
		return nil, err
	}
	kept := &Previous{Digest: m.Digest, Packs: m.Packs}
	return kept, atomicfile.Fill(d.Path(kept.manifest()), FileMode, func(w io.Writer) error { return encodeManifest(w, m) })
}

func (d *Dir) copy(from, to string) error {
	f, _, err := d.open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	return atomicfile.Fill(d.Path(to), FileMode, func(w io.Writer) error {
		_, err := io.Copy(w, f)
		return err
	})
}

// LoadPrevious returns the baseline before m, once it has checked all of its copies.
func (d *Dir) LoadPrevious(m *Manifest) (*Manifest, error) {
	if m.Previous == nil {
		return nil, ErrNoPrevious
	}
	previous, err := d.load(m.Previous.manifest())
	switch {
	case errors.Is(err, fs.ErrNotExist): // m was itself brought back
		return nil, ErrNoPrevious
	case errors.Is(err, errNewer):
		return nil, err
	case err == nil && previous.Digest == m.Previous.Digest && len(d.Store(previous, nil).Check().Packs) == 0:
		return previous, nil
	}
	return nil, fault.New("undo the change by hand, under `scrub baseline update -- COMMAND`",
		"the earlier baseline in %s is damaged, so nothing was done", d.Path(string(Baseline)))
}

// Revert puts previous, which LoadPrevious has returned for m, in its place. Nothing of m is
// kept. A crash leaves one whole baseline or the other.
func (d *Dir) Revert(m, previous *Manifest) error {
	if err := d.prune(Baseline, m); err != nil { // a crash may have left what previous still names
		return err
	}
	if err := d.copy(m.Previous.manifest(), Baseline.manifest()); err != nil {
		return err
	}
	_ = d.prune(Baseline, previous) // the next scrub removes what is left over
	return nil
}
