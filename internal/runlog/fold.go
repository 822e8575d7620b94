package runlog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/audit"
)

// exitUnknown stands for the code of a command that died with its scrub.
const exitUnknown = 128 + int(syscall.SIGKILL)

// others is the destination under which the connections are totalled that there is no room to list.
const others = "others"

// folder adds a task's events to its receipt.
type folder struct {
	*audit.Receipt
	bounds
	started int
	latest  int               // the number of the command that started last
	open    map[int]*progress // of the commands that may have more to say
	unsaved int               // events that were announced, and have not come
}

// progress is how far the events of one command have come.
type progress struct {
	running  *Start             // until its end is seen
	reached  []audit.Connection // until its totals come
	promised bool               // its end has said that they will
	totalled bool
}

func (f *folder) lacks(format string, args ...any) {
	f.Incomplete = f.unite("reasons", f.Incomplete, []string{fmt.Sprintf(format, args...)})
}

func (f *folder) add(e Event) {
	if e.Start != nil {
		f.start(e)
	}
	p := cmp.Or(f.open[cmp.Or(e.Number, f.latest)], &progress{})
	switch {
	case e.Reached != nil && !p.totalled:
		p.reached = append(p.reached, *e.Reached)
	case e.End != nil:
		f.end(p, *e.End)
	case e.Unsaved:
		f.unsaved++
	}
	if e.Late {
		f.unsaved--
	}
	if len(e.Connections) > 0 {
		p.reached, p.totalled = nil, true
		f.connect(e.Connections)
	}
	f.Tripwires = f.unite(tripwireList, f.Tripwires, e.Tripwires)
	f.Unobserved = f.unite("things unobserved", f.Unobserved, e.Unobserved)
	f.Notes = f.unite("notes", f.Notes, e.Notes)
	f.Orphans = extend(&f.bounds, "processes", f.Orphans, e.Orphans...)
	f.Secrets = extend(&f.bounds, "secrets", f.Secrets, e.Secrets...)
	f.broker(e.Brokered)
	for _, saved := range []*audit.Outputs{e.Outputs, e.Diff, e.Collected, e.Captured} {
		if saved != nil {
			f.Leaked = f.unite("leaked secrets", f.Leaked, saved.Held)
		}
	}
	f.replace(e)
}

// start takes a command without a number to come after all the others.
func (f *folder) start(e Event) {
	if e.Number == 0 || f.open == nil {
		f.settleAll()
	}
	f.started++
	f.latest = cmp.Or(e.Number, f.started)
	f.settle(f.latest) // the number of one that never came onto the task record is given again
	f.open[f.latest] = &progress{running: e.Start}
}

func (f *folder) settleAll() {
	for _, number := range slices.Sorted(maps.Keys(f.open)) {
		f.settle(number)
	}
	f.open = map[int]*progress{}
}

// replace takes the parts of an event of which only the latest counts.
func (f *folder) replace(e Event) {
	f.Diff, f.Collected = cmp.Or(e.Diff, f.Diff), cmp.Or(e.Collected, f.Collected)
	f.Captured, f.Outputs = cmp.Or(e.Captured, f.Captured), cmp.Or(e.Outputs, f.Outputs)
	f.Reread, f.Result, f.Warm = cmp.Or(e.Reread, f.Reread), cmp.Or(e.Result, f.Result), cmp.Or(e.Warm, f.Warm)
	f.Saved = cmp.Or(e.Saved, f.Saved)
	if e.Inputs != nil {
		f.Inputs = e.Inputs
	}
	if e.Carried != nil {
		f.Carried = e.Carried
	}
}

func (f *folder) end(p *progress, e End) {
	if start := p.running; start != nil && f.Command == audit.BeginCommand {
		command := audit.Command{Program: f.clip(start.Program, longestText), Confined: start.Confined, As: f.clip(start.As, longestText), Exit: e.Exit, CutOff: e.CutOff}
		f.Commands = extend(&f.bounds, "commands", f.Commands, command)
	}
	p.running, p.promised = nil, e.Totals
	f.Exit, f.CutOff, f.Ceiling = &e.Exit, e.CutOff, cmp.Or(e.Ceiling, f.Ceiling)
}

// settle makes what it can of a command that has left events out.
func (f *folder) settle(number int) {
	p := f.open[number]
	switch {
	case p == nil:
		return
	case p.running != nil:
		f.lacks("the end of command %d was not recorded, so it may have done more than this shows", number)
		if f.Command == audit.BeginCommand {
			f.end(p, End{Exit: exitUnknown, CutOff: "scrub was stopped before the command ended"})
		}
	case p.promised && !p.totalled:
		f.lacks("the totals of the connections of command %d were not recorded", number)
	}
	f.connect(p.reached)
	delete(f.open, number)
}

// finish is for a task in which no command is running, and so many have begun.
func (f *folder) finish(commands int) {
	f.settleAll()
	if f.Exit == nil && (f.Command == audit.RunCommand || f.Command == audit.ServeCommand) {
		f.CutOff = cmp.Or(f.CutOff, "scrub was stopped before the task ended")
	}
	if f.started < commands {
		f.lacks("the events of %d of its %d commands are lost", commands-f.started, commands)
	}
	f.pause()
}

// pause is finish for a task whose commands may have more to say.
func (f *folder) pause() {
	for _, number := range slices.Sorted(maps.Keys(f.open)) {
		f.connect(f.open[number].reached)
	}
	if f.unsaved > 0 {
		f.lacks("events that the disk had no room for: %d", f.unsaved)
	}
	slices.Sort(f.Tripwires)
	slices.Sort(f.Unobserved)
	f.boundRest(f.Receipt)
	f.Incomplete = append(f.Incomplete, f.shortfalls()...)
}

// connect totals connections by destination, in order.
func (f *folder) connect(more []audit.Connection) {
	for _, c := range more {
		c.Why = f.clip(c.Why, longestWhy)
		_, known := findDestination(f.Connections, c.Destination)
		switch {
		case c.Destination == others:
			f.lacks("a command tried more destinations than can be listed; %q totals the rest", others)
		case !known:
			fits := f.admit(destinationList, c)
			if !fits {
				c.Destination, c.Wildcard = others, ""
			}
		}
		f.Connections = addConnection(f.Connections, c)
	}
}

func findDestination(totals []audit.Connection, destination string) (int, bool) {
	return slices.BinarySearchFunc(totals, destination, func(c audit.Connection, d string) int { return strings.Compare(c.Destination, d) })
}

func addConnection(totals []audit.Connection, c audit.Connection) []audit.Connection {
	i, known := findDestination(totals, c.Destination)
	if !known {
		return slices.Insert(totals, i, c)
	}
	sum := &totals[i]
	sum.Allowed, sum.Refused, sum.Failed = sum.Allowed+c.Allowed, sum.Refused+c.Refused, sum.Failed+c.Failed
	sum.Sent, sum.Received = sum.Sent+c.Sent, sum.Received+c.Received
	sum.Why, sum.Unlisted = cmp.Or(c.Why, sum.Why), sum.Unlisted || c.Unlisted
	sum.Wildcard = cmp.Or(sum.Wildcard, c.Wildcard)
	return totals
}
