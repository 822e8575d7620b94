package task

import (
	"cmp"
	"context"
	"errors"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/images"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/warm"
)

// warmUp gives a task that has just been admitted its warm folders. One that cannot have them runs cold.
func (t *task) warmUp(ctx context.Context, ticket lifecycle.Ticket) {
	if len(t.Policy.Warm) == 0 && ticket.SaveWarm && ticket.Job == "" { // a runner's job has not asked for it
		const idle = "--save-warm saved nothing, since the policy has no [[warm]] entry; `scrub init --warm` prints the usual ones"
		t.Log.Add(t.entry.Run, runlog.Event{Notes: []string{idle}})
	}
	if len(t.Policy.Warm) == 0 || t.Observing() {
		return
	}
	var barred string
	if !ticket.SaveWarm {
		barred = cmp.Or(ticket.WhyNotSave, "it was started without --save-warm")
	}
	own, err := warm.Open(t.Enrolment, t.entry.Run, t.entry.Labels, barred)
	if err == nil {
		err = t.showWarm(ctx, own)
	}
	if err != nil {
		t.warm = &audit.Warm{NotSaved: "it could not be given its warm folders: " + redact.Name(err.Error())}
	} else {
		t.warm = own.Describe()
	}
	t.Log.Add(t.entry.Run, runlog.Event{Warm: t.warm})
	err = t.warmImages(ctx, ticket.Step)
	if err != nil {
		t.Log.Add(t.entry.Run, runlog.Event{Notes: []string{"the task was not given its saved images: " + redact.Name(err.Error())}})
	}
}

// warmImages leaves it to a view's own socket to load each image as that is pulled.
func (t *task) warmImages(ctx context.Context, step string) error {
	if t.entry.Confined {
		return nil
	}
	stock, err := images.Open(t.Enrolment, t.entry.Run, t.entry.Labels, t.warm.MaySave)
	if err != nil || stock == nil || t.entry.Isolated() {
		return err
	}
	return stock.LoadInPlace(ctx, step, func() (*container.Scope, error) {
		v, err := t.Surveyor()
		if err != nil {
			return nil, err
		}
		return v.Sources.Daemon(), nil
	})
}

func (t *task) showWarm(ctx context.Context, own *warm.Copy) error {
	err := t.space.Warm(ctx, own, int(t.init.Load()))
	if err != nil {
		return errors.Join(err, own.End())
	}
	return nil
}

// noteResult records how a task has ended whose exit code is its job's.
func (t *task) noteResult(code int, cutOff bool) {
	result := audit.JobSucceeded
	switch {
	case code != 0:
		result = audit.JobFailed
	case cutOff:
		result = audit.JobCancelled
	}
	t.Log.Add(t.entry.Run, runlog.Event{Result: result})
}
