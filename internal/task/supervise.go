package task

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/tripwire"
	"github.com/scrub/scrub/watch"
)

// sighting is what was seen of a command while it ran. Another goroutine may have the receipt then.
type sighting struct {
	sandbox.Testimony
	audit.Evidence
	notes []string
}

// noteSighting puts that into the command's receipt.
func (r *command) noteSighting() {
	seen, own := &r.seen, r.receipt
	slices.Sort(seen.Tripwires)
	own.Tripwires, own.Connections = seen.Tripwires, seen.Connections
	own.Brokered = seen.Brokered
	own.Unobserved = slices.Compact(slices.Sorted(slices.Values(append(own.Unobserved, seen.Unobserved...))))
	r.note(seen.notes...)
	if r.isolated || !r.Confine { // a confined task's go without a word
		own.Orphans = append(own.Orphans, seen.Orphans...)
	}
	r.store.StillWriting = r.store.StillWriting || seen.Writing
}

// supervise runs the command to its end. An error means that it did not start.
func (r *command) supervise(cmd *exec.Cmd, b sandbox.Bounds, how spawn.Supervision) (err error) {
	how.User, how.Timeout, how.Output = r.store.User, r.Timeout, r.output.Inside
	how.Spare = r.e.Observing() || r.joined // a set-up's servers last until the scrub
	if r.Confine || r.isolated || !r.store.User.IsCaller() {
		spawn.SealInherited() // they were opened with rights that the task lacks, or outside its view
	}
	b.Tripwires, b.Tripped = r.Tripwires, r.tripped
	b.Starting = func(init int) { r.task.init.Store(int32(init)) }
	if gate := r.openEgress(); gate != nil {
		b.Listen, b.Listening, cmd.Env = gate.Addresses(), gate.Serve, append(cmd.Env, gate.Env()...)
		b.Network = &sandbox.Network{Own: gate.Own(), Foreign: gate.Foreign(), Linked: gate.Link}
		defer r.closeEgress(gate)
	}
	closeBrokers, err := r.openBrokers(cmd, &b)
	defer closeBrokers()
	if err != nil {
		return err
	}
	if r.sharesNamespaces() {
		return r.superviseJoined(cmd, b, how)
	}
	inside, err := r.enclose(cmd, b)
	switch {
	case err != nil:
		return err
	case inside != nil:
		how.Confinement = inside
		defer func() { r.seen.Testimony, r.seen.notes = inside.Testimony(), inside.Notes() }()
	case len(r.Tripwires) > 0:
		r.seen.Unobserved = append(r.seen.Unobserved, "who opened a tripwire: the task could have no namespaces, so any process counts")
		stop, err := tripwire.Watch(r.Tripwires, r.tripped)
		if err != nil {
			return err
		}
		defer stop()
	}
	began, readDisk := time.Now(), func() layer.Reading { return layer.Reading{} }
	if b.View != "" {
		readDisk, err = r.meterDisk(inside, b.View)
	}
	if err != nil {
		inside.Finish(nil)
		return layer.Refusal(err)
	}
	r.ending, err = spawn.Supervise(cmd, how)
	r.blame(began, readDisk(), inside != nil && inside.HostOutOfMemory())
	if _, unrunnable := errors.AsType[*os.PathError](err); unrunnable && inside == nil {
		return fault.Mark(sandbox.ErrNoExec, fault.New("check its first line, and that it is for this machine", "cannot start the task: %w", err))
	}
	return err
}

// sharesNamespaces reports whether the command is started by its task's init.
func (r *command) sharesNamespaces() bool { return r.joined && (r.isolated || r.Confine) }

// startInit has one run for the command, if it needs that. The caller holds the lock.
func (r *command) startInit() error {
	init := r.task.entry.Init(r.e.Store)
	if !r.sharesNamespaces() || init.Runs() {
		return nil
	}
	if init.Lost() {
		r.note("the task's init had been killed, so nothing that earlier commands left running is there")
		r.record(runlog.Event{Evidence: audit.Evidence{Unobserved: []string{lifecycle.LostInit}}})
	}
	if err := init.Start(r.e.User); err != nil {
		return fault.New(cmp.Or(fault.Cure(err), namespace.Cure), "cannot give the task namespaces of its own: %w", err)
	}
	return nil
}

func (r *command) superviseJoined(cmd *exec.Cmd, b sandbox.Bounds, how spawn.Supervision) error {
	b.NoTrial = len(r.task.entry.Isolation) > 0
	inside, err := sandbox.Join(cmd, b)
	if err != nil {
		return err
	}
	began, init := time.Now(), r.task.entry.Init(r.e.Store)
	r.ending, err = inside.Run(init, how)
	r.blame(began, init.Disk(), inside.HostOutOfMemory())
	r.seen.Testimony, r.seen.notes = inside.Testimony(), inside.Notes()
	switch {
	case inside.TaskEnded():
		r.cutOff = "its task was ended"
	case errors.Is(err, sandbox.ErrLost):
		r.cutOff, r.failure = "its init was killed", err
		return nil
	}
	return err
}

// enclose returns nil for a command that needs no namespaces, or that wants them only
// for its tripwires and cannot have them.
func (r *command) enclose(cmd *exec.Cmd, b sandbox.Bounds) (*sandbox.Confinement, error) {
	if r.Confine || r.isolated {
		return sandbox.Confine(cmd, b)
	}
	canRestart := stage.Check() == nil
	if len(r.Tripwires) == 0 || !canRestart || r.e.Observing() {
		return nil, nil
	}
	inside, _ := sandbox.Confine(cmd, b) // it leaves the command as it was
	return inside, nil
}

// tripped records a wire's first trip at once, since this process may not live to the command's end.
func (r *command) tripped(trip tripwire.Trip) {
	if trip.Wire == "" {
		r.seen.Unobserved = append(r.seen.Unobserved, "some openings of tripwires: the kernel's queue overflowed")
		return
	}
	if wire := redact.Name(trip.Wire); !slices.Contains(r.seen.Tripwires, wire) {
		r.seen.Tripwires = append(r.seen.Tripwires, wire)
		r.record(runlog.Event{Evidence: audit.Evidence{Tripwires: []string{wire}}})
	}
	r.task.supervisor.Record(watch.Event{Op: watch.Trip, Path: trip.File})
}

// unobserved says what an empty list of tripwires or connections does not rule out.
func (r *command) unobserved() (all []string) {
	if len(r.Tripwires) == 0 {
		all = append(all, "what it read: no tripwire was set")
	} else {
		all = append(all, "what it read but for the tripwires, such as a copy of one, or one through another mount")
	}
	for _, wire := range r.Tripwires {
		if linked, _ := tripwire.Check(wire); linked { // arming it reports any error
			all = append(all, "the opening of "+wire+" by another of its hard links")
		}
	}
	if !r.Confine || len(r.limits.Ports) > 0 {
		all = append(all, "its connections: it had the machine's network")
	} else {
		all = append(all, "datagrams that it tried to send out, all of which fail")
	}
	if r.Confine {
		all = append(all, "attempts on hidden paths that are no tripwires, and other denials: the kernel does not tell scrub of them")
	}
	return all
}
