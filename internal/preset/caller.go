package preset

import (
	"slices"

	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Under hooks, a job may run the gate's command itself, and what it leaves running is
// alive until the next gate. Neither must earn it another's warm folders.

// doubtCaller takes from a job at the gate what it is not known to be owed.
func (j *Job) doubtCaller(record *ledger.Record, log *runlog.Log) {
	switch {
	case j.calledByJob(record):
		j.Labels.Trust, j.whyNotSave = trustFork, "a job called this hook, not the runner"
	case j.whyNotSave == "" && j.restsOnFile && !j.trusted && j.followsStranger(record.InPlace(), log):
		j.whyNotSave = "the last job was not yet scrubbed, and could have altered this one's description; under `scrub serve` none can"
	}
}

// calledByJob is false for a runner whose jobs can forge their labels anyway.
func (j *Job) calledByJob(record *ledger.Record) bool {
	within := j.runner.system().withinJob
	if within == nil {
		return false
	}
	daemon := j.runner.daemonLineage()
	detached := len(daemon) > 0 && !slices.ContainsFunc(j.chain, func(p process) bool { return p.Process == daemon[0].Process })
	return detached || within(j, record)
}

// followsStranger reports whether a task is open that could not save where this job would.
func (j *Job) followsStranger(open *ledger.Task, log *runlog.Log) bool {
	if open == nil || open.Boot != proc.Boot() {
		return false
	}
	warm := log.Receipt(open).Warm
	return warm == nil || !warm.MaySave || open.Labels != j.Ticket().Labels()
}
