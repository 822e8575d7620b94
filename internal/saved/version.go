package saved

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Kind says what a version's parts are.
type Kind string

// The kinds.
const (
	Warm   Kind = "warm"   // layers of the warm folders, the uppermost first
	Bundle Kind = "bundle" // an archive for --carry
	Images Kind = "images" // container images that a job has pulled
)

// Series names the versions that follow one another.
type Series struct {
	Kind  Kind   `json:"kind"`
	Name  string `json:"name,omitempty"`
	Scope string `json:"scope"` // stands for the labels of the tasks that get it
}

// SeriesOf returns the series that tasks with these labels see, and no others do.
func SeriesOf(kind Kind, name string, l audit.Labels) Series {
	key := l.Repository + "\x00" + l.Team + "\x00" + l.Trust
	if origin := l.All()[audit.OriginLabel]; origin != "" && kind != Bundle { // bundles were saved before there was one
		key += "\x00" + origin
	}
	scope := sha256.Sum256([]byte(key))
	return Series{kind, name, fmt.Sprintf("%x", scope[:8])}
}

func (s Series) prefix() string { return string(s.Kind) + "-" + s.Name + "." + s.Scope + "." }

// Version is the note of one.
type Version struct {
	Format int `json:"version"`
	Series
	Labels   audit.Labels `json:"labels,omitzero"`
	Revision int          `json:"revision"`
	Run      string       `json:"run"`
	Saved    time.Time    `json:"saved"`
	Begun    time.Time    `json:"begun"` // when the oldest version that it builds on was saved
	Digest   string       `json:"digest"`
	Parts    []Part       `json:"parts"`
	Holds    []string     `json:"holds,omitempty"` // the folders or images in it, or a bundle's instruction files
	// Unsynced is the boot in which it was saved, until its parts are known to be on the disk.
	// In any other it counts as lost.
	Unsynced string `json:"unsynced,omitempty"`

	Used time.Time `json:"-"`
}

// Part is one file or folder of a version.
type Part struct {
	ID    string `json:"id"`
	Files int64  `json:"files"`
	Bytes int64  `json:"bytes"`
}

// Size returns what the version's parts hold together.
func (v *Version) Size() (files, bytes int64) {
	for _, p := range v.Parts {
		files, bytes = files+p.Files, bytes+p.Bytes
	}
	return files, bytes
}

func (v *Version) noteName() string { return fmt.Sprintf("%s%06d.json", v.prefix(), v.Revision) }

// Path returns where a part lies.
func (s Store) Path(p Part) string { return s.path(partsFolder, p.ID) }

var partID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z2-7]{26}$`) })

// read fails for a note that is damaged, or lacks a part.
func (s Store) read(name string) (*Version, error) {
	v, path := &Version{}, s.path(versionsFolder, name)
	if err := state.ReadRecord(path, v); err != nil {
		return nil, err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	v.Used = info.ModTime()
	missing := func(p Part) bool {
		_, err := os.Lstat(s.Path(p))
		return err != nil || !partID().MatchString(p.ID)
	}
	if v.noteName() != name || slices.ContainsFunc(v.Parts, missing) {
		return nil, fmt.Errorf("%s is damaged", path)
	}
	return v, nil
}

// offered reports whether a task may be given a version.
func (s Store) offered(v *Version) bool {
	return !s.expired(v) && (v.Unsynced == "" || v.Unsynced == proc.Boot())
}

// Versions returns those of a series that a task may be given, the newest last.
func (s Store) Versions(of Series) []*Version { return s.list(of.prefix()) }

// All returns the Versions of every series.
func (s Store) All() []*Version { return s.list("") }

func (s Store) list(prefix string) (all []*Version) {
	for _, name := range s.names(versionsFolder) {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		v, err := s.read(name)
		if err == nil && s.offered(v) && (prefix == "" || v.prefix() == prefix) {
			all = append(all, v)
		}
	}
	slices.SortStableFunc(all, func(a, b *Version) int {
		if a.Series == b.Series {
			return a.Revision - b.Revision
		}
		return strings.Compare(a.prefix(), b.prefix())
	})
	return all
}

// Newest returns the last of the Versions, or nil.
func (s Store) Newest(of Series) *Version {
	all := s.Versions(of)
	if len(all) == 0 {
		return nil
	}
	return all[len(all)-1]
}
