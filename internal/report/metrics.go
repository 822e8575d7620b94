package report

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
)

// Metrics returns a textfile for Prometheus' node exporter. Anyone may read that, so it
// holds no name that a task chose.
func Metrics(r *audit.Report) []byte { return metrics(r, time.Now()) }

// ServeMetrics is Metrics for a scrub that ended at some time, and adds which of its phases
// `scrub serve` is in.
func ServeMetrics[Phase ~string](r *audit.Report, ended time.Time, now Phase, phases []Phase) []byte {
	e := &exposition{user: r.User}
	e.gauge("serve_phase", "1 for what `scrub serve` is doing, and 0 for its other phases.")
	for _, phase := range phases {
		e.flag(phase == now, "phase", string(phase))
	}
	return append(metrics(r, ended), e.Bytes()...)
}

// exposition writes Prometheus' text format. Every sample has the user as a
// label, so that the files of several enrolments on one host do not clash.
type exposition struct {
	bytes.Buffer
	user, name string
}

func (e *exposition) gauge(name, help string) {
	e.name = "scrub_" + name
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %[1]s gauge\n", e.name, help)
}

// sample takes labels as names and values in turn.
func (e *exposition) sample(value float64, labels ...string) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	fmt.Fprintf(e, `%s{user="%s"`, e.name, quote.Replace(escape.Text(e.user)))
	for i := 0; i < len(labels); i += 2 {
		fmt.Fprintf(e, `,%s="%s"`, labels[i], quote.Replace(escape.Text(labels[i+1])))
	}
	fmt.Fprintf(e, "} %s\n", strconv.FormatFloat(value, 'f', -1, 64))
}

func (e *exposition) flag(set bool, labels ...string) {
	if set {
		e.sample(1, labels...)
	} else {
		e.sample(0, labels...)
	}
}

// metrics writes zeros too, so that a series does not vanish when all is well.
func metrics(r *audit.Report, now time.Time) []byte {
	e := &exposition{user: r.User}
	e.gauge("verdict", "1 for the last scrub's verdict, and 0 for the others.")
	for _, verdict := range []audit.Verdict{audit.Clean, audit.Dirty, audit.Unproven, audit.Retire} {
		e.flag(r.Verdict() == verdict, "verdict", string(verdict))
	}
	e.gauge("check_passed", "Whether a check of the last scrub ran and passed.")
	for _, name := range []string{audit.BaselineCheck, audit.BackToBackCheck, audit.GitleaksCheck} {
		ran := filter(r.Checks, func(c audit.Check) bool { return c.Name == name })
		e.flag((&audit.Report{Checks: ran}).Verdict() == audit.Clean, "check", name)
	}
	counts := map[[2]string]float64{}
	for _, f := range r.Findings {
		counts[[2]string{string(f.Kind), string(f.Outcome)}]++
	}
	e.gauge("findings", "Residue that the last scrub met, by kind and outcome.")
	for _, kind := range kinds {
		for _, outcome := range outcomes {
			e.sample(counts[[2]string{string(kind), string(outcome)}], "kind", string(kind), "outcome", string(outcome))
		}
	}
	e.gauge("exposed_secrets", "Secrets that the last scrub found, whether or not it removed them.")
	e.sample(float64(len(filter(pointers(r.Findings), secret))))
	e.gauge("survivors", "Things that were allowed to outlive the last scrub.")
	e.sample(float64(len(r.Survivors)))
	e.gauge("gaps", "Things that the last scrub could not see.")
	unacknowledged := len(filter(r.Gaps, open))
	e.sample(float64(unacknowledged), "state", "open")
	e.sample(float64(len(r.Gaps)-unacknowledged), "state", "acknowledged")
	e.warm(r.Warm)
	e.gauge("observe_mode", "Whether the policy forbids acting.")
	e.flag(r.Observe)
	e.gauge("duration_seconds", "How long the last scrub took.")
	e.sample(r.Seconds)
	e.gauge("last_run_timestamp_seconds", "When the last scrub ended.")
	e.sample(float64(now.Unix()))
	if !r.Recorded.IsZero() {
		e.gauge("baseline_age_seconds", "The baseline's age when the last scrub ended.")
		e.sample(float64(max(now.Unix()-r.Recorded.Unix(), 0)))
	}
	return e.Bytes()
}
