package saved

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// note is a version as far as the name of its file tells, so it may be damaged or expired.
type note struct {
	Series
	revision int
}

func (n note) name() string { return fmt.Sprintf("%s%06d.json", n.prefix(), n.revision) }

var noteName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([a-z]+)-([\w.-]*)\.([0-9a-f]{16})\.(\d{6,15})\.json$`)
})

func parseNote(name string) (n note, ok bool) {
	match := noteName().FindStringSubmatch(name)
	if match == nil {
		return n, false
	}
	n.Series = Series{Kind(match[1]), match[2], match[3]}
	n.revision, _ = strconv.Atoi(match[4]) // the pattern bounds it
	return n, n.name() == name
}

// notes returns those of some series, each one's together and the newest last.
func (s Store) notes(of func(Series) bool) (all []note) {
	for _, name := range s.names(versionsFolder) {
		if n, ok := parseNote(name); ok && of(n.Series) {
			all = append(all, n)
		}
	}
	slices.SortFunc(all, func(a, b note) int {
		return cmp.Or(cmp.Compare(a.prefix(), b.prefix()), cmp.Compare(a.revision, b.revision))
	})
	return all
}

func (s Series) is(other Series) bool { return s == other }

func (s Store) lastRevision(of Series) int {
	notes := s.notes(of.is)
	if len(notes) == 0 {
		return 0
	}
	return notes[len(notes)-1].revision
}

// remove takes the oldest first, so that a crash brings none of them back.
func (s Store) remove(notes []note) error {
	for _, n := range notes {
		if err := step.Do(func() error { return os.Remove(s.path(versionsFolder, n.name())) }); err != nil {
			return err
		}
	}
	return nil
}

func (s Store) forget(versions []*Version) error {
	var notes []note
	for _, v := range versions {
		notes = append(notes, note{v.Series, v.Revision})
	}
	return s.remove(notes)
}

// sync waits until the names in some of the store's folders are on the disk.
func (s Store) sync(folders ...string) error {
	for _, name := range folders {
		if err := s.flush(name, unix.Fsync); err != nil {
			return err
		}
	}
	return nil
}

func (s Store) flush(name string, how func(fd int) error) error {
	folder, err := os.Open(s.path(name) + "/")
	if err != nil {
		return err
	}
	defer folder.Close()
	return step.Do(func() error { return how(int(folder.Fd())) })
}
