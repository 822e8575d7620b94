package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/loan"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/warm"
)

// Occasion says why a machine is scrubbed.
type Occasion int

// The occasions.
const (
	// BetweenTasks is a scrub by an operator or a gate, which applies the limits on age.
	BetweenTasks Occasion = iota
	// EndOfTask is a scrub by the open task's own run or hook. A task that was let
	// in is not failed for the time that it took: the next gate sees to that.
	EndOfTask
	// WhileServing is BetweenTasks for `scrub serve`, which may come to it many times in a row.
	WhileServing
)

// ScrubOptions adjust a scrub.
type ScrubOptions struct {
	Occasion  Occasion
	Full      bool
	Workspace string    // see proof.VerifyOptions
	Read      time.Time // see strategy.Closing
	Save      *snapshot.Draft
	// Answers has it retry earlier tasks' failed revocations and, unless it closes a task, fail for those that remain.
	Answers bool

	atGate bool
}

func (o ScrubOptions) gates() bool { return o.atGate || o.Occasion == WhileServing }

// Scrub closes every open task, wipes the machine and proves. In observe mode an audit
// stands in for wipe and proof. If only the records fail, it returns the error with a
// report whose verdict says so.
func (c *Controller) Scrub(ctx context.Context, o ScrubOptions) (*audit.Report, error) {
	record, err := c.Ledger.Read()
	if err := cmp.Or(c.MayChange(), err); err != nil {
		return nil, err
	}
	t := record.InPlace()
	if t.Held() && t.Holder.PID != c.Options.Job.Holder {
		if err := t.CheckCaller(); err != nil {
			return nil, err
		}
	}
	if o.Answers {
		if err := c.Duties.Retry(ctx, retryAsked); err != nil {
			return nil, err
		}
	}
	closed, err := c.closeIsolated(ctx, record.Isolated())
	if err != nil {
		return nil, err
	}
	return c.close(ctx, t, o, closed)
}

// Close ends one task in the way of its strategy, and files its receipt. Its errors are Scrub's.
func (c *Controller) Close(ctx context.Context, run string, o ScrubOptions) (*audit.Report, error) {
	record, err := c.Ledger.Read()
	if err := cmp.Or(c.MayChange(), err); err != nil {
		return nil, err
	}
	switch t := record.Task(run); {
	case t == nil || !t.Isolated(): // a task of scrub's own user may have removed its record
		return c.Scrub(ctx, o)
	case t.InUse(c.Store):
		return nil, ledger.ErrInUse
	default:
		return c.close(ctx, t, o, nil)
	}
}

// close also reports what the isolated tasks that were in its way have left.
func (c *Controller) close(ctx context.Context, t *ledger.Task, o ScrubOptions, closed []*audit.Report) (r *audit.Report, err error) {
	if t != nil && t.Tentative && t.Commands == 0 {
		t, err = c.moveInPlace(ctx, t)
		if err != nil {
			return nil, err
		}
	}
	space, err := c.Reopen(t)
	if err != nil {
		return nil, err
	}
	_, unknown := c.Log.Needles(t.Name()) // from here on they are masked
	if err := c.endProcesses(t, space); err != nil {
		return nil, err
	}
	if c.Store.Low() {
		warm.Resume(c.Enrolment, t.Name()).GiveWay(ctx)
	}
	defer c.Store.HoldReserve()
	defer c.emptyTrash(ctx)
	if o.Occasion == EndOfTask {
		if err := c.Ledger.Advance(t.Name(), ledger.Closing); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, c.Ledger.Advance(t.Name(), ledger.Active))
			}
		}()
	}
	loan.Uncover(c.Enrolment, t.Name())
	closing := strategy.Closing{
		Run: t.Name(), Own: o.Occasion == EndOfTask, AtGate: o.gates(),
		Full: o.Full, Workspace: o.Workspace, Read: o.Read, Save: o.Save,
	}
	r, err = space.Close(ctx, closing)
	if err != nil {
		return nil, err
	}
	loan.Recall(ctx, c.Enrolment, t.Name(), func() *held.Holder { return c.Holder(closing) }, r)
	if unknown != nil {
		r.Checks = append(r.Checks, audit.Check{Name: audit.LeakCheck, Result: audit.CheckUnproven, Detail: "the task's secrets could not be looked for: " + unknown.Error()})
	}
	c.saveWarm(ctx, t, r)
	c.commitSnapshot(ctx, t, o.Save, r)
	if err = c.conclude(ctx, t.Name(), r, o); err != nil {
		r.Checks = append(r.Checks, audit.Check{Name: "records", Result: audit.CheckUnproven, Detail: err.Error()})
	}
	for _, earlier := range closed { // its own receipt has counted these
		r.Findings = append(r.Findings, slices.DeleteFunc(earlier.Findings, audit.Finding.Remains)...)
		r.Checks = append(r.Checks, slices.DeleteFunc(earlier.Checks, func(c audit.Check) bool {
			return c.Name != audit.HandoverCheck && (c.Name != audit.LeakCheck || o.gates())
		})...)
		verdict.Warn(r, earlier.Warnings...)
	}
	c.writeMetrics(r)
	return r, err
}

