package scrub

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/reuse"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

const (
	onEndTime   = 2 * time.Minute
	watcherTime = 30 * time.Second
)

// admit refuses to act under a live task, unless its holder is asking.
func (m *Machine) admit() error {
	t, err := state.ReadTask(m.StateDir())
	if err != nil || !reuse.Held(t.Open) {
		return err
	}
	holder := surface.Process(t.Open.Holder)
	if holder.PID == os.Getpid() || slices.Contains(surface.Ancestors(), holder) {
		return nil
	}
	return fault.New(fmt.Sprintf("wait for it, end process %d, or run scrub from that process", holder.PID),
		"a task is running (run %s, held by process %d), so nothing was touched", t.Open.Run, holder.PID)
}

// beforeWipe saves what has to outlive the wipe. It can be called twice. If
// it fails, nothing may be wiped.
func (m *Machine) beforeWipe(ctx context.Context, r *audit.Report) error {
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return err
	}
	if err := m.rescueOutputs(ctx, t); err != nil {
		return err
	}
	if r.Command != "apply" {
		if err := m.endTask(ctx, t, r); err != nil {
			return err
		}
	}
	return m.shipLogs(ctx, t, r)
}

// rescueOutputs collects the outputs of a run that was killed before it could.
func (m *Machine) rescueOutputs(ctx context.Context, t *state.Task) error {
	if t.Open == nil || t.Open.Output == "" {
		return nil
	}
	receipt := m.openReceipt(t.Open)
	warnings, err := m.depot().Collect(ctx, t.Open.Output, receipt)
	if err != nil {
		return fault.New("make room in "+m.StateDir(), "cannot save the last task's outputs, so nothing was wiped: %w", err)
	}
	receipt.Notes, t.Open.Output = append(receipt.Notes, warnings...), ""
	if err := state.WriteReceipt(m.StateDir(), receipt); err != nil {
		return err
	}
	return state.WriteTask(m.StateDir(), t)
}

// endTask stops an open task's watcher and runs on_end. That is recorded
// afterwards, so a crash repeats on_end rather than skips it.
func (m *Machine) endTask(ctx context.Context, t *state.Task, r *audit.Report) error {
	open := t.Open
	if open == nil || open.Watcher.PID == 0 && (open.Ended || len(m.policy.Task.OnEnd) == 0) {
		return nil
	}
	if open.Watcher.PID != 0 && !stopWatcher(ctx, open) {
		r.Warnings = append(r.Warnings, "the watcher did not last until the scrub, so the journal may stop early")
	}
	if !open.Ended && len(m.policy.Task.OnEnd) > 0 {
		env := []string{"SCRUB_RUN=" + open.Run, "SCRUB_JOB=" + open.Job,
			"SCRUB_REPOSITORY=" + t.Bound.Repository, "SCRUB_TEAM=" + t.Bound.Team, "SCRUB_TRUST=" + t.Bound.Trust}
		if err := m.call(ctx, onEndTime, m.policy.Task.OnEnd, env, nil); err != nil {
			r.Warnings = append(r.Warnings, fmt.Sprintf("on_end failed, so whatever it revokes may be still live: %v", err))
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	open.Watcher, open.Ended = state.Holder{}, true
	return state.WriteTask(m.StateDir(), t)
}

// stopWatcher reports whether the watcher was alive, and drained its queue.
func stopWatcher(ctx context.Context, open *state.OpenTask) bool {
	process, err := os.FindProcess(open.Watcher.PID) // holds a pidfd, so the check below stays true
	if err != nil {
		return false
	}
	defer process.Release() //nolint:errcheck // it only closes the pidfd
	if !reuse.Watched(open) || open.Watcher.PID == os.Getpid() || process.Signal(syscall.SIGTERM) != nil {
		return false
	}
	_ = process.Signal(syscall.SIGCONT) // a task of the same user may have stopped it
	for deadline := time.Now().Add(watcherTime); reuse.Watched(open); time.Sleep(2 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			_ = process.Kill() // it may just have ended
			return false
		}
	}
	return true
}

// conclude closes the open task, applies the reuse policy and files the
// receipt. The task record is written last: until then the task is open, and
// the next gate repeats the scrub.
func (m *Machine) conclude(ctx context.Context, r *audit.Report) error {
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return err
	}
	// In observe mode there was no wipe to come before.
	if err := m.rescueOutputs(ctx, t); err != nil {
		return err
	}
	if err := m.endTask(ctx, t, r); err != nil {
		return err
	}
	unclean := r.Verdict() != audit.Clean
	changed := t.Open != nil || len(t.Tokens) > 0 || t.Unclean != unclean || t.Scrubbed != surface.Boot()
	r.Warnings = append(r.Warnings, liveTokens(t.Tokens)...)
	// A failure that the task's own report names is named by the next one too.
	t.Tokens = slices.DeleteFunc(t.Tokens, func(token state.Token) bool {
		return t.Open == nil || !t.Open.Finishing || token.Run != t.Open.Run
	})
	changed = m.judge(t, r) || changed
	if err := m.fileReceipt(ctx, t.Open, r); err != nil {
		return fault.New("make room in "+m.StateDir(), "cannot write the receipt: %w", err)
	}
	if t.Open, t.Unclean, t.Scrubbed = nil, unclean, surface.Boot(); changed {
		if err := state.WriteTask(m.StateDir(), t); err != nil {
			return err
		}
	}
	warnings, err := m.announce(ctx, t)
	r.Warnings = append(r.Warnings, warnings...)
	return err
}

