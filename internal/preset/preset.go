// Package preset fits scrub to a CI runner: it finds the installation, says what
// to restore and what to spare, and writes the hooks that call scrub.
//
// An installation is read once, while the machine is known to be clean, and
// recorded out of the job's reach. Whatever a hook learns later, from its
// environment or its ancestors, only chooses among the paths of that layout.
package preset

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

// recordFile is the name of the Runner's record in the state folder.
const recordFile = "preset.json"

// Runner is one installation of a CI runner. Its paths are absolute.
type Runner struct {
	Version int    `json:"version"`
	System  string `json:"system"`
	User    string `json:"user"`
	Home    string `json:"home"`
	Dir     string `json:"dir"`               // holds its configuration
	Service string `json:"service,omitempty"` // its systemd unit

	Work      string   `json:"work"`                 // holds the checkouts; no link leads to it
	WorkAlias string   `json:"work_alias,omitempty"` // the runner's name for Work, if that has a link in it
	Caches    []string `json:"caches,omitempty"`     // other folders that jobs write

	Frozen  bool   `json:"frozen,omitempty"`  // GitHub: it does not update itself
	Hooks   string `json:"hooks,omitempty"`   // Buildkite
	Plugins string `json:"plugins,omitempty"` // Buildkite
	Sockets string `json:"sockets,omitempty"` // Buildkite
	Context string `json:"context,omitempty"` // Buildkite: where jobs' environment files lie, if not in the temp folder

	// Served says that `scrub serve` starts it for each job, so nothing of it is spared.
	Served bool `json:"served,omitempty"`
	// Supervised says that `scrub serve` only starts and stops it. Its jobs come through the executor.
	Supervised bool `json:"supervised,omitempty"`
	// Executor says that it hands each stage of a job to scrub. The hooks of earlier releases did not.
	Executor bool `json:"executor,omitempty"`

	Files []string `json:"files,omitempty"` // what Install wrote
	// Program is the scrub that those call. Releases whose hooks passed on no job's result left it out.
	Program string `json:"program,omitempty"`

	concurrent error               // set if it runs several jobs at once
	unservable error               // set if `scrub serve` could not drive it
	getenv     func(string) string // set if it fills variables into its paths
	made       []string            // the folders that Adjust made
}

// system is what differs from one CI system to the next.
type system struct {
	name      string
	events    []Event
	variables []string // what the hooks need of the job's environment
	step      string   // the one of those that has a job's name in its pipeline, if any

	// places lists folders that may hold an installation.
	places func() []string
	// read returns the installation in a folder, or errAbsent. A user that it
	// leaves empty is the folder's owner.
	read func(dir string) (*Runner, error)
	// bare is read for an installation that is not registered yet. It is nil if there can be none.
	bare func(dir string) (*Runner, error)
	// layout says what the policy needs, beyond Work and Caches.
	layout func(*Runner) layout
	// daemon reports whether a process is the one that waits for jobs.
	daemon func(*Runner, process) bool
	// own spares the files that the daemon and its ancestors are using.
	own func(*Job)
	// job describes the job that has called a hook.
	job func(*Job) error
	// whyNotSave says what in a job's event or branch keeps it from saving warm folders, if anything.
	whyNotSave func(*Job) string
	// forgeable says that a pipeline can set what job and whyNotSave go by.
	forgeable bool
	// withinJob reports whether a job's step has called the gate. It is nil if forgeable.
	withinJob func(*Job, *ledger.Record) bool
	// result says how the job has ended that calls the last hook.
	result func(*Job) audit.JobResult
	// wire points the runner's settings at the hooks, and unwire takes that back. Both may be nil.
	wire, unwire func(*Runner) error
	// link is what its log says of its server.
	link linkWords
	// advice says what to add to the runner's configuration.
	advice func(r *Runner, hooks string) string
	// faults says what would keep a job from meeting the gate.
	faults func(*Runner, *rules.Policy) []string
	// detaches says that the hooks do not descend from the daemon.
	detaches bool
	// pause is how long the daemon may be without a child in the middle of a job.
	pause time.Duration
	// serving is nil for a runner that has no mode for one job.
	serving *serving
}

// Event is a moment at which a runner calls scrub.
type Event struct {
	Name  string
	Start bool // it gates a job; otherwise it scrubs after one
	// direct is set if the runner calls it from outside the job, as its executor.
	direct bool
}

var errAbsent = errors.New("no installation")

func systems() []system { return []system{github(), gitlab(), buildkite(), jenkins()} }

// Names returns the names of the presets.
func Names() []string {
	var names []string
	for _, s := range systems() {
		names = append(names, s.name)
	}
	return names
}

// Events returns the names of a preset's events, and none for an unknown preset.
func Events(name string) []string {
	s, _ := lookup(name) // the zero value has no events
	var names []string
	for _, e := range s.events {
		names = append(names, e.Name)
	}
	return names
}

// FindEvent returns the named event of a preset.
func FindEvent(name, event string) (Event, error) {
	s, err := lookup(name)
	if err != nil {
		return Event{}, err
	}
	i := slices.Index(Events(name), event)
	if i < 0 {
		return Event{}, fault.New("use one of: "+strings.Join(Events(name), ", "), "%s has no event %q", name, event)
	}
	return s.events[i], nil
}

func lookup(name string) (system, error) {
	i := slices.Index(Names(), name)
	if i < 0 {
		return system{}, fault.New("use one of: "+strings.Join(Names(), ", "), "there is no preset %q", name)
	}
	return systems()[i], nil
}

// system is safe on any Runner that Find or Load returned.
func (r *Runner) system() system {
	s, _ := lookup(r.System)
	return s
}

// Load reads the runner that Install recorded in a state folder. It returns nil
// if there is none.
func Load(stateDir string) (*Runner, error) {
	const cure = "run `scrub init --preset NAME --if-missing`"
	r, path := &Runner{}, filepath.Join(stateDir, recordFile)
	err := state.ReadRecord(path, r)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case fault.Cure(err) != "":
		return nil, err
	case err != nil:
		return nil, fault.New(cure, "%w", err)
	case r.system().name == "" || !filepath.IsAbs(r.Dir) || !filepath.IsAbs(r.Work):
		return nil, fault.New(cure, "%s is damaged: it names no runner", path)
	}
	if r.System == gitlabName && r.Served { // serve gives it the executor's hooks before it starts it
		r.Served, r.Supervised = false, true
	}
	return r, nil
}

func (r *Runner) save(stateDir string) error {
	r.Version = state.RecordVersion
	return state.WriteRecord(filepath.Join(stateDir, recordFile), r)
}

// HasServe reports whether `scrub serve` is what starts the runner.
func (r *Runner) HasServe() bool { return r.Served || r.Supervised }
