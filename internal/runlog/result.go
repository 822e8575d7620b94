package runlog

import (
	"cmp"
	"strings"

	"github.com/scrub/scrub/audit"
)

// unknownResult is shown for a result that a receipt lacks. It is never stored.
const unknownResult audit.JobResult = "unknown"

// Failed reports whether a task is known to have failed, or to have lost or spoilt an output.
func Failed(r *audit.Receipt) bool {
	told := r.Result == audit.JobFailed || r.Result == audit.JobCancelled
	return told || r.Exit != nil && *r.Exit != 0 || r.CutOff != "" || leftOut(r) != "" || len(r.Leaked) > 0
}

// ofRunner reports whether a run's exit code says nothing of its job. That of an executor's is only its
// last stage's, and a preset has marked its name.
func ofRunner(r *audit.Receipt) bool {
	return r.Job != "" && (r.Command == audit.ServeCommand || r.Exit == nil || strings.Contains(r.Job, "#"))
}

// JobResult says how a CI runner's job has ended, which may be "unknown", or that another task has
// failed though no exit code shows it. It returns "" for any other run, and for a job that may still be running.
func JobResult(r *audit.Receipt) audit.JobResult {
	if r.Result != audit.JobSucceeded && r.Result != "" && (r.Exit == nil || *r.Exit == 0) {
		return r.Result
	}
	if !ofRunner(r) || r.Ended.IsZero() && r.Result == "" {
		return ""
	}
	return cmp.Or(r.Result, unknownResult)
}

// ForReading returns a copy of a receipt in which a job has its JobResult. It leaves out a
// runner's exit code of 0 where that would pass for a success.
func ForReading(r *audit.Receipt) *audit.Receipt {
	shown := *r
	result := JobResult(r)
	if result == "" || !ofRunner(r) {
		return &shown
	}
	shown.Result = result
	if result != audit.JobSucceeded && r.Exit != nil && *r.Exit == 0 {
		shown.Exit = nil
	}
	return &shown
}
