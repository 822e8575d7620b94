// Package loan covers the few files that are one machine's own, such as its runner's registration.
// No baseline has them, so the admin may change them between tasks, and clones share a digest.
// A task in place only borrows them: its close puts them back as its opening found them.
package loan

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

const largest = 1 << 20

var edited = &rules.Rule{ID: "runner-registration", Kind: rules.Persistence, Severity: rules.High, Risk: "It says whose jobs the runner takes."}

type note struct {
	Run     string          `json:"run,omitempty"`
	Boot    string          `json:"boot,omitempty"`
	Machine string          `json:"machine,omitempty"`
	Files   map[string]file `json:"files,omitempty"`
	Overdue bool            `json:"overdue,omitempty"` // its run has been closed, and not all could be put back
}

// file is the zero value if there is none.
type file struct {
	Exists  bool        `json:"exists,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	Content []byte      `json:"content,omitempty"` // of a link, its target
}

func read(path string) (file, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return file{}, nil
	} else if err != nil {
		return file{}, err
	}
	f := file{Exists: true, Mode: info.Mode()}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := os.Readlink(path)
		f.Content = []byte(target)
		return f, err
	case 0:
		opened, err := tree.OpenFile(path)
		if err != nil {
			return f, err
		}
		defer opened.Close()
		f.Content, err = io.ReadAll(io.LimitReader(opened, largest+1))
		return f, err
	}
	return f, nil
}

func (f file) equals(other file) bool {
	return f.Exists == other.Exists && f.Mode == other.Mode && bytes.Equal(f.Content, other.Content)
}

func (f file) write(path string) error {
	switch {
	case !f.Exists:
		return os.Remove(path)
	case f.Mode.Type() == fs.ModeSymlink:
		return atomicfile.Symlink(string(f.Content), path)
	}
	return atomicfile.Write(path, f.Mode.Perm(), f.Content)
}

// Lend notes the files that the enrolment's runner names, for a run that is about to open in place.
func Lend(e *enrolment.Enrolment, run string) error {
	if len(e.Options.Job.Borrowed) == 0 || e.Observing() {
		return nil
	}
	lent := &note{Run: run, Boot: proc.Boot(), Machine: enrolment.MachineName(), Files: map[string]file{}}
	for _, path := range e.Options.Job.Borrowed {
		f, err := read(path)
		if err != nil {
			return err
		}
		if len(f.Content) <= largest && (f.Mode.IsRegular() || f.Mode.Type() == fs.ModeSymlink) {
			lent.Files[path] = f
		}
	}
	return e.Store.WithReserve(func() error { return state.WriteNote(e.Store, state.Loan, lent) })
}

// due returns what a scrub that closes a run must put back, or nil. A copy of the machine keeps its own files.
func due(e *enrolment.Enrolment, run string) *note {
	lent := state.ReadNote[note](e.Store, state.Loan)
	if !lent.Overdue && (run == "" || lent.Run != run) {
		return nil
	}
	if lent.Boot != proc.Boot() && lent.Machine != enrolment.MachineName() {
		lent.Files = nil
	}
	return lent
}

// Uncover comes before the wipe. It renames a folder that stands in a borrowed file's place, which that would spare whole.
func Uncover(e *enrolment.Enrolment, run string) {
	lent := due(e, run)
	if lent == nil {
		return
	}
	for path := range lent.Files {
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			_ = spawn.OnThread(e.User, func() error { return os.Rename(path, path+"."+rand.Text()) }) // Recall reports what stays
		}
	}
}

// Recall puts back what a run has borrowed, once its processes have ended, and returns a finding for
// each file that it had changed. It acts as the task user, and so follows no link that the task could not.
func Recall(e *enrolment.Enrolment, run string) (findings []audit.Finding) {
	lent := due(e, run)
	if lent == nil {
		return nil
	}
	for _, path := range slices.Sorted(maps.Keys(lent.Files)) {
		was := lent.Files[path]
		now, err := read(path)
		if err == nil && now.equals(was) {
			continue
		}
		f := verdict.Explain(audit.Finding{Surface: audit.File, Name: path, Change: audit.Modified}, edited)
		f.Outcome = audit.Restored
		err = step.Do(func() error { return spawn.OnThread(e.User, func() error { return was.write(path) }) })
		if err != nil {
			f.Outcome, f.Error = audit.Failed, err.Error()
		}
		findings = append(findings, f)
	}
	lent.Overdue = slices.ContainsFunc(findings, audit.Finding.Remains)
	if !lent.Overdue {
		lent = &note{}
	}
	_ = state.WriteNote(e.Store, state.Loan, lent) // no other run has this one's name
	return findings
}
