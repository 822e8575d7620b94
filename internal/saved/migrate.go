package saved

import (
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

// Earlier releases kept each version of a bundle in a folder of their own, as
// NAME.SCOPE.REVISION.tar.gz with a note beside it.
const (
	formerFolder  = "bundles"
	formerNote    = ".json"
	formerArchive = ".tar.gz"
)

// former is one such version.
type former struct {
	note
	stem string // the path of both files, without the suffix
}

type formerRecord struct {
	Version      int       `json:"version"`
	Name         string    `json:"name"`
	Revision     int       `json:"revision"`
	Run          string    `json:"run"`
	Saved        time.Time `json:"saved"`
	Digest       string    `json:"digest"`
	Files        int64     `json:"files"`
	Instructions []string  `json:"instructions,omitempty"`
}

// formers lists those that have a note, each bundle's oldest first.
func (s Store) formers() (all []former) {
	folder := s.State.Path(formerFolder)
	if !isFolder(folder) {
		return nil
	}
	entries, _ := os.ReadDir(folder) // Strays names one that cannot be read
	for _, entry := range entries {
		if n, ok := parseNote(string(Bundle) + "-" + entry.Name()); ok && entry.Type().IsRegular() {
			all = append(all, former{n, filepath.Join(folder, strings.TrimSuffix(entry.Name(), formerNote))})
		}
	}
	return all
}

// readFormer describes it as a version. Its part's name follows from it, so that a migration can be taken up again.
func (s Store) readFormer(f former) (*Version, error) {
	var was formerRecord
	if err := state.ReadRecord(f.stem+formerNote, &was); err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(f.name() + was.Run + was.Digest))
	part := Part{ID: strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:26]), Files: was.Files}
	for _, archive := range []string{f.stem + formerArchive, s.Path(part)} {
		if info, err := os.Lstat(archive); err == nil {
			part.Bytes = info.Size()
		}
	}
	v := &Version{
		Format: state.RecordVersion, Series: f.Series, Revision: f.revision, Run: was.Run, Saved: was.Saved, Begun: was.Saved, Used: was.Saved,
		Digest: was.Digest, Parts: []Part{part}, Holds: was.Instructions,
	}
	if !state.ValidRun(was.Run) {
		return v, nil
	}
	if r, err := state.ReadReceipt(s.State.Path(""), was.Run); err == nil && SeriesOf(Bundle, f.Name, r.Labels) == f.Series {
		v.Labels = ScopeOf(r.Labels)
	}
	return v, nil
}

// ScopeOf returns the labels that decide who gets a version.
func ScopeOf(l audit.Labels) audit.Labels {
	return audit.Labels{Repository: l.Repository, Team: l.Team, Trust: l.Trust}
}

// migrate moves them all into the store. It needs no room but for the notes.
func (s Store) migrate() error {
	if len(s.formers()) == 0 {
		return nil
	}
	return s.locked(func() error {
		for _, f := range s.formers() {
			if err := s.adopt(f); err != nil {
				return err
			}
		}
		_ = unix.Rmdir(s.State.Path(formerFolder)) // it stays if it holds anything else
		return nil
	})
}

// adopt writes the new note first, and removes the old one last. In between, whoever wants the
// bundle comes here first.
func (s Store) adopt(f former) error {
	v, damage := s.readFormer(f)
	if damage != nil { // it stays an error to ask for it
		return step.Do(func() error {
			return os.Rename(f.stem+formerNote, s.path(versionsFolder, s.placeFor(f, Part{}).name()))
		})
	}
	v.Revision = s.placeFor(f, v.Parts[0]).revision
	if err := s.rewrite(v); err != nil {
		return err
	}
	err := step.Do(func() error { return os.Rename(f.stem+formerArchive, s.Path(v.Parts[0])) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.sync(partsFolder, "", ".."); err != nil {
		return err
	}
	return step.Do(func() error { return os.Remove(f.stem + formerNote) })
}

// placeFor keeps a version's number unless the store has reached it: a task of the earlier
// release may end after the migration.
func (s Store) placeFor(f former, part Part) note {
	for _, n := range s.notes(f.is) {
		var v Version
		if state.ReadRecord(s.path(versionsFolder, n.name()), &v) == nil && slices.ContainsFunc(v.Parts, func(p Part) bool { return p.ID == part.ID }) {
			return n
		}
	}
	return note{f.Series, max(f.revision, s.lastRevision(f.Series)+1)}
}
