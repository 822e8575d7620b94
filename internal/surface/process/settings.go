package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

const (
	settingsPrefix = "settings "
	settingsNoun   = "limits, nice value, OOM score and affinity"
)

// bearing is what a task can change in a process from outside.
type bearing struct {
	Settings proc.Settings `json:"settings"`
	Stopped  bool          `json:"stopped,omitempty"`
	// Nameless holds the inodes of the deleted files that it has open.
	Nameless []uint64 `json:"nameless,omitempty"`
	// Sighted marks the record of a process that the baseline lacks.
	Sighted bool `json:"sighted,omitempty"`
}

func settingsID(p proc.Process) string { return settingsPrefix + ID(p) }

// IsSettings tells the item of a process's settings from that of a process.
func IsSettings(item surface.Item) bool { return strings.HasPrefix(item.ID, settingsPrefix) }

// bearing returns what it could read with an error.
func (p *Info) bearing() (b bearing, err error) {
	b = bearing{Settings: proc.Settings{}, Stopped: p.State == 'T'}
	err = spawn.AsOwner(p.Real, p.Group, func() error {
		read, err := p.Settings()
		for name, values := range read {
			b.Settings[name] = values
		}
		return err
	})
	for _, h := range p.namelessFiles() {
		b.Nameless = append(b.Nameless, h.Ino)
	}
	return b, err
}

// allowingForGo returns the settings to hold the process to.
func (p *Info) allowingForGo(was, now bearing) proc.Settings {
	allowed := was.Settings
	if len(now.Settings.Since(allowed)) == 0 {
		return allowed
	}
	_ = spawn.AsOwner(p.Real, p.Group, func() error { // if it fails, nothing is allowed for
		allowed = p.AllowingForGo(was.Settings, now.Settings)
		return nil
	})
	return allowed
}

func (b bearing) item(p *Info) surface.Item {
	value, _ := json.Marshal(b) // it holds only text and numbers
	return surface.Item{ID: settingsID(p.Process), Name: "settings of " + p.Label(), Value: string(value)}
}

// since says what differs from an earlier bearing. To be running is never a difference.
func (b bearing) since(was bearing) (differences []string) {
	if b.Stopped && !was.Stopped {
		differences = append(differences, "it has been stopped")
	}
	for _, drift := range b.Settings.Since(was.Settings) {
		differences = append(differences, fmt.Sprintf("%s was %s, is %s", drift.Name, drift.Was, drift.Now))
	}
	return differences
}

// recordedBearing returns the record of a process, and its item, or nil.
func recordedBearing(s *surface.Scope, p proc.Process) (was bearing, item *surface.Item) {
	recorded, id := s.Baseline["process"], settingsID(p)
	i := slices.IndexFunc(recorded, func(item surface.Item) bool { return item.ID == id })
	if i < 0 || json.Unmarshal([]byte(recorded[i].Value), &was) != nil {
		return bearing{}, nil
	}
	return was, &recorded[i]
}

// lasts reports whether a process is meant to see the next task, rather than
// being spared for this call alone.
func (j *judge) lasts(r Resident) bool {
	if r.Dead || r.Spared == "" {
		return false
	}
	return !r.passing || slices.Contains(j.Runner, r.PID) || j.baseline[ID(r.Process)] ||
		j.Kept(func(k rules.Keep) bool { return j.runs(r.Info, k) || j.inUnit(r.Info, k.Unit) }) != ""
}

// isShell is false of a script that was run by its name, as a harness may be.
func (p *Info) isShell() bool {
	return slices.Contains([]string{"bash", "zsh", "fish", "sh", "dash", "ash", "ksh", "mksh", "tcsh", "csh"}, p.Name)
}

// operatorsOwn reports whether a process is a shell from which scrub was called.
// Whoever typed the command may have set its limits.
func (j *judge) operatorsOwn(p *Info) bool {
	inJob := len(j.Runner) > 0 && slices.ContainsFunc(j.ancestors, func(a proc.Process) bool { return a.PID == j.Runner[0] })
	isRunner := inJob && slices.Contains(j.Runner, p.PID) && !p.interactive()
	return p.isShell() && slices.Contains(j.ancestors, p.Process) && !isRunner
}

// paused reports whether the caller may have stopped a process on purpose, as the
// Jenkins hook does with its step's heartbeat.
func (j *judge) paused(p *Info) bool {
	return slices.Contains(j.Spare, p.PID) && !slices.Contains(j.Runner, p.PID)
}

// listSettings compares each lasting process with its record.
func (c *census) listSettings(listing *surface.Listing) {
	for _, r := range c.residents {
		if c.Recording() && !r.Dead {
			now, _ := r.bearing() // what cannot be read is not compared
			listing.Items = append(listing.Items, now.item(r.Info))
		} else if c.lasts(r) {
			c.compareSettings(r.Info, listing)
		}
	}
}

