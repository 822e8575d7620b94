package withdrawal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// Record takes out of the baseline what these findings show to be withdrawn, tells the report,
// and returns those paths.
// If the baseline cannot be changed, the report is not clean, and the caller must spare the paths.
func Record(ctx context.Context, e *enrolment.Enrolment, log *runlog.Log, findings []audit.Finding, since Since, r *audit.Report) (paths []string, recorded bool) {
	var all []withdrawn
	for _, w := range finderOf(e, since).among(findings) {
		if since.believes(w) {
			all, paths = append(all, w), append(paths, w.path)
		} else {
			verdict.WarnAnyone(r, w.path+" lost a key during a task and is put back, so that key works again; "+
				"to revoke one whatever is running, do it under `scrub baseline update --wait -- COMMAND`")
		}
	}
	if len(all) == 0 {
		return nil, true
	}
	what := "a credential or login key was removed or edited between tasks: " + some(paths)
	if err := amend(ctx, e, all, since == NoTask); err != nil {
		r.Checks = append(r.Checks, audit.Check{Name: "withdrawn credentials", Result: audit.CheckUnproven,
			Detail: what + ". It was not put back, but the baseline still has it: " + err.Error()})
		return paths, false
	}
	r.Digest = e.Digest()
	cure := "a new key or token in it is set aside until `scrub undo --accept PATH`"
	if since != NoTask {
		cure = "if a task did that, run `scrub baseline revert`; " + cure
	}
	verdict.WarnAnyone(r, what+". What it lost has left the baseline; "+cure)
	if err := log.Changed(audit.WithdrawCommand, some(paths), paths...); err != nil {
		verdict.WarnAnyone(r, "the log lacks this change of the baseline: "+err.Error())
	}
	return paths, true
}

func some(paths []string) string {
	const most = 5
	if len(paths) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(paths[:most], ", "), len(paths)-most)
	}
	return strings.Join(paths, ", ")
}

func amend(ctx context.Context, e *enrolment.Enrolment, all []withdrawn, forGood bool) error {
	return e.Amend(ctx, forGood, func(next, _ *state.Manifest) {
		for _, w := range all {
			root := tree.Innermost(next.Roots, w.path)
			if w.left == nil {
				root.Forget(w.path)
				next.Secrets = slices.DeleteFunc(next.Secrets, func(path string) bool { return path == w.path })
			} else {
				digest, stream := root.Rewrite(w.path, w.left)
				next.Unwritten[digest] = stream
			}
		}
	})
}