// moveInPlace is for a task that never entered the view which the policy gave it. Whatever it
// did, it did on the machine.
func (c *Controller) moveInPlace(ctx context.Context, t *ledger.Task) (*ledger.Task, error) {
	space, err := c.Reopen(t)
	if err != nil {
		return nil, err
	}
	if err := c.Duties.StopSupervisor(ctx, t.Run, &audit.Report{}); err != nil {
		return nil, err
	}
	if err := space.Abandon(ctx); err != nil {
		return nil, err
	}
	c.Log.Add(t.Run, runlog.Event{Notes: []string{"no command entered its view, so it was scrubbed as a task in place"}})
	if err := c.Ledger.MoveInPlace(t.Run); err != nil {
		return nil, err
	}
	record, err := c.Ledger.Read()
	if err != nil {
		return nil, err
	}
	return record.Task(t.Run), nil
}

// emptyTrash comes after the proof, so that the work in the background does not slow that.
func (c *Controller) emptyTrash(ctx context.Context) {
	if c.Trusted() {
		_ = trash.EmptyLater(ctx, c.Store) // `survivors` names what stays
		held.Of(c.Enrolment).SiftLater()
	}
	c.tidySaved(ctx)
}

// conclude applies the reuse policy, files the receipt and takes the task off the record.
// That comes last: until then the task is open, and the next gate repeats the scrub.
func (c *Controller) conclude(ctx context.Context, run string, r *audit.Report, o ScrubOptions) error {
	if err := c.Duties.Finish(ctx, run, r); err != nil { // in observe mode there was no wipe to come before
		return err
	}
	record, err := c.Ledger.Read()
	if err != nil {
		return err
	}
	t := record.Task(run)
	own := o.Occasion == EndOfTask && t != nil
	scrub := ledger.Scrub{Run: run, AtGate: o.gates(), Clean: r.Verdict() == audit.Clean}
	verdict.WarnAnyone(r, record.LiveTokens(func(other *ledger.Task) bool { return other != t })...)
	wiped := !c.Observing() && (t == nil || !t.Isolated())
	switch {
	case wiped && c.Policy.Reuse != nil && slices.ContainsFunc(r.Findings, source.Stuck):
		scrub.RetireFor = "it holds residue that scrub cannot remove"
	case !own:
		scrub.RetireFor = expired(c.Policy.Reuse, record, c.Baseline.Recorded)
	}
	scrub.RetireFor = c.weighRetirement(record, scrub.RetireFor, r)
	c.Log.Evict(ctx, c.Store.Reserve().Plus(c.unrestored(r)), r)
	unrevoked := record.Unrevoked()
	filing := runlog.Filing{Task: t, Idle: o.Occasion == WhileServing, AtGate: o.atGate}
	filing.Unrevoked = slices.Contains(unrevoked, run) && !o.gates() || t == nil && o.Answers && len(unrevoked) > 0
	if err := c.Log.File(ctx, r, filing); err != nil {
		return fault.New("make room in "+c.StateDir(), "cannot write the receipt: %w", err)
	}
	if err := c.Ledger.Scrubbed(scrub); err != nil {
		return err
	}
	return c.announce(ctx, r)
}

// unrestored returns the room on the state folder's disk that the recorded files need which
// a wipe has failed to put back.
func (c *Controller) unrestored(r *audit.Report) (need state.Room) {
	for _, f := range r.Findings {
		if f.Surface != audit.File || f.Outcome != audit.Failed {
			continue
		}
		root := tree.Innermost(c.Baseline.Roots, f.Name)
		if root == nil || root.Zone == tree.Guard {
			continue
		}
		if root.Find(f.Name) == nil || !c.Store.SharesDisk(root.Path) {
			continue
		}
		root.Find(f.Name).EachPath(f.Name, func(_ string, n *tree.Node) bool {
			need = need.Plus(state.FileRoom(n.Size))
			return true
		})
	}
	return need
}
