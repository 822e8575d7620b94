package serve

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/task"
)

// live starts the runner on a machine that has passed the gate, and scrubs after it.
func (s *server) live(ctx context.Context, c *lifecycle.Controller, way strategy.Strategy) (err error) {
	e := c.Enrolment
	var launch preset.Launch
	if s.runner != nil {
		launch, err = s.runner.Launch(ctx, e)
		if err != nil {
			return err
		}
	}
	began := time.Now()
	options := task.RunnerOptions{RunOptions: s.runOptions(e.Policy.Serve.Env, launch), Announces: s.runner != nil, Patience: launch.Patience}
	output, err := s.listen(&options)
	if err != nil {
		return err
	}
	process, err := task.StartRunner(ctx, c, way, options)
	if err != nil {
		output.end()
		return err
	}
	if warnings := strings.Join(process.Warnings(), "; "); warnings != "" {
		s.status.warn(warnings)
	}
	w := &attendant{server: s, e: e, process: process, isolated: way.Isolates(), began: began}
	w.attend(ctx)
	short := time.Since(began) < shortLife && !w.stopping()
	result := preset.Worse(output.end(), w.escort.lastWord())
	if process.Admitted() {
		w.noteResult(result)
		return s.afterJob(ctx, w, short)
	}
	ending, _ := process.Ending()
	wantsUpdate := !w.announced && launch.Patience != nil && launch.Patience(ending.Code) > 0
	if wantsUpdate && way.Isolates() {
		s.updating, short = true, false
		s.Log("the runner wants to update itself, which a view would lose; its next life runs in place, and is wiped", nil)
	}
	return s.afterNoJob(ctx, w, short)
}

// noteResult takes no success from a runner that was cut off, since its server may have heard otherwise.
func (w *attendant) noteResult(result audit.JobResult) {
	ending, _ := w.process.Ending()
	cutOff := w.cutOff != "" || ending.Signal != 0
	if result != "" && (result != audit.JobSucceeded || !cutOff) {
		w.process.NoteResult(result)
	}
}

func (s *server) afterJob(ctx context.Context, w *attendant, short bool) error {
	s.jobs++
	ending, failure := w.process.Ending()
	failedAtOnce := short && s.runner == nil && (ending.Code != 0 || failure != nil)
	if !failedAtOnce {
		s.status.set(ledger.Scrubbing, "")
	}
	result, err := w.process.Finish(ctx, w.cutOff)
	if result.Receipt == nil {
		return err
	}
	s.status.saw(result.Report)
	s.status.jobEnded(result.Receipt)
	switch {
	case failure != nil || err != nil:
		return cmp.Or(failure, err)
	case failedAtOnce:
		s.failing(ending.Code)
	case short && s.runner == nil && len(result.Report.Findings) == 0: // some runners hide their failure
		s.pause = firstPause
	default:
		s.pause = 0
	}
	return nil
}

func (s *server) afterNoJob(ctx context.Context, w *attendant, short bool) error {
	ctx = context.WithoutCancel(ctx)
	ending, failure := w.process.Ending()
	if _, err := w.process.Finish(ctx, ""); failure != nil || err != nil {
		return cmp.Or(failure, err)
	}
	e := w.e
	orderly := ending.Signal == 0 && len(ending.Orphans) == 0
	if orderly && !w.isolated && !w.announced {
		e = s.keepUpdate(ctx, e)
	}
	if short && e == w.e {
		s.failing(ending.Code)
	} else {
		s.pause = 0
	}
	if e.Store.Held() && !w.announced { // the operator may be about to accept a change
		return nil
	}
	r, err := lifecycle.Of(e).Scrub(ctx, lifecycle.ScrubOptions{Occasion: lifecycle.WhileServing})
	if r != nil {
		s.status.saw(r)
	}
	return err
}

const unknownCode = -1

func (s *server) failing(code int) {
	s.backOff()
	how := fmt.Sprintf(", with exit code %d", code)
	if code == unknownCode {
		how = ""
	}
	s.status.set(ledger.Failing, "the runner ended at once"+how+"; its own output says why")
}

// keepUpdate adds to the baseline what the runner has changed of its own programs, and
// returns the enrolment with that. The machine was clean, and no job has run since.
func (s *server) keepUpdate(ctx context.Context, e *enrolment.Enrolment) *enrolment.Enrolment {
	updated, err := preset.KeepUpdate(ctx, e, s.runner.Updates())
	switch {
	case updated != nil:
		s.Log("the runner has updated itself with no job running; recorded, and the digest is now "+updated.Digest(), nil)
	case err != nil:
		s.status.warn("the runner's update of itself was not recorded: " + err.Error())
	}
	return cmp.Or(updated, e)
}
