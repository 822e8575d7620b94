// Package gitignore says which files git would pass over: those that an ignore file matches, and
// that the checkout does not track. It runs no git, and reads none of git's settings.
package gitignore

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/scrub/scrub/internal/gitindex"
)

// Bounds on what hostile files can cost: the size of each, and the rules in force in one folder.
const (
	largest   = 1 << 20
	mostRules = 10_000
)

// Files is the tree whose rules hold.
type Files struct {
	Read gitindex.Reader
	// Doubt hears of a file that could not be used. Less is then ignored than git would.
	Doubt func(error)
}

// Folder is the rules in one folder. Any goroutine may use it.
type Folder struct {
	files    *Files
	path     string
	rules    *ruleFile // the one that decides first, or nil
	checkout *checkout // the innermost, or nil
	ignored  bool      // it is, so all in it is but what is tracked
}

type ruleFile struct {
	from  int // where, in a widened absolute path, the part begins that its rules match
	rules []rule
	count int // with those of outer
	outer *ruleFile
}

type checkout struct {
	top     string
	tracked func() (gitindex.Paths, error) // read only once a rule has matched
}

// Top returns the rules in a folder above which none count.
func Top(path string, files Files) *Folder {
	f := &Folder{files: &files, path: path}
	f.load()
	return f
}

// Ignores reports whether git passes over a file or a link in the folder. Where the index
// cannot be read, one counts as tracked if it is old: if the Files have it.
func (f *Folder) Ignores(name string, old bool) bool {
	path := filepath.Join(f.path, name)
	return f.matches(path, false) && !f.tracks(path, old, gitindex.Paths.Has)
}

// Enter returns the rules in a folder of this one, or nil if git passes over all that is there.
func (f *Folder) Enter(name string, old bool) *Folder {
	below := *f
	below.path = filepath.Join(f.path, name)
	below.ignored = f.matches(below.path, true)
	holds := func(tracked gitindex.Paths, path string) bool { return tracked.HasBelow(path) || tracked.Has(path) } // as a submodule
	if below.ignored && !f.tracks(below.path, old, holds) {
		return nil
	}
	if old {
		below.load()
	}
	return &below
}

func (f *Folder) matches(path string, folder bool) bool {
	if f.ignored {
		return true
	}
	path = widen(path)
	name := filepath.Base(path)
	for file := f.rules; file != nil; file = file.outer {
		for i := len(file.rules) - 1; i >= 0; i-- {
			if r := &file.rules[i]; r.matches(path[file.from:], name, folder) {
				return !r.negated
			}
		}
	}
	return false
}

func (f *Folder) tracks(path string, old bool, has func(gitindex.Paths, string) bool) bool {
	if f.checkout == nil {
		return false
	}
	tracked, err := f.checkout.tracked()
	if err != nil {
		return old
	}
	return has(tracked, path[inside(f.checkout.top):])
}

// inside returns where the names below a folder begin in their paths.
func inside(folder string) int { return len(strings.TrimSuffix(folder, "/")) + 1 }

// load reads the folder's own files. No rule from outside a checkout holds in it.
func (f *Folder) load() {
	if c := gitindex.At(f.path, f.files.Read); c != nil {
		f.rules, f.ignored = nil, false
		f.checkout = &checkout{f.path, sync.OnceValues(func() (gitindex.Paths, error) {
			tracked, err := c.Tracked()
			if err != nil {
				f.files.Doubt(fmt.Errorf("what git tracks in %s is unknown: %w", f.path, err))
			}
			return tracked, err
		})}
		f.add(c.ExcludeFile())
	}
	if !f.ignored {
		f.add(filepath.Join(f.path, ".gitignore"))
	}
}

func (f *Folder) add(path string) {
	text, err := f.files.Read(path, largest)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EISDIR) {
		return
	}
	file := &ruleFile{from: inside(widen(f.path)), rules: parse(string(text)), outer: f.rules}
	file.count = len(file.rules)
	if f.rules != nil {
		file.count += f.rules.count
	}
	switch {
	case err != nil:
		f.files.Doubt(fmt.Errorf("%s was not read: %w", path, err))
	case file.count > mostRules:
		f.files.Doubt(fmt.Errorf("%s was not used: more than %d rules would hold there", path, mostRules))
	default:
		f.rules = file
	}
}
