package runlog

import (
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
)

func TestARunnersExitCodeIsNotItsJobsResult(t *testing.T) {
	zero, ended := new(0), time.Now()
	served := func(result audit.JobResult) audit.Receipt {
		return audit.Receipt{Command: audit.ServeCommand, Job: "1", Exit: zero, Ended: ended, Result: result}
	}
	for name, c := range map[string]struct {
		stored       audit.Receipt
		result       audit.JobResult
		exit, failed bool
	}{
		"succeeded":        {served(audit.JobSucceeded), audit.JobSucceeded, true, false},
		"failed":           {served(audit.JobFailed), audit.JobFailed, false, true},
		"cancelled":        {served(audit.JobCancelled), audit.JobCancelled, false, true},
		"an older receipt": {served(""), "unknown", false, false},
		"under hooks":      {audit.Receipt{Command: audit.BeginCommand, Job: "1", Ended: ended}, "unknown", false, false},
		"still running":    {audit.Receipt{Command: audit.BeginCommand, Job: "1"}, "", false, false},
		"no runner's":      {audit.Receipt{Command: audit.RunCommand, Exit: zero, Ended: ended}, "", true, false},
	} {
		shown := ForReading(&c.stored)
		if shown.Result != c.result || (shown.Exit != nil) != c.exit || Failed(&c.stored) != c.failed {
			t.Errorf("%s: shown as %+v, and failed is %t", name, shown, Failed(&c.stored))
		}
	}
}
