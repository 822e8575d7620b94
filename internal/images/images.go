// Package images keeps the container images that a trusted task has pulled, for later tasks with
// the same labels. They are given to the daemon with no name. So only a pull can name one, and the
// daemon then finds that it has the layers which the registry lists.
package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

const (
	workSuffix = ".images"

	// The files of a task's work folder.
	noteFile     = "stock.json"
	deedsFile    = "deeds.json"
	nextFile     = "next.json"
	failedPrefix = "failed-" // and a part's id; it says why that could not be loaded

	// transferTime bounds the loading or the saving of a task's images.
	transferTime = 10 * time.Minute
)

// Stock is the saved images as one task has them.
type Stock struct {
	note
	index index
	e     *enrolment.Enrolment
	work  *saved.Work
	run   string
}

// note is what a later process needs to know of it.
type note struct {
	Version int          `json:"version"`
	Labels  audit.Labels `json:"labels"`
	MaySave bool         `json:"may_save"`
	Step    string       `json:"step,omitempty"` // as in an index; only in place
	Since   time.Time    `json:"since"`          // what the daemon has logged from then on is the task's doing
}

// Wanted reports whether tasks' images are kept warm.
func Wanted(e *enrolment.Enrolment) bool {
	return len(e.Policy.Warm) > 0 && e.Policy.Containers.Socket != "" && !e.Observing()
}

// Open readies a run's stock. It returns nil if the run has nothing to load, and may save nothing.
func Open(e *enrolment.Enrolment, run string, labels audit.Labels, maySave bool) (*Stock, error) {
	series := saved.SeriesOf(saved.Images, "", labels)
	if !Wanted(e) || !maySave && e.Saved().Newest(series) == nil {
		return nil, nil
	}
	work, err := e.Saved().Begin(run+workSuffix, series)
	if err != nil {
		return nil, err
	}
	s := &Stock{e: e, work: work, run: run, index: readIndex(e.Saved(), work.Base)}
	s.note = note{Version: state.RecordVersion, MaySave: maySave, Since: time.Now()}
	s.Labels = audit.Labels{Repository: labels.Repository, Team: labels.Team, Trust: labels.Trust}.
		With(map[string]string{audit.OriginLabel: labels.All()[audit.OriginLabel]})
	return s, s.write()
}

func (s *Stock) write() error { return saved.WriteNote(s.work.Path(noteFile), s.note) }

// Resume returns a run's stock, or nil if it has none.
func Resume(e *enrolment.Enrolment, run string) *Stock {
	work, err := e.Saved().Resume(run + workSuffix)
	if err != nil {
		return nil
	}
	s := &Stock{e: e, work: work, run: run, index: readIndex(e.Saved(), work.Base)}
	err = state.ReadRecord(work.Path(noteFile), &s.note)
	if err != nil {
		return nil
	}
	return s
}

// Images returns those that the task may be given.
func (s *Stock) Images() (all []container.Pulled) {
	for _, m := range s.usable() {
		all = append(all, m.Pulled)
	}
	return all
}

// usable leaves out what has failed to load, so that it is saved anew if the task pulls it.
func (s *Stock) usable() []entry {
	return slices.DeleteFunc(slices.Clone(s.index.Images), func(m entry) bool { return time.Since(m.Used) > idleAge || s.failure(m) != "" })
}

func (s *Stock) failure(m entry) string {
	why, _ := os.ReadFile(s.work.Path(failedPrefix + m.Part.ID)) // there is none, as a rule
	return string(why)
}

// Load gives the daemon one of the Images, unless it has that. A failure shows in Close.
func (s *Stock) Load(ctx context.Context, d container.Client, id string) {
	i := slices.IndexFunc(s.index.Images, func(m entry) bool { return m.ID == id })
	_, has := d.ImageSize(ctx, id)
	if i < 0 || has || !s.hasRoom(s.index.Images[i].Part.Bytes) {
		return
	}
	m := s.index.Images[i]
	err := s.load(ctx, d, m)
	if err != nil && ctx.Err() == nil {
		_ = atomicfile.WriteNoSync(s.work.Path(failedPrefix+m.Part.ID), state.FileMode, []byte(err.Error())) // the pull goes on all the same
	}
}

func (s *Stock) load(ctx context.Context, d container.Client, m entry) error {
	archive, err := state.OpenRecord(s.e.Saved().Path(m.Part), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer archive.Close()
	return d.LoadImage(ctx, m.ID, archive)
}

// hasRoom allows for the daemon, which keeps a whole archive in a file while it reads or writes one.
func (s *Stock) hasRoom(size int64) bool {
	return s.e.Store.Free().Covers(s.e.Store.Reserve().Plus(state.FileRoom(2 * size)))
}

// bounded leaves half of a hook's time for the rest of its work.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := transferTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, limit)
}

// Close makes what was taken the newest version, if that is to be saved, and gives the stock up.
// It returns what has gone wrong in the task's time.
func (s *Stock) Close(save bool) (warnings []string) {
	for _, m := range s.index.Images {
		if why := s.failure(m); why != "" {
			warnings = append(warnings, "the saved image "+m.label()+" could not be loaded: "+why)
		}
	}
	var err error
	if save {
		err = s.commit()
	}
	err = errors.Join(err, s.work.End())
	if err != nil {
		warnings = append(warnings, NotSaved(err))
	}
	return warnings
}

// NotSaved words a failure to save.
func NotSaved(err error) string {
	return "images that the task has pulled will not stay warm: " + strings.ReplaceAll(err.Error(), "\n", "; ")
}

// stepDigest is too short to give away what a command line may hold.
func stepDigest(step string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(step))) }
