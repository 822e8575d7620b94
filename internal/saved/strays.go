package saved

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/state"
)

var spentName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Z2-7]{26,}$`) })

// Strays returns the paths in the store that scrub did not write. It does not look into a part or a work.
func (s Store) Strays() (paths []string) {
	if isFolder(s.path()) {
		unlock, err := s.lock() // so that no note is half written
		if err == nil {
			defer unlock()
		}
	}
	known := map[string]func(os.DirEntry) bool{
		versionsFolder: s.isNote,
		partsFolder:    func(e os.DirEntry) bool { return partID().MatchString(e.Name()) && (e.IsDir() || e.Type().IsRegular()) },
		spentFolder:    func(e os.DirEntry) bool { return spentName().MatchString(e.Name()) },
		workFolder: func(e os.DirEntry) bool {
			run, _, _ := strings.Cut(e.Name(), ".")
			return e.IsDir() && (e.Name() == tidying || state.ValidRun(run))
		},
	}
	paths = unknownIn(s.path(), func(e os.DirEntry) bool {
		_, isWitness := witnesses[e.Name()]
		info, err := e.Info()
		return known[e.Name()] != nil || isWitness && err == nil && info.Mode().IsRegular() && info.Size() == 0
	})
	for name := range known {
		if !slices.Contains(paths, s.path()) {
			paths = append(paths, unknownIn(s.path(name), known[name])...)
		}
	}
	formers := s.formers()
	paths = append(paths, unknownIn(s.State.Path(formerFolder), func(e os.DirEntry) bool {
		return e.Type().IsRegular() && slices.ContainsFunc(formers, func(f former) bool {
			return slices.Contains([]string{filepath.Base(f.stem) + formerNote, filepath.Base(f.stem) + formerArchive}, e.Name())
		})
	})...)
	slices.Sort(paths)
	return paths
}

func (s Store) isNote(e os.DirEntry) bool {
	var v Version
	err := state.ReadRecord(s.path(versionsFolder, e.Name()), &v)
	return errors.Is(err, state.ErrNewerRecord) || err == nil && v.noteName() == e.Name()
}

// unknownIn returns a folder's entries that are not known, or the folder if it is none.
func unknownIn(folder string, known func(os.DirEntry) bool) (paths []string) {
	if _, err := os.Lstat(folder); err != nil {
		return nil
	}
	entries, err := os.ReadDir(folder + "/") // the slash keeps a pipe from being opened
	if err != nil || !isFolder(folder) {
		return []string{folder}
	}
	for _, entry := range entries {
		if !known(entry) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
