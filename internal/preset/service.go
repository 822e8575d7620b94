package preset

import (
	"context"
	"slices"

	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/unitfile"
)

// HasService reports whether systemd could start the runner by a service of its own.
func (r *Runner) HasService() bool { return proc.UnderSystemd() && len(unitfile.Read(r.Service)) > 0 }

// ServiceFaults says why the runner takes no job now, or takes them past scrub. serving is nil
// unless a `scrub serve` is alive, which then speaks for itself.
func (r *Runner) ServiceFaults(ctx context.Context, serving *ledger.Serving) (faults []string) {
	if r.Served {
		faults = r.rivals(serving)
	}
	if serving != nil {
		return faults
	}
	chain := r.daemonLineage()
	switch running := len(chain) > 0 && !r.Served; {
	case running:
		link := r.Link()
		r.HearJournal(ctx, link, chain[0].started())
		if link.Down() {
			faults = append(faults, Offline+"; if that is mended, restart it")
		}
	case r.HasServe() && proc.UnderSystemd():
		faults = append(faults, "serve is not running; run `systemctl start "+r.ServeUnit()+"`")
	case r.HasServe():
		faults = append(faults, "serve is not running; run `scrub serve`")
	case r.HasService(): // without one, the operator starts it in some other way
		faults = append(faults, "the runner is not running; run `systemctl start "+r.Service+"`")
	}
	return faults
}

// rivals names what starts, or has started, a runner that only serve should.
func (r *Runner) rivals(serving *ledger.Serving) (faults []string) {
	if IsEnabled(r.Service) {
		faults = append(faults, "the runner's own service is enabled; run `systemctl disable --now "+r.Service+"`")
	}
	isServe := func(p proc.Stat) bool { return serving != nil && p.Process == serving.Process }
	for _, daemon := range r.daemons() {
		if line := proc.Lineage(daemon.PID); len(line) > 0 && !slices.ContainsFunc(line, isServe) {
			return append(faults, "a runner that serve did not start (pid "+daemon.id()+") takes jobs past scrub; stop it")
		}
	}
	return faults
}
