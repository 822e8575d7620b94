package dockerproxy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

const notesVersion = 1

// notes are what labels cannot say. They are on disk before the daemon acts on them.
type notes struct {
	Version    int                `json:"version"`
	Containers map[string]bool    `json:"containers"` // the ids of the task's containers and pods
	Anonymous  map[string]bool    `json:"anonymous"`  // volumes that the daemon made for those
	Borrowed   map[string]bool    `json:"borrowed"`   // others' volumes that those mount as they are
	Secrets    map[string]bool    `json:"secrets"`    // by name
	Images     map[string]bool    `json:"images"`     // the ids of those that the task brought in
	Tags       map[string]move    `json:"tags"`
	Makings    map[string]*making `json:"makings"` // those whose result is not yet in Images and Tags
	Builds     map[string]span    `json:"builds"`  // BuildKit's, by their ref if that is known

	Pulled map[string]container.Pulled `json:"pulled,omitempty"` // those of Images that came from a registry
}

func (t Task) notesFile() string { return filepath.Join(t.Notes, "docker.json") }

// hasNotes is false only if the task has never asked the daemon to change anything.
func (t Task) hasNotes() bool {
	_, err := os.Lstat(t.notesFile())
	return !errors.Is(err, fs.ErrNotExist)
}

func (t Task) startNotes() error {
	if t.hasNotes() {
		return nil
	}
	return t.note(func(*notes) {})
}

func newNotes() notes {
	return notes{
		Version: notesVersion, Containers: map[string]bool{}, Anonymous: map[string]bool{}, Borrowed: map[string]bool{}, Secrets: map[string]bool{},
		Images: map[string]bool{}, Tags: map[string]move{}, Makings: map[string]*making{}, Builds: map[string]span{},
		Pulled: map[string]container.Pulled{},
	}
}

func (n *notes) isWhole() bool {
	return n.Containers != nil && n.Anonymous != nil && n.Borrowed != nil && n.Secrets != nil && n.Images != nil && n.Tags != nil &&
		n.Builds != nil && n.Pulled != nil && n.Makings != nil && !n.anyMaking(func(k *making) bool { return k == nil })
}

func (t Task) readNotes() (notes, error) {
	n := newNotes()
	data, err := os.ReadFile(t.notesFile())
	if errors.Is(err, fs.ErrNotExist) {
		return n, nil
	}
	if err != nil {
		return n, err
	}
	n.Version = 0
	err = json.Unmarshal(data, &n)
	if n.Version > notesVersion {
		return newNotes(), fault.New("use the scrub that began the task", "%s has version %d, which is newer than this scrub", t.notesFile(), n.Version)
	}
	if err != nil || n.Version != notesVersion || !n.isWhole() {
		return newNotes(), fault.New("remove the task's images by hand, and then this file", "%s is damaged", t.notesFile())
	}
	return n, nil
}

// withNotes lets one caller at a time, of any process, act on the notes. Save makes them durable.
func (t Task) withNotes(work func(n *notes, save func() error) error) error {
	err := os.MkdirAll(t.Notes, 0o700)
	if err != nil {
		return err
	}
	folder, err := os.Open(t.Notes)
	if err != nil {
		return err
	}
	defer folder.Close()
	err = unix.Flock(int(folder.Fd()), unix.LOCK_EX)
	if err != nil {
		return fmt.Errorf("lock %s: %w", t.Notes, err)
	}
	n, err := t.readNotes()
	if err != nil {
		return err
	}
	stored, _ := os.ReadFile(t.notesFile()) // at worst, the same is written again
	save := func() error {
		data, err := json.Marshal(n)
		if err != nil || bytes.Equal(data, stored) {
			return err
		}
		err = atomicfile.Write(t.notesFile(), 0o600, data)
		if err == nil {
			stored = data
		}
		return err
	}
	err = work(&n, save)
	if err != nil {
		return err
	}
	return save()
}

// note changes the notes, durably.
func (t Task) note(change func(*notes)) error {
	return t.withNotes(func(n *notes, _ func() error) error {
		change(n)
		return nil
	})
}
