package task

import (
	"context"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/proc"
)

// meterDisk follows the view of a task's only command. The function that it returns ends that.
func (r *command) meterDisk(inside *sandbox.Confinement, view string) (stop func() layer.Reading, err error) {
	plan, err := layer.Load(view)
	if err != nil {
		return nil, err
	}
	meter, err := plan.Meter(func() []proc.Stat {
		if init := int(r.task.init.Load()); init != 0 {
			all, _ := proc.Tree(init) // one that is missed is met again
			return all
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		meter.Watch(ctx, inside.HaltForDisk)
	}()
	return func() layer.Reading {
		cancel()
		<-ended
		defer meter.Close()
		return meter.Read()
	}, nil
}

// blame decides whose fault the end of a command is that began at some time, where the machine may have had a part.
func (r *command) blame(began time.Time, disk layer.Reading, outOfMemory bool) {
	const exitKilled = 128 + 9
	switch end := &r.ending; {
	case end.Ceiling != "":
	case disk.Exceeded.After(began): // it was too quick to be stopped
		end.Ceiling, end.Code = sandbox.CeilingDisk, exitKilled
	case end.Code == 0:
	case disk.Starved.After(began):
		r.failure = fault.New("make room in "+r.e.StateDir()+", or run fewer tasks at once, and run it again",
			"the machine's disk was full while the task ran, so its exit code of %d may be no fault of its own", end.Code)
	case outOfMemory:
		r.failure = fault.New("run fewer tasks at once, or lower their ceilings on memory, and run it again",
			"the machine ran out of memory, so the task's exit code of %d may be no fault of its own", end.Code)
	}
}
