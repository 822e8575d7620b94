package windup

import (
	"cmp"
	"context"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/redact"
)

const onEndTime = 2 * time.Minute

// End revokes the tokens of commands that died with their scrub, and runs the policy's on_end,
// unless that has been done. A failure of either stays on the record.
func (d *Duties) End(ctx context.Context, run string) error {
	t, err := d.task(run)
	if err != nil || t == nil {
		return err
	}
	if !t.InUse(d.e.Store) { // a command that is running revokes its own
		err = d.revokeStored(ctx, func(k ledger.Token) bool { return k.Run == run && k.Why == "" })
	}
	if err != nil || t.Phase == ledger.Ended || len(d.e.Policy.Task.OnEnd) == 0 {
		return cmp.Or(err, ctx.Err())
	}
	end := d.callOnEnd(ctx, ledger.End{Run: run, Job: t.Job, Labels: audit.Labels{Repository: t.Labels.Repository, Team: t.Labels.Team, Trust: t.Labels.Trust}})
	if err := ctx.Err(); err != nil {
		return err
	}
	return d.ledger.Ended(end)
}

func (d *Duties) callOnEnd(ctx context.Context, end ledger.End) ledger.End {
	env := []string{"SCRUB_RUN=" + end.Run, "SCRUB_JOB=" + end.Job,
		"SCRUB_REPOSITORY=" + end.Labels.Repository, "SCRUB_TEAM=" + end.Labels.Team, "SCRUB_TRUST=" + end.Labels.Trust}
	end.Why = ""
	if err := d.e.Handover().Call(ctx, onEndTime, d.e.Policy.Task.OnEnd, env, nil); err != nil {
		end.Why = redact.Name(err.Error())
	}
	return end
}

// Retry tries again what has failed, for at most so long. It stops at the first on_end that fails,
// so a service that is down costs one try, however many tasks wait for it.
func (d *Duties) Retry(ctx context.Context, limit time.Duration) error {
	record, err := d.ledger.Read()
	if err != nil || len(record.Unrevoked()) == 0 {
		return err
	}
	forTokens, cancel := context.WithTimeout(ctx, limit/2)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, limit)
	defer cancel()
	err = d.revokeStored(forTokens, func(k ledger.Token) bool { return k.Why != "" && k.Sealed != nil })
	if err != nil || len(d.e.Policy.Task.OnEnd) == 0 {
		return err
	}
	for _, failed := range record.Ends {
		if ctx.Err() != nil {
			break
		}
		end := d.callOnEnd(ctx, failed)
		if err := d.ledger.Ended(end); err != nil || end.Why != "" {
			return err
		}
	}
	return nil
}
