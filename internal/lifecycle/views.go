package lifecycle

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
)

// Fresh tasks are on the record as its Views. While one is there, nothing may change the
// baseline or wipe in place. A Ledger that is In one treats it as the open task.

const (
	defaultParallel    = 4
	defaultRereadEvery = 10 * time.Minute
)

// ErrCrowded means that a fresh, confined task must wait for others to end.
var ErrCrowded = fault.New("wait for one to end, or raise parallel under [task]", "other fresh tasks leave no room for this one")

// In returns the ledger of one fresh task, by the name of its view.
func (l Ledger) In(view string) Ledger { return Ledger{l.e, l.unsaved, view} }

// ViewFolder returns where the ledger's fresh task has its layers, or "".
func (l Ledger) ViewFolder() string {
	if l.view == "" {
		return ""
	}
	return filepath.Join(l.e.Store.Path(state.ViewsFolder), l.view)
}

// standing reports whether a view's task may be alive.
func (l Ledger) standing(v *openTask) bool {
	return v.mayBeAlive() || layer.InUse(l.In(v.View).ViewFolder())
}

// callers reports whether a view is for this process to end.
func (l Ledger) callers(v *openTask) bool {
	return (!v.held() || v.heldByCaller()) && !layer.InUse(l.In(v.View).ViewFolder())
}

func errStanding(v *openTask) error {
	return fault.New(fmt.Sprintf("wait for it, or end it with `scrub end --run %s` from the process that began it", v.Run),
		"%w: a fresh task is open (run %s), so nothing was touched", state.ErrBusy, v.Run)
}

// endViews ends every fresh task, for a wipe in place, or refuses. It returns their reports.
func (l Ledger) endViews(ctx context.Context) (reports []*audit.Report, err error) {
	t, err := l.read()
	if err != nil || l.view != "" {
		return nil, err
	}
	held := slices.DeleteFunc(slices.Clone(t.Views), func(v *openTask) bool { return !v.held() })
	for _, v := range t.Views {
		if !l.callers(v) || v.held() && len(held) > 1 { // a harness that holds several must say which
			return nil, errStanding(v)
		}
	}
	for _, v := range t.Views {
		r, err := l.In(v.View).Scrub(ctx, ScrubOptions{Occasion: beforeWipe})
		if err != nil {
			return nil, err
		}
		reports = append(reports, r)
	}
	return reports, l.dropStrayViews(ctx)
}

// dropStrayViews removes the layers that a crash has left off the record.
func (l Ledger) dropStrayViews(ctx context.Context) error {
	t, err := l.read()
	entries, _ := os.ReadDir(l.e.Store.Path(state.ViewsFolder) + "/") // made by the first fresh task
	for _, entry := range entries {
		if err == nil && !l.ownsView(t, entry.Name()) {
			_ = tree.Remove(ctx, l.In(entry.Name()).ViewFolder()) // where tasks could read it, it is a finding
		}
	}
	return err
}

func (l Ledger) ownsView(t *record, name string) bool {
	return name == l.view || slices.ContainsFunc(t.Views, func(v *openTask) bool { return v.View == name }) || layer.InUse(l.In(name).ViewFolder())
}

// lookBeforeView is scrubIfNeeded for a fresh task, which may share the machine if it is confined.
func (l Ledger) lookBeforeView(ctx context.Context, o GateOptions) (*audit.Report, error) {
	if err := cmp.Or(l.e.CheckFresh(), l.e.CheckReach()); err != nil {
		return nil, err
	}
	warnings, err := l.endAbandonedViews(ctx)
	if err != nil {
		return nil, err
	}
	t, err := l.read()
	if err != nil {
		return nil, err
	}
	for _, v := range t.Views {
		if !v.Confined || !o.Confined {
			return nil, fault.New("confine both, or wait for it", "%w: run %s is open, and only tasks that are fresh and confined run side by side", state.ErrBusy, v.Run)
		}
	}
	var r *audit.Report
	switch company := len(t.Views) > 0; {
	case len(t.Views) >= cmp.Or(l.e.Policy.Task.Parallel, defaultParallel), company && t.Unclean:
		return nil, ErrCrowded
	case !l.lastRead(t).IsZero():
		r, err = l.standingReport(t)
	case company:
		r, err = l.rereadInCompany(ctx)
	default:
		if r, err = l.scrubIfNeeded(ctx, o); err == nil && r.Verdict() == audit.Clean {
			err = l.reread(true)
		}
	}
	if err == nil {
		verdict.WarnAnyone(r, warnings...)
	}
	return r, err
}