func liveTokens(tokens []state.Token) (warnings []string) {
	for _, token := range tokens {
		warnings = append(warnings, fmt.Sprintf("the token in %s (run %s) is still live: %s",
			token.Name, token.Run, cmp.Or(token.Why, "scrub was stopped before it could revoke it")))
	}
	return warnings
}

// notices returns what earlier tasks have left for the operator to see to.
func (m *Machine) notices() []string {
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return []string{err.Error()}
	}
	if reuse.Held(t.Open) {
		t.Tokens = slices.DeleteFunc(t.Tokens, func(token state.Token) bool { return token.Why == "" })
	}
	return append(liveTokens(t.Tokens), m.unshippedNotice()...)
}

// spared returns the processes that are scrub's own: the open task's watcher.
func (m *Machine) spared() []int {
	if t, err := state.ReadTask(m.StateDir()); err == nil && reuse.Watched(t.Open) {
		return []int{t.Open.Watcher.PID}
	}
	return nil
}

// liveKeeps hides a running task's output folder from an audit made meanwhile:
// scrub made it, and the task's own run removes it.
func (m *Machine) liveKeeps() []rules.Keep {
	if !m.options.ReadOnly {
		return nil
	}
	t, err := state.ReadTask(m.StateDir())
	if err != nil || !reuse.Held(t.Open) || t.Open.Output == "" {
		return nil
	}
	return []rules.Keep{{Path: rules.QuoteGlob(t.Open.Output), Why: "the running task's $SCRUB_OUTPUT"}}
}

// Status describes the machine's service, one fact a line: its tasks, its
// age, and whatever needs attention. The lines are not escaped.
func (m *Machine) Status() (lines []string) {
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return []string{err.Error() + "; " + fault.Cure(err)}
	}
	if t.Retired != nil {
		lines = append(lines, fmt.Sprintf("retired since %s, because %s; `scrub reinstate` lifts that",
			t.Retired.At.Local().Format(time.DateTime), t.Retired.Why))
	}
	switch {
	case reuse.Held(t.Open):
		lines = append(lines, fmt.Sprintf("a task is running: run %s, held by process %d", t.Open.Run, t.Open.Holder.PID))
	case t.Open != nil:
		lines = append(lines, fmt.Sprintf("run %s has not been scrubbed; `scrub --verify` or the next `scrub begin` does that", t.Open.Run))
	case t.Unclean:
		lines = append(lines, "the machine has not been proved clean since its last task; `scrub --verify` says more")
	}
	if err := m.checkRoots(); err != nil {
		lines = append(lines, "no scrub will run: "+strings.TrimSuffix(err.Error(), nothingDone)+"; "+fault.Cure(err))
	} else if m.policy.Digest() != m.baseline.Policy {
		lines = append(lines, "the policy has been edited since the baseline was recorded, and applies as it is now; `scrub baseline update` records the edit")
	}
	since := reuse.InService(t, m.Recorded())
	if t.Count > 0 {
		lines = append(lines, fmt.Sprintf("tasks since %s: %d", since.Local().Format(time.DateTime), t.Count))
	}
	if age := time.Since(since); age > 24*time.Hour && (m.policy.Reuse == nil || m.policy.Reuse.MaxLifetime == 0) {
		lines = append(lines, fmt.Sprintf("in service for %.1f days with no max_lifetime; a fresh machine is safer than any scrub", age.Hours()/24))
	}
	return append(lines, m.notices()...)
}

func (m *Machine) depot() handover.Store {
	return handover.Store{Dir: m.StateDir(), User: m.user, Policy: m.policy}
}
