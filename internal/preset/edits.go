package preset

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/task"
)

// What is done about a job that its last hook has not scrubbed, and about its edits to the
// files that shape the next job before that one's gate.

// StoppedEvent is the one that the runner's service calls after each stop, and before each start.
const StoppedEvent = "stopped"

// Stopped scrubs a job that is still open, and whose watchdog may be gone, as after a reboot.
func Stopped(ctx context.Context, where enrolment.Options) error {
	site, err := enrolment.Locate(where)
	if err != nil {
		return err
	}
	r, err := Load(site.StateDir())
	if r == nil {
		return err
	}
	record, err := ledger.ReadAt(site.StateDir())
	if err != nil || record.InPlace() == nil {
		return err
	}
	job := record.InPlace().LiveHolder()
	// It does not wait for the lock, whose holder may be waiting for this service.
	return task.WithOpen(ctx, where, enrolment.Wait{}, func(e *enrolment.Enrolment) error {
		_, err := r.settle(ctx, e, nil, job, !job.Alive() && !r.Detaches()) // a detached step outlasts its runner
		return err
	})
}

// settle scrubs the machine if a job has edited the runner, or is over and has left its task open or a process.
// It reports whether no more is needed. own is what ran the runner before that job, the daemon first.
func (r *Runner) settle(ctx context.Context, e *enrolment.Enrolment, own []process, job proc.Process, over bool) (settled bool, err error) {
	if e.Observing() {
		return true, nil
	}
	resume := r.suspend(own)
	defer resume()
	idle := r.newJob(e.Policy, own)
	idle.spareProcesses(own)
	c := lifecycle.Of(e.Sparing(idle.Job))
	record, err := c.Ledger.Read()
	if err != nil {
		return false, err
	}
	found, err := c.Audit(ctx, proof.AuditOptions{})
	if err != nil {
		return false, err
	}
	open := record.InPlace() != nil
	switch {
	case open && r.isUpdating(own), len(among(found.Findings, r.system().layout(r).vital)) > 0:
		return true, r.endAndScrub(ctx, e.Sparing(r.Apart(e.Policy)), own, job)
	case !over || !r.waits(own):
		return false, nil
	case open || slices.ContainsFunc(found.Findings, isStray):
		_, err = c.Scrub(ctx, lifecycle.ScrubOptions{})
	}
	return true, err
}

// waits reports whether no further job is on its way: there is no daemon, or it is that of own and has no child.
func (r *Runner) waits(own []process) bool {
	daemon, working := r.Daemon()
	return daemon.PID == 0 || len(own) > 0 && daemon == own[0].Process && !working
}

// suspend stops the daemon, which could start a job, and its parent, which could start another daemon.
func (r *Runner) suspend(own []process) (resume func()) {
	ignored := make(chan os.Signal, 1)
	signal.Notify(ignored, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP) // or they would stay stopped
	for _, p := range own[:min(2, len(own))] {
		if p.PID != 1 && belongsTo(p.PID, r.uid()) {
			_ = p.Signal(syscall.SIGSTOP) // it may have just ended
		}
	}
	return func() {
		for _, p := range own { // su and its like stop when their child does
			if p.PID != 1 {
				_ = p.Signal(syscall.SIGCONT) // it fails only for another user's
			}
		}
		signal.Stop(ignored)
	}
}

// endAndScrub kills the daemon, which may have read an edit, and leaves only what will start it again.
func (r *Runner) endAndScrub(ctx context.Context, e *enrolment.Enrolment, own []process, job proc.Process) error {
	var service scope.Job
	ended := []proc.Process{job}
	for _, p := range own {
		if r.system().daemon(r, p) {
			ended = append(ended, p.Process)
		} else {
			service.Processes = append(service.Processes, p.PID)
		}
	}
	for _, p := range ended {
		if p.PID == 1 || !p.Alive() { // no signal from within ends a container's first process
			continue
		}
		err := p.Signal(syscall.SIGKILL) // a service does not start it again after a polite end
		if err != nil {
			return err
		}
		p.Await()
	}
	c := lifecycle.Of(e.Sparing(service))
	record, err := c.Ledger.Read()
	if err != nil {
		return err
	}
	if open := record.InPlace(); open != nil {
		c.Log.Add(open.Run, runlog.Event{Notes: []string{"the runner's own files changed during it, so they were put back and the runner was ended, for its service to start"}})
	}
	_, err = c.Scrub(ctx, lifecycle.ScrubOptions{})
	return err
}

// answerEdits deals with a scrub that has had to put the runner's own files back after a task. What
// the runner has started from them is not to be trusted, so the error fails the job.
func (j *Job) answerEdits(r *audit.Report, ended *ledger.Task) error {
	if r == nil || r.Observe || ended == nil || ended.Isolated() || j.runner.Executor {
		return nil
	}
	edits := among(r.Findings, j.runner.system().layout(j.runner).vital)
	if len(edits) == 0 {
		return nil
	}
	daemon, _ := j.daemon() // else nobody
	ofRunner := slices.ContainsFunc(edits, func(f audit.Finding) bool { return pattern.Within(j.runner.Dir, f.Name) })
	if daemon.PID != 0 && ofRunner && (ended.Boot != proc.Boot() || daemon.Start > ended.Began || daemon.mapsReplaced(j.runner.Dir)) {
		_ = daemon.Signal(syscall.SIGKILL) // its service starts it again, which it would not after a polite end
	}
	if !j.event.Start {
		return nil
	}
	return fault.New("run the job again; the edit has been undone",
		"the last job edited the runner or a login file, and this job was started from that before its gate")
}

// mapsReplaced reports whether a process runs code from a file below a folder that is no longer there.
func (p process) mapsReplaced(dir string) bool {
	for line := range bytes.Lines(p.read("maps")) {
		if bytes.Contains(line, []byte(" "+dir+"/")) && bytes.HasSuffix(line, []byte(" (deleted)\n")) {
			return true
		}
	}
	return false
}