// endAbandonedViews ends the fresh tasks that have lost their holder, and the caller's
// own last one unless that was meant to have company.
func (l Ledger) endAbandonedViews(ctx context.Context) (warnings []string, err error) {
	t, err := l.read()
	if err != nil {
		return nil, err
	}
	for _, v := range t.Views {
		if !l.standing(v) || l.callers(v) && !v.Confined {
			if _, err := l.In(v.View).Scrub(ctx, ScrubOptions{}); err != nil {
				return nil, err
			}
			warnings = append(warnings, unended(v))
		}
	}
	return warnings, l.dropStrayViews(ctx)
}

func (l Ledger) standingReport(t *record) (*audit.Report, error) {
	v, err := l.Viewer()
	if err != nil {
		return nil, err
	}
	r := l.e.NewReport(audit.AuditCommand)
	verdict.WarnAnyone(r, l.notices(t)...)
	proof.Standing(v, r, l.lastRead(t))
	if len(trash.Waiting(l.e.Store)) > 0 && !l.e.Store.Roomy() {
		_ = trash.Empty(context.Background(), l.e.Store) // `survivors` names what stays
	}
	return r, nil
}

// rereadInCompany reads the files. The processes that it would find are the other tasks',
// and a confined task can reach none.
func (l Ledger) rereadInCompany(ctx context.Context) (*audit.Report, error) {
	v, err := l.Viewer()
	if err != nil {
		return nil, err
	}
	r := l.e.NewReport(audit.AuditCommand)
	v.Sources.Running = nil
	if err := proof.Audit(ctx, v, r, proof.AuditOptions{}); err != nil {
		return nil, err
	}
	clean := r.Verdict() == audit.Clean
	if err := l.reread(clean); err != nil || clean {
		return r, err
	}
	return nil, ErrCrowded // the wipe waits for them
}

// lastRead returns when the baseline was found clean, or zero if that no longer vouches for it.
func (l Ledger) lastRead(t *record) time.Time {
	last := t.Reread
	if last == nil || t.Unclean || t.inPlace() != nil || l.e.DoubtsShortcuts() || last.Of != l.readingOf() {
		return time.Time{}
	}
	if age := time.Since(last.At); age < 0 || age >= cmp.Or(time.Duration(l.e.Policy.Task.RereadEvery), defaultRereadEvery) {
		return time.Time{}
	}
	return last.At
}

// readingOf names what a reading holds for: this boot and baseline, and the top of each
// root and workspace as it is, where a stray write most often lands.
func (l Ledger) readingOf() string {
	sum := sha256.New()
	fmt.Fprintln(sum, proc.Boot(), l.e.Digest())
	for _, path := range slices.Concat(l.e.Policy.Restore, l.e.Policy.Guard, l.e.Policy.Workspaces) {
		var s unix.Stat_t
		err := unix.Stat(l.e.User.Expand(path), &s)
		fmt.Fprintln(sum, errors.Is(err, os.ErrNotExist), s.Ino, s.Ctim)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// Find returns the ledger of the open task that the caller means: the run that it names,
// or else the only one that it holds.
func (l Ledger) Find(run string) (Ledger, Task, error) {
	t, err := l.read()
	if err != nil {
		return l, Task{}, err
	}
	meant := slices.DeleteFunc(append(slices.Clone(t.Views), t.Open), func(open *openTask) bool {
		return open == nil || open.Ended || open.Boot != proc.Boot() || run != "" && !state.SameRun(run, open.Run) || run == "" && open.held() && !open.heldByCaller()
	})
	switch {
	case len(meant) == 0 && run != "":
		return l, Task{}, fault.New("`scrub status` lists the open ones", "run %q is not open", run)
	case len(meant) == 0:
		return l, Task{}, fault.New("open one with `scrub begin`, from this process or one above it", "no task of yours is open")
	case len(meant) > 1:
		return l, Task{}, fault.New("name one with --run; `scrub begin --format json` gives its run", "%d tasks are open", len(meant))
	}
	return l.In(meant[0].View), meant[0].public(), meant[0].checkCallers()
}
