// Package task gates, opens, runs and ends tasks. Every after-job hook can be
// skipped by a crash, so what keeps a task safe is the gate before it.
package task

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/reuse"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

const maxLabel = 1024

// BeginOptions describes a task that is about to start.
type BeginOptions struct {
	Repository, Team, Trust string
	Job                     string // the CI runner's name for it, if any
	Holder                  int    // the task is alive while this process is; 0 for none
	Watch                   bool   // start the watcher even if the policy does not say so
}

func (o BeginOptions) labels() state.Labels {
	return state.Labels{Repository: label(o.Repository), Team: label(o.Team), Trust: label(o.Trust)}
}

var urlLogin = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*@`) })

// label makes text fit for the record, which is JSON and holds no secret. A
// label compares equal after a trip through it, and different labels stay
// different, except that a URL's login is no part of one.
func label(text string) string {
	if !utf8.ValidString(text) {
		text = strconv.Quote(text)
	}
	text = urlLogin().ReplaceAllString(text, "://")
	if masked := secrets.MaskName(text); masked != text {
		return fmt.Sprintf("%s#%.8x", masked, sha256.Sum256([]byte(text)))
	}
	return text
}

// Begin is the gate. It scrubs if the last task never ended or the machine is
// not clean, applies the reuse policy, and durably opens a task if the verdict
// is then clean; in observe mode, whatever the verdict. For the job that is
// open already it touches nothing. The report may name another team's files,
// so print it as counts.
func Begin(ctx context.Context, m *scrub.Machine, o BeginOptions) (*audit.Report, error) {
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return nil, err
	}
	if open := t.Open; open != nil && o.Job != "" && open.Job == o.Job && open.Boot == surface.Boot() &&
		t.Bound == o.labels() && !open.Finishing && !open.Ended && t.Retired == nil {
		return resume(m, t, o)
	}
	r, passed, err := gate(ctx, m, o, nil)
	if err != nil || !passed {
		return r, err
	}
	receipt := newReceipt(m, "begin")
	if err := open(m, o, receipt, nil); err != nil {
		return nil, err
	}
	if o.Watch || m.Policy().Task.Watch {
		if err := startWatcher(m, receipt.Run); err != nil {
			r.Warnings = append(r.Warnings, "this task has no journal: "+err.Error())
		}
	}
	return r, nil
}

// End scrubs after a task that Begin opened, as Verify does, but leaves the
// limits on age to the next gate: a job that was let in is not failed for
// having taken its time. It can be called again.
func End(ctx context.Context, m *scrub.Machine) (*audit.Report, error) {
	if err := setFinishing(m, true); err != nil {
		return nil, err
	}
	r, err := m.Verify(ctx, scrub.VerifyOptions{})
	if err != nil {
		err = errors.Join(err, setFinishing(m, false))
	}
	return r, err
}

func setFinishing(m *scrub.Machine, finishing bool) error {
	t, err := state.ReadTask(m.StateDir())
	if err != nil || t.Open == nil || t.Open.Finishing == finishing {
		return err
	}
	t.Open.Finishing = finishing
	return state.WriteTask(m.StateDir(), t)
}

// resume answers a second Begin for one job. Some runners start a new shell
// for each stage, so a holder that has gone is replaced.
func resume(m *scrub.Machine, t *state.Task, o BeginOptions) (*audit.Report, error) {
	r := &audit.Report{Command: "begin", User: m.User(), Observe: observing(m), Digest: m.Digest(), Recorded: m.Recorded()}
	if !r.Observe {
		r.Checks = []audit.Check{{Name: audit.BaselineCheck, Result: audit.CheckPassed, Detail: "when this job began"}}
	}
	if reuse.Held(t.Open) {
		return r, nil
	}
	t.Open.Holder = identify(o.Holder)
	return r, state.WriteTask(m.StateDir(), t)
}

// gate makes the machine fit for a task, and reports whether it may begin.
// check, if given, can object to what an audit found before anything is wiped.
func gate(ctx context.Context, m *scrub.Machine, o BeginOptions, check func([]audit.Finding) error) (r *audit.Report, passed bool, err error) {
	if max(len(o.Repository), len(o.Team), len(o.Trust), len(o.Job)) > maxLabel {
		return nil, false, fault.New("use a shorter one", "a label is longer than %d bytes", maxLabel)
	}
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return nil, false, err
	}
	if r, err = cleanse(ctx, m, t, check); err != nil {
		return nil, false, err
	}
	r.Command = "begin"
	if t, err = state.ReadTask(m.StateDir()); err != nil {
		return nil, false, err
	}
	if why := reuse.Breach(m.Policy().Reuse, t, o.labels(), m.Recorded()); why != "" || t.Retired != nil {
		if err := m.Retire(ctx, why, r); err != nil {
			return nil, false, err
		}
	}
	return r, r.Verdict() == audit.Clean || observing(m) && r.Retired == "", nil
}

// cleanse returns an audit if that shows there is nothing to do, and otherwise scrubs.
func cleanse(ctx context.Context, m *scrub.Machine, t *state.Task, check func([]audit.Finding) error) (*audit.Report, error) {
	// Where nothing is ever removed, a second record of the same residue would
	// only count it twice.
	owed := t.Open != nil || t.Unclean && !observing(m)
	if !owed || check != nil {
		r, err := m.Audit(ctx, scrub.AuditOptions{})
		if err == nil && check != nil && !observing(m) {
			err = check(r.Findings)
		}
		if err != nil {
			return nil, err
		}
		if verdict := r.Verdict(); !owed && (verdict == audit.Clean || verdict == audit.Retire && len(r.Findings) == 0 || observing(m)) {
			return r, nil
		}
	}
	r, err := m.Verify(ctx, scrub.VerifyOptions{})
	if err == nil && t.Open != nil {
		r.Warnings = append(r.Warnings, "the last task (run "+t.Open.Run+") had not ended, so it was scrubbed first")
	}
	return r, err
}

// open numbers the receipt and records the task, with what adjust adds to it.
func open(m *scrub.Machine, o BeginOptions, receipt *state.Receipt, adjust func(*state.Task)) error {
	if err := m.PinLockfiles(); err != nil {
		return err
	}
	receipt.Job, receipt.Labels = o.Job, o.labels()
	if err := state.NewRun(m.StateDir(), receipt); err != nil {
		return err
	}
	return state.UpdateTask(m.StateDir(), func(t *state.Task) {
		t.Since, t.Boot, t.Bound = reuse.InService(t, m.Recorded()).UTC(), surface.Boot(), receipt.Labels
		t.Count++
		t.Open = &state.OpenTask{Run: receipt.Run, Job: o.Job, Boot: t.Boot, Holder: identify(o.Holder)}
		if adjust != nil {
			adjust(t)
		}
	})
}

func newReceipt(m *scrub.Machine, command string) *state.Receipt {
	return state.NewReceipt(command, m.Digest(), m.Policy().Digest())
}

func observing(m *scrub.Machine) bool { return m.Policy().Mode == rules.Observe }

// identify returns nobody for a process that has gone.
func identify(pid int) state.Holder {
	if p, err := surface.Identify(pid); pid > 0 && err == nil {
		return state.Holder(p)
	}
	return state.Holder{}
}

// Caller returns the process that asked for this one, looking past wrappers
// such as sudo, which end when it does. It returns 0 if there is none to hold a
// task: the caller is outside the container, or is init, which never ends.
func Caller() int {
	wrappers := []string{"sudo", "doas", "su", "runuser", "timeout", "flock", "time"}
	for _, p := range surface.Ancestors() {
		name, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/comm") // unknown is no wrapper
		if p.PID != 1 && !slices.Contains(wrappers, strings.TrimSpace(string(name))) {
			return p.PID
		}
	}
	return 0
}

// Nameless returns those of a gate's warnings that hold nothing of a task's
// choosing, and so may be shown beside its counts.
func Nameless(r *audit.Report) (texts []string) {
	if r.Retired != "" {
		texts = append(texts, "retired, because "+r.Retired)
	}
	for _, warning := range r.Warnings {
		if slices.ContainsFunc([]string{
			"the token in ", "the last task (run ", "this task has no journal", "on_end failed", "on_retire failed",
			"in enforce mode the machine would be retired", "archives that could not be shipped",
		}, func(opening string) bool { return strings.HasPrefix(warning, opening) }) {
			texts = append(texts, warning)
		}
	}
	return texts
}
