package scrub

import (
	"context"
	"time"

	"github.com/scrub/scrub/internal/inspect"
	"github.com/scrub/scrub/internal/undo"
)

// HeldInspection is a look at something that a run holds.
type HeldInspection struct {
	Inspection
	Folder   bool
	Mode     uint32 // as chmod takes it
	UID, GID uint32
	Modified time.Time
	Entries  []HeldEntry // all of a folder's own, in order of name
}

// HeldEntry lies in a held folder. Files and Bytes may be 0 for a folder that is not empty.
type HeldEntry struct {
	HeldPath
	Folder bool
}

// InspectHeld looks at a path that Held lists for a run, or at one inside it. It masks secrets
// as Inspect does, leaves the machine alone, and may run beside an Audit.
func (m *Machine) InspectHeld(ctx context.Context, run, path string) (*HeldInspection, error) {
	g, entries, err := undo.Look(ctx, m.e, run, path, inspect.ReadLimit)
	if err != nil {
		return nil, err
	}
	content, err := inspect.Glimpse(path, g, m.e.Catalogue(m.e.Baseline.Login).File(path), m.e.ScanPolicy())
	if err != nil {
		return nil, err
	}
	look := &HeldInspection{
		Inspection: Inspection(*content), Folder: g.IsDir(), Mode: g.Mode & 0o7777, UID: g.UID, GID: g.GID,
		Modified: time.Unix(g.Mtime.Sec, int64(g.Mtime.Nsec)), Entries: make([]HeldEntry, len(entries)),
	}
	for i, e := range entries {
		look.Entries[i] = HeldEntry{heldPath(e.Entry), e.Folder}
	}
	return look, nil
}

func heldPath(e undo.Entry) HeldPath {
	return HeldPath{Run: e.Run, At: e.At, Whose: e.Whose.String(), Path: e.Path, Kind: string(e.Kind), Files: e.Files, Bytes: e.Bytes}
}
