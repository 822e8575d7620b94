package runlog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
)

// mostListed bounds each list of a receipt, so that every receipt can be read back.
const mostListed = 1000

// exitUnknown stands for the code of a command that died with its scrub.
const exitUnknown = 128 + int(syscall.SIGKILL)

// others is the destination under which the connections beyond mostListed are totalled.
const others = "others"

// folder adds a task's events to its receipt.
type folder struct {
	*audit.Receipt
	started int
	running *Start             // the command whose end has not been seen
	reached []audit.Connection // of the latest command, until its totals come
	owed    bool               // its end has promised those
	leftOut map[string]int     // by list
}

func (l *Log) fold(receipt *audit.Receipt, t *ledger.Task) {
	f := &folder{Receipt: receipt, leftOut: map[string]int{}}
	if err := l.eachEvent(t.Run, f.add); err != nil {
		f.lacks("its events could not all be read: " + err.Error())
	}
	f.finish(t.Commands)
}

func (f *folder) lacks(what string) { f.Incomplete = extend(f, "reasons", f.Incomplete, what) }

func (f *folder) add(e Event) {
	switch {
	case e.Start != nil:
		f.settle()
		f.started++
		f.running = e.Start
	case e.Reached != nil:
		f.reached = append(f.reached, *e.Reached)
	case e.End != nil:
		f.end(*e.End)
	}
	if len(e.Connections) > 0 {
		f.reached, f.owed = nil, false
		f.connect(e.Connections)
	}
	f.Tripwires = unite(f, "tripwires", f.Tripwires, e.Tripwires)
	f.Unobserved = unite(f, "notes", f.Unobserved, e.Unobserved)
	f.Notes = unite(f, "notes", f.Notes, e.Notes)
	f.Orphans = extend(f, "processes", f.Orphans, e.Orphans...)
	f.Secrets = extend(f, "secrets", f.Secrets, e.Secrets...)
	f.Diff, f.Collected = cmp.Or(e.Diff, f.Diff), cmp.Or(e.Collected, f.Collected)
	f.Captured, f.Outputs = cmp.Or(e.Captured, f.Captured), cmp.Or(e.Outputs, f.Outputs)
	f.Reread = cmp.Or(e.Reread, f.Reread)
	if e.Inputs != nil {
		f.Inputs = e.Inputs
	}
	if e.Carried != nil {
		f.Carried = e.Carried
	}
}

func (f *folder) end(e End) {
	if f.running != nil && f.Command == audit.BeginCommand {
		f.Commands = extend(f, "commands", f.Commands, audit.Command{Program: f.running.Program, Confined: f.running.Confined, Exit: e.Exit, CutOff: e.CutOff})
	}
	f.running, f.owed = nil, e.Totals
	f.Exit, f.CutOff, f.Ceiling = &e.Exit, e.CutOff, cmp.Or(e.Ceiling, f.Ceiling)
}

// settle makes what it can of a command that has left events out.
func (f *folder) settle() {
	switch {
	case f.running != nil:
		f.lacks(fmt.Sprintf("the end of command %d was not recorded, so it may have done more than this shows", f.started))
		if f.Command == audit.BeginCommand {
			f.end(End{Exit: exitUnknown, CutOff: "scrub was stopped before the command ended"})
		}
	case f.owed:
		f.lacks(fmt.Sprintf("there was no room for the totals of the connections of command %d", f.started))
	}
	f.connect(f.reached)
	f.running, f.reached, f.owed = nil, nil, false
}

func (f *folder) finish(commands int) {
	f.settle()
	if f.Exit == nil && (f.Command == audit.RunCommand || f.Command == audit.ServeCommand) {
		f.CutOff = cmp.Or(f.CutOff, "scrub was stopped before the task ended")
	}
	if f.started < commands {
		f.lacks(fmt.Sprintf("the events of %d of its %d commands are lost", commands-f.started, commands))
	}
	for _, list := range slices.Sorted(maps.Keys(f.leftOut)) {
		f.Incomplete = append(f.Incomplete, fmt.Sprintf("it lists only %d %s; the run's %s has %d more", mostListed, list, state.EventsFile, f.leftOut[list]))
	}
}

// connect totals connections by destination, in order.
func (f *folder) connect(more []audit.Connection) {
	find := func(destination string) (int, bool) {
		return slices.BinarySearchFunc(f.Connections, destination, func(c audit.Connection, d string) int { return strings.Compare(c.Destination, d) })
	}
	for _, c := range more {
		if _, known := find(c.Destination); !known && len(f.Connections) >= mostListed {
			f.leftOut["destinations"]++
			c.Destination = others
		}
		i, known := find(c.Destination)
		if !known {
			f.Connections = slices.Insert(f.Connections, i, audit.Connection{Destination: c.Destination})
		}
		sum := &f.Connections[i]
		sum.Allowed, sum.Refused = sum.Allowed+c.Allowed, sum.Refused+c.Refused
		sum.Sent, sum.Received = sum.Sent+c.Sent, sum.Received+c.Received
		sum.Why, sum.Unlisted = cmp.Or(c.Why, sum.Why), sum.Unlisted || c.Unlisted
	}
}

// extend appends to one of the receipt's lists, as far as that has room.
func extend[T any](f *folder, name string, list []T, more ...T) []T {
	room := max(0, mostListed-len(list))
	if len(more) > room {
		f.leftOut[name] += len(more) - room
		more = more[:room]
	}
	return append(list, more...)
}

// unite is extend for a list that has each text once.
func unite(f *folder, name string, list, more []string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = extend(f, name, list, text)
		}
	}
	return list
}
