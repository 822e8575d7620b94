package runlog

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/verdict"
)

// adoptHeld gives a run what its scrub has set aside, and says so.
func (l *Log) adoptHeld(ctx context.Context, receipt *audit.Receipt, r *audit.Report) {
	batches, err := held.Of(l.e).Adopt(receipt.Run)
	if err != nil {
		verdict.Warn(r, "what was set aside will belong to the next run: "+err.Error())
	}
	held.Announce(r, batches, Failed(receipt))
	l.TrimHeld(ctx, r)
}

// TrimHeld keeps what is held within its bounds.
func (l *Log) TrimHeld(ctx context.Context, r *audit.Report) {
	for _, run := range held.Of(l.e).Trim(ctx) {
		verdict.WarnAnyone(r, "what run "+run+" had set aside is gone, to make room; hold_size under [task] bounds what is held")
	}
}
