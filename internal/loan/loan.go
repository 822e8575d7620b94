// Package loan covers the few files that are one machine's own, such as its runner's registration.
// No baseline has them, so the admin may change them between tasks, and clones share a digest.
// A task in place only borrows them: its close puts them back as its opening found them.
// The admin may have been at work while the task was open, so what that replaces is held.
package loan

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/gitlabfile"
	"github.com/scrub/scrub/internal/held"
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

func (f file) mark() string { return fmt.Sprintf("%t %x", f.Exists, sha256.Sum256(f.Content)) }

// Superseded reports whether a borrowed file has been removed or changed since it was
// put back. The held copy may then have a credential that the admin has withdrawn.
func Superseded(item held.Item) bool {
	now, err := read(item.Path)
	return err != nil || now.mark() != item.Successor
}

// owed returns what must lie at the path of a lent file, and whether the runner alone has changed it.
func (f file) owed(path string) (want file, innocent bool) {
	now, err := read(path)
	if err != nil || filepath.Base(path) != gitlabfile.Name || !f.Mode.IsRegular() || !now.Mode.IsRegular() {
		return f, false
	}
	f.Content, innocent = gitlabfile.KeepRotation(f.Content, now.Content, time.Now())
	return f, innocent && now.Mode == f.Mode
}

// putBack reads the file afresh, so that a token is kept which the runner has only just written.
func (f file) putBack(e *enrolment.Enrolment, path string) error {
	want, _ := f.owed(path)
	return step.Do(func() error { return spawn.OnThread(e.User, func() error { return want.write(path) }) })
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

// doomed describes what lies at a path, where a successor is about to be put.
func doomed(ctx context.Context, path string, successor file) *held.Doomed {
	d := &held.Doomed{Item: held.Item{Path: path, Kind: held.Whole, Successor: successor.mark()}}
	seen, err := tree.Look(path)
	if errors.Is(err, fs.ErrNotExist) {
		d.Kind = held.Absence
	}
	d.Seen = seen
	d.Measure(ctx, nil)
	return d
}

// Recall puts back what a run has borrowed, once its processes have ended, and reports each file that
// was changed. It first has a holder copy those. It writes as the task user, and so follows no link
// that the task could not.
func Recall(ctx context.Context, e *enrolment.Enrolment, run string, newHolder func() *held.Holder, r *audit.Report) {
	lent := due(e, run)
	if lent == nil {
		return
	}
	var paths []string
	var wipe held.Wipe
	changed := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(lent.Files)) {
		now, err := read(path)
		if err == nil && now.equals(lent.Files[path]) {
			continue
		}
		paths = append(paths, path)
		want, innocent := lent.Files[path].owed(path)
		if !innocent {
			changed[path] = true
			wipe.Doomed = append(wipe.Doomed, doomed(ctx, path, want))
		}
	}
	var stay map[string]error
	if len(changed) > 0 {
		holder := newHolder()
		stay = holder.Hold(ctx, wipe)
		holder.Warn(r)
	}
	var findings []audit.Finding
	for _, path := range paths {
		err := stay[path]
		if err == nil {
			err = lent.Files[path].putBack(e, path)
		}
		f := verdict.Explain(audit.Finding{Surface: audit.File, Name: path, Change: audit.Modified}, edited)
		f.Outcome = audit.Restored
		if err != nil {
			f.Outcome, f.Error = audit.Failed, err.Error()
		}
		if changed[path] || err != nil {
			findings = append(findings, f)
		}
	}
	r.Findings = append(r.Findings, findings...)
	lent.Overdue = slices.ContainsFunc(findings, audit.Finding.Remains)
	if !lent.Overdue {
		lent = &note{}
	}
	_ = state.WriteNote(e.Store, state.Loan, lent) // no other run has this one's name
}
