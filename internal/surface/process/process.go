// Package process is the surface of what still runs. It tells the task's processes from
// those that stay, and ends them.
package process

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Surface is the surface of what still runs.
type Surface struct {
	*surface.Scope
	roster *Roster
}

// Name implements surface.Surface.
func (Surface) Name() string { return "process" }

// List implements surface.Surface.
func (s Surface) List(ctx context.Context) (surface.Listing, error) {
	c, err := takeCensus(ctx, s.Scope, nil)
	if err != nil {
		return surface.Listing{}, err
	}
	s.roster.remember(c)
	listing := surface.Listing{Gaps: c.gaps, Looked: aspect.Set{aspect.Elevated}}
	details := describe(ctx, slices.DeleteFunc(slices.Clone(c.residents), func(r Resident) bool { return !r.residue() }))
	for _, r := range c.residents {
		item := r.item(details)
		item.Users = s.User.UID == 0 || c.ownedByUser(r.Info)
		if r.passing && s.Recording() {
			item.Spared = "" // it runs at the baseline, so it may stay when scrub is called from elsewhere
		}
		listing.Items = append(listing.Items, item)
		if r.Spared != "" && r.interactive() {
			listing.Warnings = append(listing.Warnings,
				item.Name+" is an interactive shell that was spared; it holds its history and may write it on exit")
		}
		if c.lasts(r) {
			c.listChannels(r.Info, &listing)
		}
	}
	settings := len(listing.Items)
	c.listSettings(&listing)
	for i := range listing.Items[settings:] { // tasks inherit them
		listing.Items[settings+i].Users = true
	}
	if s.User.UID == 0 && !c.container && !c.unbounded {
		listing.Survivors = append(listing.Survivors, surface.Note{Name: "processes outside " + c.group,
			Why: "tasks run as root on a host; only scrub's own control group is theirs"})
	}
	return listing, nil
}

// listChannels names what a lasting process carries from task to task.
func (c *census) listChannels(p *Info, listing *surface.Listing) {
	if warning := p.stateful(); warning != "" {
		listing.Warnings = append(listing.Warnings, warning)
	}
	if !c.operatorsOwn(p) {
		c.listNameless(p, listing)
	}
}

// Undo implements surface.Surface.
func (s Surface) Undo(ctx context.Context, change surface.Change) error {
	if IsSettings(*change.Item()) {
		c, err := takeCensus(ctx, s.Scope, nil)
		if err != nil {
			return err
		}
		return c.putBack(change)
	}
	var p proc.Process
	var recordedBoot string
	if _, err := fmt.Sscanf(change.Item().ID, "%d %d %s", &p.PID, &p.Start, &recordedBoot); err != nil {
		return fmt.Errorf("%q names no process: %w", change.Item().ID, err)
	}
	if recordedBoot != proc.Boot() {
		return nil
	}
	c, err := takeCensus(ctx, s.Scope, nil)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(c.residents, func(r Resident) bool { return r.Process == p && r.residue() })
	if i < 0 {
		if p.Alive() {
			return fmt.Errorf("process %d is not the task's to end", p.PID)
		}
		return nil
	}
	if IsManager(s.Scope, c.residents[i].Info) {
		return dismissManager(ctx, s.Scope, c.residents[i:i+1])[0].Err
	}
	if err := p.Signal(unix.SIGKILL); err != nil {
		return unkillable(err)
	}
	return await(ctx, p, time.Now().Add(DeathTime))
}

// ID holds the boot, so that a pid recorded in another spares nothing.
func ID(p proc.Process) string { return fmt.Sprint(p.PID, " ", p.Start, " ", proc.Boot()) }

// Label names the process in a report.
func (p *Info) Label() string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

func (r Resident) item(details map[proc.Process]string) surface.Item {
	return surface.Item{ID: ID(r.Process), Name: r.Label(), Detail: details[r.Process], Spared: r.Spared}
}

// New returns the surface. Those of one listing share a roster.
func New(shared *Roster) Surface { return Surface{shared.Scope, shared} }
