package serve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/runlog"
)

// status tells the log, the status and the metrics what serve is doing. It says nothing twice in a row.
type status struct {
	site     enrolment.Site
	log      func(line string, about *audit.Report)
	textfile string
	runs     *runlog.Log
	wish     ledger.Wish

	phase  ledger.Activity
	why    string
	report *audit.Report // the latest, or nil if the machine could not be looked at since
	shown  *audit.Report // that one, as the metrics have it
	seen   time.Time
	warned string
}

func (b *status) set(phase ledger.Activity, why string) {
	if phase == b.phase && why == b.why {
		return
	}
	b.phase, b.why = phase, why
	if err := ledger.NoteServing(b.site, phase, why, b.wish); err != nil {
		b.warn("the status is out of date: " + err.Error())
	}
	b.writeMetrics()
	switch phase {
	case ledger.Idle:
		b.log("the runner is waiting for a job", nil)
	case ledger.Blocked:
		b.log("taking no job: "+why, b.report)
	case ledger.Paused, ledger.Failing:
		b.log("taking no job: "+why, nil)
	}
}

func (b *status) saw(r *audit.Report) {
	b.report, b.seen = r, time.Now()
	if b.textfile != "" {
		b.shown = b.runs.ForMetrics(cmp.Or(r, &audit.Report{User: b.site.User.Name})) // which is unproven
	}
	b.writeMetrics()
}

// block says that the latest report keeps the gate shut.
func (b *status) block() {
	if b.report.Retired == "" {
		b.set(ledger.Blocked, "the verdict is "+string(b.report.Verdict())+"; `scrub log last` says why")
	}
}

// fail says that the machine could not be judged, or the runner not started.
func (b *status) fail(err error) {
	b.saw(nil)
	b.set(ledger.Blocked, strings.TrimSuffix(err.Error()+"; "+fault.Cure(err), "; "))
}

// read takes what the status needs of an enrolment.
func (b *status) read(e *enrolment.Enrolment) {
	b.textfile, b.runs = e.User.Expand(e.Policy.Metrics.Textfile), lifecycle.Of(e).Log
}

// nameSecrets says what to rotate. Where the records hide a task's names from the next, so does the log.
func (b *status) nameSecrets(r *audit.Receipt) {
	const most = 10
	exposed := slices.DeleteFunc(b.report.Masked().Findings, func(f audit.Finding) bool { return f.Fingerprint == "" || f.Hint() })
	for _, f := range exposed[:min(most, len(exposed))] {
		where := ""
		if !r.NamesDropped {
			where = " in " + f.Name
		}
		b.log(fmt.Sprintf("run %s left a secret%s (%s, fingerprint %s); rotate it. `scrub log %[1]s` has more", r.Run, where, f.Rule, f.Fingerprint), nil)
	}
	if more := len(exposed) - most; more > 0 {
		b.log(fmt.Sprintf("run %s left %d more secrets", r.Run, more), nil)
	}
}

func (b *status) jobEnded(r *audit.Receipt) {
	line := fmt.Sprintf("run %s has ended, and the machine is %s; findings: %d", r.Run, r.Verdict, len(b.report.Findings))
	if r.CutOff != "" {
		line += "; " + r.CutOff
	}
	if result := runlog.JobResult(r); result != "" {
		line += "; the job's result: " + string(result)
	}
	b.log(line, nil)
	b.nameSecrets(r)
	if r.Warm != nil {
		b.log("run "+r.Run+": "+report.WarmLine(r.Warm), nil)
	}
	for _, outcome := range report.WarmOutcome(r.Warm) {
		b.log("run "+r.Run+": "+outcome, nil)
	}
	if warnings := strings.Join(b.report.ForAnyone, "; "); warnings != "" {
		b.warn(warnings)
	}
}

func (b *status) stop(jobs int) {
	why := fmt.Sprintf("stopped; jobs: %d", jobs)
	if b.report != nil && b.report.Retired != "" {
		why = "the machine has retired, because " + b.report.Retired + "; " + b.report.Next
	}
	b.set(ledger.Stopped, why)
	b.log(why, nil)
}

func (b *status) warn(text string) {
	if text != b.warned {
		b.log("warning: "+text, nil)
	}
	b.warned = text
}

func (b *status) writeMetrics() {
	if b.textfile == "" || b.shown == nil {
		return
	}
	text := report.ServeMetrics(b.shown, b.seen, b.phase, ledger.Activities())
	if err := outfile.WriteMetrics(outfile.TasksAt(b.site), b.textfile, text); err != nil {
		b.warn(err.Error())
	}
}
