// Package warm gives a task its own copy of the folders that the policy keeps warm, and saves
// what a trusted task has changed in them as the next version. A version is a stack of layers,
// so a copy is an overlay on those, and saving adds one.
package warm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	noteFile    = "copy.json"
	needlesFile = "needles.json"
)

// Copy is one task's.
type Copy struct {
	note
	e    *enrolment.Enrolment
	work *saved.Work
	run  string
}

// note is what a later process needs to know of it.
type note struct {
	Version int          `json:"version"`
	Boot    string       `json:"boot"` // an overlay's upper folder is not whole in another
	Labels  audit.Labels `json:"labels"`
	Overlay layer.Warm   `json:"overlay"`
	Copied  bool         `json:"copied,omitempty"`
	Made    []string     `json:"made,omitempty"`   // the folders that were made for it on the machine
	Barred  string       `json:"barred,omitempty"` // why it is not to be saved, however its task ends
}

// Open readies a run's copy of the newest version for its labels, for its space to show.
// barred, if not empty, says why it is not to be saved.
func Open(e *enrolment.Enrolment, run string, labels audit.Labels, barred string) (*Copy, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	work, err := e.Saved().Begin(run, saved.SeriesOf(saved.Warm, "", labels))
	if err != nil {
		return nil, err
	}
	c := &Copy{e: e, work: work, run: run}
	c.note = note{Version: state.RecordVersion, Boot: proc.Boot(), Barred: barred}
	c.Labels = audit.Labels{Repository: labels.Repository, Team: labels.Team, Trust: labels.Trust}.
		With(map[string]string{audit.OriginLabel: labels.All()[audit.OriginLabel]})
	c.Overlay = layer.Warm{
		Source: layer.WarmSource + e.User.Name + "-" + run, Lower: c.base(), Upper: work.Path("upper"), Work: work.Path("work"),
		Owner: layer.Owner{UID: e.User.UID, GID: e.User.GID},
	}
	for _, path := range now.WarmFolders() {
		c.Overlay.Folders = append(c.Overlay.Folders, layer.WarmFolder{Name: fmt.Sprintf("%.8x", sha256.Sum256([]byte(path))), Path: path})
	}
	if err := c.furnish(); err != nil {
		return nil, errors.Join(err, work.End())
	}
	return c, nil
}

func (c *Copy) base() strata.Stack {
	if c.work.Base == nil {
		return nil
	}
	return strata.Of(c.e.Saved(), c.work.Base.Parts)
}

func (c *Copy) furnish() error {
	o, empty := &c.Overlay, c.work.Path("empty")
	err := step.Do(func() error { return errors.Join(os.Mkdir(o.Upper, 0o755), os.Mkdir(o.Work, 0o700)) })
	if len(o.Lower) == 0 { // an overlay needs one
		o.Lower, err = []string{empty}, errors.Join(err, os.Mkdir(empty, 0o755))
	}
	for _, f := range o.Folders {
		was, failure := c.base().Look(f.Name)
		if failure == nil && !was.IsFolder() {
			failure = c.makeEmpty(o.Upper + "/" + f.Name)
		}
		err = errors.Join(err, failure)
	}
	if err == nil && c.Barred == "" {
		err = strata.StartNeedles(c.work.Path(needlesFile))
	}
	return errors.Join(err, c.write())
}

func (c *Copy) makeEmpty(path string) error {
	like := strata.Entry{Stat_t: unix.Stat_t{Mode: unix.S_IFDIR | 0o755, Uid: c.Overlay.Owner.UID, Gid: c.Overlay.Owner.GID}}
	like.Atim.Nsec, like.Mtim.Nsec = unix.UTIME_NOW, unix.UTIME_NOW
	return errors.Join(os.Mkdir(path, 0o700), strata.SetAttributes(path, like))
}

func (c *Copy) write() error { return saved.WriteNote(c.work.Path(noteFile), c.note) }

// Resume returns a run's copy, or nil if it has none.
func Resume(e *enrolment.Enrolment, run string) *Copy {
	if run == "" {
		return nil
	}
	work, err := e.Saved().Resume(run)
	if err != nil {
		return nil
	}
	c := &Copy{e: e, work: work, run: run}
	if state.ReadRecord(work.Path(noteFile), &c.note) != nil {
		return nil // what it has left on the machine is residue like any other
	}
	return c
}

// Paths returns where its folders show. A nil Copy has none.
func (c *Copy) Paths() []string {
	if c == nil {
		return nil
	}
	return c.Overlay.Paths()
}

// Shun keeps the values of a command's secrets from being saved.
func (c *Copy) Shun(tokens map[string]string) {
	if c != nil {
		strata.Shun(c.work.Path(needlesFile), tokens)
	}
}

// Describe says what the task begins with.
func (c *Copy) Describe() *audit.Warm {
	w := &audit.Warm{Copied: c.Copied, MaySave: c.Barred == "", NotSaved: c.Barred}
	if base := c.work.Base; base != nil {
		w.Used, w.UsedDigest = base.Revision, base.Digest
	}
	return w
}

// Mount shows the folders on the machine. After an error none shows.
func (c *Copy) Mount() (err error) {
	c.Made, err = c.Overlay.Mount()
	if err == nil {
		err = c.write()
	}
	if err != nil {
		return errors.Join(err, c.Overlay.Unmount())
	}
	return nil
}

// Place is where a copy's folders lie, as scrub reaches them.
type Place struct {
	Path func(folder string) string
	May  func(path string) error // be deleted
}

// Withdraw takes the folders from where the task had them, once its processes have ended. With
// keep, what it has changed stays for Save. Whatever it cannot take is residue.
func (c *Copy) Withdraw(ctx context.Context, from Place, keep bool) {
	if c == nil {
		return
	}
	if c.Copied {
		c.takeBack(ctx, from, keep && c.Checked())
	} else {
		_ = c.Overlay.Unmount() // the wipe meets what stays
	}
	for _, path := range slices.Backward(c.Made) {
		tree.RemoveEmpty(from.May, from.Path(path))
	}
}

// GiveWay deletes what the task has written there, and so its chance to save. On a full disk that
// comes before any saved version.
func (c *Copy) GiveWay(ctx context.Context) {
	if c == nil || c.Copied {
		return
	}
	_ = os.Remove(c.work.Path(needlesFile)) // a task that may not save has none
	for _, f := range c.Overlay.Folders {
		names, _ := strata.Stack{c.Overlay.Upper + "/" + f.Name}.Names() // it may have written nothing there
		for _, name := range names {
			_ = c.e.Store.Remove(ctx, c.Overlay.Upper+"/"+f.Name+"/"+name) // what needed the room says so
		}
	}
}

// End gives the copy up. The store's tidying deletes it.
func (c *Copy) End() error { return c.work.End() }