func (c *census) compareSettings(p *Info, listing *surface.Listing) {
	now, err := p.bearing()
	now.Stopped = now.Stopped && !c.paused(p)
	was, recorded := recordedBearing(c.Scope, p.Process)
	was.Settings = p.allowingForGo(was, now)
	item, differences := now.item(p), now.since(was)
	item.Detail = strings.Join(differences, "; ")
	note := func(why string) {
		listing.Survivors = append(listing.Survivors, surface.Note{Name: item.Name, Why: why})
	}
	switch {
	case c.operatorsOwn(p):
		if recorded != nil && len(differences) > 0 {
			note("left alone, since scrub was called from this shell: " + item.Detail)
		}
		return
	case recorded != nil && len(differences) > 0:
		listing.Items = append(listing.Items, item)
		return
	case recorded == nil:
		note("nothing has recorded its " + settingsNoun + " yet, so a task may have set them")
	case was.Sighted:
		note("its " + settingsNoun + " are held to what they were when scrub first saw it, which a task may have set")
	}
	if now.Stopped {
		note("it is stopped, and scrub has not seen it run")
	}
	if err != nil {
		note("not all of its " + settingsNoun + " can be read: " + err.Error())
	}
}

// putBack gives a process its recorded bearing.
func (c *census) putBack(change surface.Change) error {
	i := slices.IndexFunc(c.residents, func(r Resident) bool { return settingsID(r.Process) == change.Item().ID })
	if i < 0 {
		return nil
	}
	p := c.residents[i].Info
	was, _ := recordedBearing(c.Scope, p.Process)
	now, _ := p.bearing() // PutBack meets the same error
	was.Settings = p.allowingForGo(was, now)
	var err error
	for _, heir := range c.heirsOf(p) {
		inherited, _ := heir.bearing() // likewise
		err = errors.Join(err, heir.putBack(inheritance(now.Settings.Since(was.Settings), inherited.Settings)))
	}
	err = errors.Join(err, p.putBack(was.Settings))
	if now.Stopped && !was.Stopped && !c.paused(p) {
		err = errors.Join(err, p.Signal(unix.SIGCONT))
	}
	if errors.Is(err, os.ErrPermission) {
		return fault.New("restart it, then run `scrub baseline update`; to raise a limit or a priority takes CAP_SYS_RESOURCE or CAP_SYS_NICE", "%w", err)
	}
	return err
}

func (p *Info) putBack(was proc.Settings) error {
	return spawn.AsOwner(p.Real, p.Group, func() error { return p.PutBack(was) })
}

// heirsOf returns the live job's processes between a runner and scrub. The runner
// started them before the gate could put it right.
func (c *census) heirsOf(runner *Info) (heirs []*Info) {
	depth := slices.Index(c.ancestors, runner.Process)
	if depth < 0 && runner.PID == c.Detached {
		depth = len(c.ancestors)
	}
	if depth < 0 || !slices.Contains(c.Runner, runner.PID) {
		return nil
	}
	for _, r := range c.residents {
		if slices.Contains(c.ancestors[:depth], r.Process) && !slices.Contains(c.Runner, r.PID) {
			heirs = append(heirs, r.Info)
		}
	}
	return heirs
}

// inheritance returns the earlier value of each drift that an heir shares.
func inheritance(drifts []proc.Drift, heir proc.Settings) proc.Settings {
	was := proc.Settings{}
	for _, drift := range drifts {
		if slices.Contains(heir[drift.Name], drift.Now) {
			was[drift.Name] = []string{drift.Was}
		}
	}
	return was
}

// Resettle puts back the settings of the processes that stay. It belongs after
// Sweep, when nothing is left that could change them again.
func Resettle(ctx context.Context, s *surface.Scope) (settled []Swept, err error) {
	c, err := takeCensus(ctx, s, nil)
	if err != nil {
		return nil, err
	}
	var listing surface.Listing
	c.listSettings(&listing)
	for _, change := range surface.Diff(s.Baseline["process"], listing.Items) {
		settled = append(settled, Swept{change, c.putBack(change)})
	}
	return settled, nil
}

// Sightings returns a record of each lasting process that the baseline lacks: the one
// from its first sighting, if the scope holds that, or else a new one.
func Sightings(ctx context.Context, s *surface.Scope) (items []surface.Item, err error) {
	c, err := takeCensus(ctx, s, nil)
	if err != nil {
		return nil, err
	}
	for _, r := range c.residents {
		switch was, recorded := recordedBearing(c.Scope, r.Process); {
		case recorded != nil && was.Sighted && !r.Dead:
			items = append(items, *recorded)
		case recorded == nil && c.lasts(r) && !c.operatorsOwn(r.Info):
			now, _ := r.bearing() // what cannot be read is not compared
			now.Sighted, now.Stopped = true, now.Stopped && !c.paused(r.Info)
			items = append(items, now.item(r.Info))
		}
	}
	slices.SortFunc(items, func(a, b surface.Item) int { return strings.Compare(a.ID, b.ID) })
	return items, nil
}
