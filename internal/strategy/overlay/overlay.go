// Package overlay is the strategy of fresh tasks: each works in a view of its own, which is
// dropped at its end. Package layer has the mounts.
package overlay

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/filework"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/stage"
)

const lesserView = "in a user namespace the view is a lesser one: renaming a recorded folder fails with EXDEV, and a write parts a recorded file from its hard links"

type overlay struct{ strategy.Host }

// New returns the strategy for a host.
func New(h strategy.Host) strategy.Strategy { return overlay{h.For(true)} }

func (overlay) Isolates() bool { return true }

func (s overlay) Check() error {
	switch {
	case s.Observing():
		return fault.New(`set mode = "enforce" in the policy, or run without --fresh`, "the policy only observes, and a fresh task's files are thrown away")
	case s.DaemonSocket() != "" && !canProxy(s.DaemonSocket()):
		return fault.New("run without --fresh; or take the task user's access to the daemon away, and [containers] out of the policy",
			"the policy names the container daemon at %s, which can be shown a view only if both it and scrub are root's", s.Policy.Containers.Socket)
	}
	return stage.Check()
}

// canProxy reports whether a task in a view can be given the use of the daemon at a socket.
// One that is not there now may be later.
func canProxy(socket string) bool {
	var s unix.Stat_t
	return os.Geteuid() == 0 && (unix.Stat(socket, &s) != nil || s.Uid == 0)
}

func (overlay) Shortfalls() []string {
	if layer.InUserNamespace() || os.Geteuid() != 0 {
		return []string{lesserView}
	}
	return nil
}

func (s overlay) Open(ctx context.Context, spec strategy.Spec) (strategy.Space, error) {
	plan, err := makeView(ctx, s.Enrolment, draft{readOnly: spec.ReadOnly, keeps: true, daemon: !spec.Confined, disk: s.diskFor(spec)})
	if err != nil {
		return nil, err
	}
	v := &view{Host: s.Host, plan: plan}
	if spec.Try {
		if _, err := v.send(ctx, request{}); err != nil {
			return nil, errors.Join(err, s.Store.Remove(ctx, plan.Folder))
		}
	}
	return v, nil
}

// diskFor leaves, by default, half of what is free to the tasks that a confined one may have beside it.
func (s overlay) diskFor(spec strategy.Spec) int64 {
	limit := cmp.Or(spec.Disk, int64(s.Policy.Task.Disk))
	if limit == 0 && spec.Confined {
		return max(1, s.Store.Free().Bytes/2)
	}
	return limit
}

func (s overlay) Reopen(t *ledger.Task) strategy.Space { return s.load(t.Space) }

func (s overlay) load(name string) *view {
	plan, err := layer.Load(s.Store.ViewPath(name))
	if err != nil {
		return &view{Host: s.Host, plan: &layer.Plan{Folder: s.Store.ViewPath(name)}, lost: err}
	}
	return &view{Host: s.Host, plan: plan}
}

func (s overlay) Tidy(ctx context.Context) error {
	record, err := s.Ledger.Read()
	if err != nil {
		return err
	}
	entries, _ := os.ReadDir(s.Store.Path(state.ViewsFolder) + "/") // made by the first fresh task
	for _, entry := range entries {
		if !s.OwnsSpace(record, entry.Name()) {
			_ = s.load(entry.Name()).Abandon(ctx) // where tasks could read what stays, it is a finding
		}
	}
	return nil
}

// view is the space of a fresh task.
type view struct {
	strategy.Host
	plan *layer.Plan
	lost error // why its plan could not be read; that then has only a Folder
}

func (v *view) Describe(t *ledger.Task)  { t.Strategy, t.Space = ledger.Overlay, v.plan.Name() }
func (v *view) Shows(path string) bool   { return v.plan.Shows(path) }
func (v *view) Outdated() bool           { return v.plan.Outdated() }
func (*view) DropOutput(context.Context) {}

func (v *view) Output() (strategy.Output, error) {
	if v.takenApart() {
		return strategy.Output{}, fault.New("end the task with `scrub end`", "the task's view is gone: %w", cmp.Or(v.lost, errClosing))
	}
	return strategy.Output{Inside: v.plan.Output, Outside: v.plan.OutputFolder()}, nil
}

// takenApart reports whether the view can no longer be mounted.
func (v *view) takenApart() bool { return v.lost != nil || v.plan.IsRead() }

var errClosing = errors.New("a scrub was stopped while it was dropping it")

// Enter leaves the search for the program to the view, since only that can say.
func (v *view) Enter(_ *exec.Cmd, b *sandbox.Bounds) error {
	b.View, b.Search, b.Writable = v.plan.Folder, true, v.plan.Confined()
	b.Hidden, b.Guarded = v.Hidden(), []string{v.PolicyFile}
	return nil
}

func (v *view) Isolation(saw sandbox.Testimony, fixed bool) []audit.Row {
	return isolation(v.plan, saw, fixed)
}

func (v *view) Do(ctx context.Context, o filework.Order) (filework.Result, error) {
	if _, err := v.Output(); err != nil {
		return filework.Result{}, err
	}
	answer, err := v.send(ctx, request{Work: o})
	return answer.Work, err
}
