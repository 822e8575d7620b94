package surface

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

// processes is the surface of what still runs.
type processes struct {
	*Scope
	roster *roster
}

func (processes) Name() string { return "process" }

func (s processes) List(ctx context.Context) (Listing, error) {
	c, err := takeCensus(ctx, s.Scope, nil)
	if err != nil {
		return Listing{}, err
	}
	s.roster.remember(c)
	listing := Listing{Gaps: c.gaps}
	details := describe(ctx, slices.DeleteFunc(slices.Clone(c.residents), func(r resident) bool { return !r.residue() }))
	for _, r := range c.residents {
		item := r.item(details)
		if r.passing && s.recording() {
			item.Spared = "" // it runs at the baseline, so it may stay when scrub is called from elsewhere
		}
		listing.Items = append(listing.Items, item)
		if r.spared != "" && r.interactive() {
			listing.Warnings = append(listing.Warnings,
				item.Name+" is an interactive shell that was spared; it holds its history and may write it on exit")
		}
		if c.lasts(r) {
			c.listChannels(r.process, &listing)
		}
	}
	c.listSettings(&listing)
	if s.User.UID == 0 && !c.container && !c.unbounded {
		listing.Survivors = append(listing.Survivors, Note{"processes outside " + c.group,
			"tasks run as root on a host; only scrub's own control group is theirs"})
	}
	return listing, nil
}

// listChannels names what a lasting process carries from task to task.
func (c *census) listChannels(p *process, listing *Listing) {
	if warning := p.stateful(); warning != "" {
		listing.Warnings = append(listing.Warnings, warning)
	}
	if !c.operatorsOwn(p) {
		c.listNameless(p, listing)
	}
}

func (s processes) Undo(ctx context.Context, change Change) error {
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
	i := slices.IndexFunc(c.residents, func(r resident) bool { return r.Process == p && r.residue() })
	if i < 0 {
		if p.Alive() {
			return fmt.Errorf("process %d is not the task's to end", p.PID)
		}
		return nil
	}
	if s.isManager(c.residents[i].process) {
		return s.dismissManager(ctx, c.residents[i:i+1])[0].Err
	}
	if err := p.Signal(unix.SIGKILL); err != nil {
		return unkillable(err)
	}
	return await(ctx, p, time.Now().Add(deathTime))
}

// processID holds the boot, so that a pid recorded in another spares nothing.
func processID(p proc.Process) string { return fmt.Sprint(p.PID, " ", p.Start, " ", proc.Boot()) }

func (p *process) label() string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

func (r resident) item(details map[proc.Process]string) Item {
	return Item{ID: processID(r.Process), Name: r.label(), Detail: details[r.Process], Spared: r.spared}
}
