package preset

import (
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/runlog"
)

// unknown is the result of a job that the runner has not told.
const unknown audit.JobResult = ""

// Worse merges two things that a runner has said of one job. No success undoes a failure.
func Worse(a, b audit.JobResult) audit.JobResult {
	order := []audit.JobResult{unknown, audit.JobSucceeded, audit.JobFailed, audit.JobCancelled}
	if slices.Index(order, b) > slices.Index(order, a) {
		return b
	}
	return a
}

// readResult is for the hook at a job's end. Old hooks leave out variables whose absence
// would be misread, and a job that is postponed has yet to run something that can fail it.
func (j *Job) readResult() audit.JobResult {
	if j.runner.hasOldHooks() {
		return unknown
	}
	result := j.runner.system().result(j)
	if result == audit.JobSucceeded && j.Postponed != "" {
		return unknown
	}
	return result
}

// noteResult records the job's result, if the open task is the job's own.
func (j *Job) noteResult(log *runlog.Log, open *ledger.Task) {
	if j.result != unknown && j.Admitted(open) {
		log.Add(open.Run, runlog.Event{Result: j.result})
	}
}
