package sandbox

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/tripwire"
)

// Testimony is what the init saw of a task from inside its namespaces.
type Testimony struct {
	// Tables are its mount table as it started and, unless the init was killed, as it ended.
	Tables  [][]*mounts.Mount `json:",omitempty"`
	Written int               `json:",omitempty"` // layers in which a trial write landed where it should
	Untried bool              `json:",omitempty"` // since an earlier command has tried that
	Orphans []string          `json:",omitempty"` // processes that outlived its first
	Objects []string          `json:",omitempty"` // IPC objects that it left
	Writing bool              `json:",omitempty"` // an orphan had an output open
}

func (t *Testimony) add(more Testimony) {
	t.Tables, t.Written = append(t.Tables, more.Tables...), t.Written+more.Written
	t.Orphans, t.Objects = append(t.Orphans, more.Orphans...), append(t.Objects, more.Objects...)
	t.Writing, t.Untried = t.Writing || more.Writing, t.Untried || more.Untried
}

const mostNamed = 100

// mountTable returns nothing where no proof rests on it.
func (t *confineTerms) mountTable() [][]*mounts.Mount {
	if t.View == "" {
		return nil
	}
	table, _ := mounts.All() // an empty one is unproven
	return [][]*mounts.Mount{table}
}

// leftovers names what the end of the namespaces is about to take away.
func (t *confineTerms) leftovers() (left Testimony) {
	family, _ := sampleFamily() // they end whether or not they are named
	for _, p := range family[min(1, len(family)):] {
		if !p.Dead && len(left.Orphans) < mostNamed {
			left.Orphans = append(left.Orphans, fmt.Sprintf("%s (pid %d)", p.Name, p.PID))
		}
		left.Writing = left.Writing || t.OutputDir != "" && spawn.WritesBelow(p.PID, t.OutputDir)
	}
	if t.View == "" {
		return left
	}
	if !t.Joined { // or else they stay for the next command
		left.Objects = namespace.Objects("/dev/mqueue")
	}
	left.Objects, left.Tables = left.Objects[:min(len(left.Objects), mostNamed)], t.mountTable()
	return left
}

// twinFolder is a place that every machine has, and in which no tripwire can lie.
const twinFolder = "/proc/sys"

func twinOf(i int) string { return twinFolder + "/" + strconv.Itoa(i) }

// makeTwins copies each tripwire for buildView to show in its place, and watches the
// copies. No other process can open those.
func (t *confineTerms) makeTwins(tripped func(tripwire.Trip)) (stop func(), err error) {
	if len(t.Tripwires) == 0 {
		return func() {}, nil
	}
	if err := namespace.Mount("tmpfs", twinFolder, "tmpfs", 0, "mode=700"); err != nil {
		return nil, err
	}
	var twins []string
	for i, wire := range t.Tripwires {
		twins = append(twins, twinOf(i))
		err = errors.Join(err, tripwire.Copy(wire, twinOf(i), t.hides(wire)))
	}
	if err != nil {
		return nil, err
	}
	return tripwire.Watch(twins, func(trip tripwire.Trip) {
		if i, err := strconv.Atoi(strings.TrimPrefix(trip.Wire, twinFolder+"/")); err == nil {
			trip = tripwire.Trip{Wire: t.Tripwires[i], File: t.Tripwires[i] + strings.TrimPrefix(trip.File, trip.Wire)}
		}
		tripped(trip)
	})
}
