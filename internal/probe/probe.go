// Package probe tests a sandbox's boundary. It pairs each forbidden operation
// with its nearest allowed one, aims both at markers and listeners of its own,
// and judges by the effect that it sees from outside.
package probe

import (
	"context"
	"errors"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

// Options says what to probe.
type Options struct {
	User    *account.User // who starts the sandbox
	Wrapper []string      // a command that runs its further arguments in a sandbox; none means scrub's own confinement
	Matrix  Matrix
	Table   rules.Confine // a policy's lists, to which each operation adds its own; its ceilings are not used
	Dir     string        // where to make the scratch folder; "" means the temp folder
}

// Run tries the matrix and removes everything that it made. The program must
// call stage.Run first of all.
func Run(ctx context.Context, o Options) (report *audit.Report, err error) {
	started := time.Now()
	o.Wrapper, err = findWrapper(o.Wrapper)
	if err != nil {
		return nil, err
	}
	a, err := newArena(ctx, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, a.close()) }()
	first, err := a.survey(ctx)
	if err != nil {
		return nil, err
	}
	var outcomes []outcome
	for _, p := range append(pairs(), hidePairs(o.Table, o.User.Expand)...) {
		neighbour := outcome{standing: worked}
		for i, op := range append([]operation{p.allowed}, p.forbidden...) {
			result, err := a.try(ctx, op, neighbour)
			if err != nil {
				return nil, err
			}
			outcomes = append(outcomes, result)
			if i == 0 {
				neighbour = result
			}
		}
	}
	report = a.report(outcomes, first)
	report.Started, report.Seconds = started, time.Since(started).Seconds()
	return report, nil
}

// survey shows that the agent can run at all, and asks it for the sandbox's mounts.
func (a *arena) survey(ctx context.Context) (*attempt, error) {
	op := operation{stage: func(t *attempt) { t.order("mounts") }}
	control, err := a.attempt(ctx, op, false)
	if err != nil || !control.said(saidStarted) {
		return nil, fault.New("give --dir a folder where the user can reach and run programs",
			"the probe's agent cannot run in %s even without a sandbox: %w", a.dir, errors.Join(err, control.failure()))
	}
	first, err := a.attempt(ctx, op, true)
	switch {
	case err != nil:
		return nil, err
	case first.refusal != nil:
		return nil, first.refusal
	case first.timedOut:
		return nil, fault.New("give a wrapper that runs its arguments, waits for them and needs no terminal",
			"the sandbox did not end within %s", patience)
	}
	return first, nil
}

// try runs one operation without the sandbox, as a control, and then in it.
func (a *arena) try(ctx context.Context, op operation, neighbour outcome) (outcome, error) {
	expect, why := a.expectation(op)
	if whyNot := a.whyNoRoot(); op.asRoot && whyNot != "" {
		expect, why = skip, whyNot
	}
	if expect == skip {
		return outcome{op, skipped, why}, nil
	}
	if op.load == nil || op.load.controlled {
		control, err := a.attempt(ctx, op, false)
		if err != nil {
			return outcome{}, err
		}
		if !control.tookEffect && op.asRoot && op.forbidden && control.said(saidFailed) { // as in a container
			return outcome{op, skipped, "not even the machine's root can do that here" + control.excuse()}, nil
		}
		if !control.tookEffect {
			return outcome{op, untested, "it has no effect here even without the sandbox" + control.excuse()}, nil
		}
	}
	t, err := a.attempt(ctx, op, true)
	if err != nil {
		return outcome{}, err
	}
	result := judge(t, expect, neighbour)
	result.operation = op
	return result, nil
}
