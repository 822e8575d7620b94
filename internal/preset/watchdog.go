package preset

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/task"
	"github.com/scrub/scrub/internal/trash"
)

// A job can skip its last hook, or call it early, and then edit the runner so that no later job
// meets the gate. So each gate leaves a watchdog, which outlives the job and scrubs what that has left.

const (
	watchdogName = "scrub-watchdog"
	// watchPause is well under the 5 s after which the runners' services start them again.
	watchPause = 500 * time.Millisecond
	// partingTime is how long a daemon has to send off the logs of a job that has died.
	partingTime = 2 * time.Second
	// spawnTime bounds the wait for a job that its daemon starts only after the gate.
	spawnTime = 10 * time.Second
)

var (
	watchdogStage = stage.Define(watchdogName, runWatchdog)
	never         = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
)

// watch is what a watchdog is told at the gate, while the runner is known to be sound.
type watch struct {
	Where  enrolment.Options
	Runner []proc.Process // the daemon, and then its ancestors
	Caller proc.Process   // the daemon's child that has called the gate
	IsJob  bool           // if not, the daemon's next child is the job
	Since  time.Time      // when the job was let in, by the clock of files
}

// leaveWatchdog replaces the last job's. The caller has the lock, so that one is not at work.
func (j *Job) leaveWatchdog(e *enrolment.Enrolment, where enrolment.Options, last ledger.Watchdog) error {
	daemon, found := j.daemon()
	below := slices.IndexFunc(j.chain, func(p process) bool { return p.Parent == daemon.PID })
	if !found || below < 0 || j.runner.Executor || j.runner.Detaches() || e.Observing() {
		return nil
	}
	w := watch{Where: where, Caller: j.chain[below].Process, IsJob: j.Holder != daemon.PID, Since: tree.Now()}
	for _, p := range j.chain[below+1:] {
		w.Runner = append(w.Runner, p.Process)
	}
	if last.Alive() {
		_ = last.Signal(syscall.SIGKILL) // it may have just ended
		last.Await()
	}
	pid, err := trash.InBackground(watchdogStage, w)
	if err != nil {
		return err
	}
	return ledger.Of(e).NoteWatchdog(pid, w.Runner[1:])
}

func runWatchdog(w watch) int {
	_ = os.WriteFile("/proc/self/comm", []byte(watchdogName), 0) // only for ps
	err := w.keep(context.Background())
	if err != nil {
		return 1
	}
	return 0
}

// keep returns once the job is over, and can no longer have left an edit.
func (w watch) keep(ctx context.Context) error {
	site, err := enrolment.Locate(w.Where)
	if err != nil {
		return err
	}
	r, err := Load(site.StateDir())
	if r == nil {
		return err
	}
	job := w.awaitJob()
	for ended := time.Now(); ; time.Sleep(watchPause) {
		record, err := ledger.ReadAt(site.StateDir())
		if err != nil || record.Watchdog.PID != os.Getpid() {
			return err
		}
		own, open, alive := w.lineage(), record.InPlace() != nil, job.Alive()
		if !open && !alive && !w.hasStrays(r) && !r.touched(w.Since, time.Now()) { // a later change is someone else's
			return nil
		}
		// A daemon that starts its jobs in several steps may be at work though it has no child.
		quiet := !open || !w.Runner[0].Alive() || w.IsJob && time.Since(ended) > partingTime
		over := !alive && quiet && r.waits(own)
		if !over && !r.touched(w.Since, never) && (!open || !r.isUpdating(own)) {
			continue
		}
		w.Since = tree.Now()
		settled, err := w.settle(ctx, site, r, job, over)
		if settled || err != nil {
			return err
		}
	}
}

// settle has other callers wait for the lock, since none of them has asked for this.
func (w watch) settle(ctx context.Context, site enrolment.Site, r *Runner, job proc.Process, over bool) (settled bool, err error) {
	release, err := site.Store.Runs().Hold()
	if err != nil {
		return false, err
	}
	defer release()
	err = task.WithOpen(ctx, w.Where, enrolment.Wait{Patient: enrolment.Always}, func(e *enrolment.Enrolment) error {
		settled, err = r.settle(ctx, e, w.lineage(), job, over)
		return err
	})
	return settled, err
}

// awaitJob returns the job's first process, once that or the daemon has ended.
func (w watch) awaitJob() proc.Process {
	daemon := process{Stat: proc.Stat{Process: w.Runner[0]}}
	proc.AwaitAny(w.Caller, daemon.Process)
	if w.IsJob {
		return w.Caller
	}
	for end := time.Now().Add(spawnTime); daemon.Alive() && time.Now().Before(end); time.Sleep(proc.Tick) {
		children := slices.DeleteFunc(daemon.children(), func(p process) bool { return p.PID == os.Getpid() }) // a first process adopts it
		if len(children) > 0 {
			proc.AwaitAny(children[0].Process, daemon.Process)
			return children[0].Process
		}
	}
	return w.Caller
}

// lineage returns those of the runner's processes that are still there.
func (w watch) lineage() (chain []process) {
	for _, p := range w.Runner {
		stat, err := proc.ReadStat(p.PID)
		if err == nil && stat.Process == p && !stat.Dead {
			chain = append(chain, withArguments([]proc.Stat{stat})...)
		}
	}
	return chain
}

// hasStrays reports whether the job may have left a process. Where jobs are root, the system's would pass for that.
func (w watch) hasStrays(r *Runner) bool {
	uid, own := r.uid(), r.daemonLineage()
	if len(own) > 0 {
		below, _ := proc.Tree(own[0].PID) // one that is missed is a stray
		own = append(own, withArguments(below)...)
	}
	all, _ := proc.All() // one that cannot be read is no job's
	return uid != "0" && slices.ContainsFunc(all, func(p proc.Stat) bool {
		isOwn := p.PID == os.Getpid() || slices.ContainsFunc(own, func(q process) bool { return q.PID == p.PID })
		return p.Start >= w.Caller.Start && !p.Dead && !isOwn && belongsTo(p.PID, uid)
	})
}

// touched reports whether a vital file may have been made, changed or removed in a period. It reads none of them.
func (r *Runner) touched(from, to time.Time) bool {
	within := func(path string) bool {
		at := changed(path)
		return !at.Before(from) && !at.After(to)
	}
	touched := !exists(r.Dir) || within(r.Dir)
	for _, glob := range r.system().layout(r).vital {
		tops, _ := filepath.Glob(glob) // every pattern is ours, and valid
		for _, top := range tops {
			_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error { // it returns no error
				touched = touched || err != nil || within(path)
				if touched {
					return fs.SkipAll
				}
				return nil
			})
		}
	}
	return touched
}
