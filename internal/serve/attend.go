package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/task"
)

const (
	defaultGrace = time.Hour
	// partingTime is how long a runner has between being told to end and being killed.
	partingTime = 15 * time.Second
)

// attendant sees one life to its end.
type attendant struct {
	*server
	e        *enrolment.Enrolment
	process  *task.RunnerProcess
	began    time.Time
	isolated bool // its task is

	announced bool       // a job has come, admitted or not
	job       string     // the ticket of the one that was admitted
	refused   []hookCall // their hooks wait for the runner's end
	lift      func()     // of the guard on the runner's credential, if there is one
	escort    *hookCall  // of its job, under Buildkite

	draining bool // it is to take no further job
	drained  bool // it has been told so
	abortAt  time.Time
	killAt   time.Time
	cutOff   string // why its job was stopped
}

func (w *attendant) stopping() bool { return w.draining || !w.killAt.IsZero() }

func (w *attendant) attend(ctx context.Context) {
	ticks := time.NewTicker(tick)
	defer ticks.Stop()
	stop, hurry := ctx.Done(), w.Hurry
	for {
		w.showPhase()
		select {
		case <-w.process.Ended():
			for _, k := range w.refused {
				k.hangUp()
			}
			if w.lift != nil {
				w.lift()
			}
			return
		case k := <-w.hookCalls:
			w.answer(ctx, k)
		case <-stop:
			stop, w.draining = nil, true
			w.abortAt = w.beginGrace(w.e, w.process.Admitted())
		case <-hurry:
			hurry = nil
			w.abort("serve was told to stop at once")
		case <-ticks.C:
		}
		w.press()
	}
}

// beginGrace answers a first signal to stop. It returns when a job that still runs is to be ended.
func (s *server) beginGrace(e *enrolment.Enrolment, hasJob bool) time.Time {
	grace := cmp.Or(s.Grace, time.Duration(e.Policy.Serve.Grace), defaultGrace)
	if hasJob {
		s.Log(fmt.Sprintf("stopping once the job has ended, or in %s; a second signal ends it now", grace), nil)
	}
	return time.Now().Add(grace)
}

func (w *attendant) showPhase() {
	switch {
	case w.runner != nil && w.process.Admitted():
		w.status.set(ledger.Busy, "")
	case w.runner != nil:
		w.showWaiting(w.began)
	case w.status.phase != ledger.Failing || time.Since(w.began) > shortLife:
		w.status.set(ledger.Busy, "")
	}
}

// showWaiting lets a runner that kept ending pass for mended only once it has lasted.
func (s *server) showWaiting(began time.Time) {
	switch {
	case s.link.Down():
		s.status.set(ledger.Failing, preset.Offline)
	case s.status.phase != ledger.Failing || s.status.why == preset.Offline || time.Since(began) > shortLife:
		s.status.set(ledger.Idle, "")
	}
}

// press moves the runner on towards its end, if that is wanted.
func (w *attendant) press() {
	now := time.Now()
	switch {
	case !w.killAt.IsZero():
		if now.After(w.killAt) {
			w.process.Signal(syscall.SIGKILL)
		}
	case !w.abortAt.IsZero() && now.After(w.abortAt):
		w.abort("serve was told to stop, and the job outlasted its grace")
	case w.draining:
		w.drain()
	default:
		w.draining = w.e.Store.Held() || !w.process.Admitted() && (w.process.Outdated() || w.link.Stale() || lifecycle.Of(w.e).GateIsDue())
	}
}

// drain has the runner end as soon as that costs no job.
func (w *attendant) drain() {
	signal := w.DrainSignal
	if w.runner != nil {
		signal = cmp.Or(signal, w.runner.DrainSignal())
	}
	if signal != 0 && !w.drained {
		w.drained = true
		w.process.Signal(signal)
	}
	if signal != 0 || w.process.Admitted() {
		return
	}
	if _, working := w.runner.Daemon(); !working { // if it is, a job is on its way to its hook
		w.abort("")
	}
}

// abort ends the runner, with any job that it has. It may first tell its server so.
func (w *attendant) abort(why string) {
	if !w.killAt.IsZero() {
		return
	}
	w.cutOff, w.killAt = why, time.Now().Add(partingTime)
	w.terminate()
}

// answer admits the life's one job, or refuses it.
func (w *attendant) answer(ctx context.Context, k hookCall) {
	if w.runner == nil || !isDescendant(k.pid) {
		k.hangUp()
		return
	}
	if k.Event == preset.EscortEvent {
		w.greet(k)
		return
	}
	w.announced = true
	heard, err := w.admit(ctx, k)
	if err == nil {
		k.reply(heard)
		k.hangUp()
		return
	}
	w.Log("refused a job: "+err.Error(), nil)
	k.reply(answer{Text: "this job does not run here: " + err.Error()})
	if w.runner.HeedsRefusal() && !w.process.Admitted() {
		k.hangUp()
		w.draining = true
		return
	}
	w.refused = append(w.refused, k) // after a failed hook, steps such as `if: always()` would run
	w.abort("its runner announced a second job")
}

// admit returns what to tell a job that may run.
func (w *attendant) admit(ctx context.Context, k hookCall) (answer, error) {
	event, err := preset.FindEvent(w.runner.System, k.Event)
	if err != nil || !event.Start {
		return answer{}, errors.New("its hook named no event that starts a job")
	}
	job, err := w.runner.Job(w.e.Policy, event, k.pid, func(name string) string { return k.Variables[name] })
	switch {
	case err != nil:
		return answer{}, err
	case w.process.Admitted() && job.Ticket().Job == w.job:
		return answer{Admitted: true}, nil
	case w.process.Admitted():
		return answer{}, errors.New("the runner has had a job since the last scrub; start it for one job only")
	case !w.killAt.IsZero():
		return answer{}, errors.New("the runner is being stopped")
	}
	if w.isolated {
		if err := job.KeepRefreshed(w.e.Policy); err != nil {
			w.status.warn("the runner's new settings were not kept: " + err.Error())
		}
	}
	ticket := job.Ticket()
	refusal, err := w.process.Admit(ctx, ticket, job.And(w.runner.Waiting(w.e.Policy, os.Getpid())))
	w.job = ticket.Job
	switch {
	case err != nil:
		return answer{}, err
	case refusal != "":
		return answer{}, errors.New("the machine has retired, because " + refusal)
	case w.e.Observing():
		return answer{Admitted: true, Text: "this is a trial: scrub only observes, and removes nothing between jobs"}, nil
	}
	w.withholdCredential(k)
	return answer{Admitted: true, Text: "this machine was proved clean before its runner started", Warm: w.warmLine()}, nil
}

func (w *attendant) warmLine() string {
	if warm := w.process.Warm(); warm != nil {
		return report.WarmLine(warm)
	}
	return ""
}
