package runlog

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/verdict"
)

// LeakCure is the next step after a task has handed back one of its secrets.
const LeakCure = "rotate the secret, and keep it out of what the task hands back; with a [[broker]] entry the task has only a dummy"

// Needles returns those of the secrets that an open task's commands have had, and has this
// process mask them from now on. It is nil for a task that has had none.
func (l *Log) Needles(run string) (*needle.Set, error) {
	if run == "" {
		return nil, nil
	}
	known, err := state.ReadNeedles(l.path(run, state.NeedlesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	known.Conceal()
	return known, err
}

// AddNeedles durably adds a command's secrets to its task's. The caller holds the lock.
func (l *Log) AddNeedles(run string, tokens map[string]string) (*needle.Set, error) {
	known, err := l.Needles(run)
	if err != nil || len(tokens) == 0 {
		return known, err
	}
	known = known.With(tokens)
	known.Conceal()
	return known, l.e.Store.WithReserve(func() error { return state.WriteRecord(l.path(run, state.NeedlesFile), known) })
}

// dropNeedles comes before a run's folder is shipped or sealed, since they would confirm a guess.
func (l *Log) dropNeedles(run string) error {
	path := l.path(run, state.NeedlesFile)
	if _, err := os.Lstat(path); run == "" || err != nil {
		return nil //nolint:nilerr // most tasks have none
	}
	return step.Do(func() error { return os.Remove(path) })
}

// checkSecrets keeps a task from passing that has handed a secret back, or left one live. Neither is
// on the machine, so no gate fails for it; and a run that has failed keeps its own exit code.
func checkSecrets(receipt *audit.Receipt, r *audit.Report, f Filing) {
	failed := receipt.Command == audit.RunCommand && receipt.Exit != nil && *receipt.Exit != 0
	fail := func(check, detail, cure string) {
		if !failed && !f.AtGate {
			r.Checks = append(r.Checks, audit.Check{Name: check, Result: audit.CheckFailed, Detail: detail})
			r.Next = cmp.Or(r.Next, cure)
		}
	}
	if len(receipt.Leaked) > 0 {
		detail := "what run " + receipt.Run + " handed back held the value of " + strings.Join(receipt.Leaked, ", ")
		fail(audit.LeakCheck, detail, LeakCure)
		if failed || f.AtGate {
			verdict.WarnAnyone(r, detail)
		}
	}
	if f.Unrevoked {
		fail(audit.RevocationCheck, "tokens may be still live", "mend the cause and run `scrub --verify`; or revoke them by hand, then run `scrub dismiss`")
	}
}

// broker totals calls by entry.
func (f *folder) broker(more []audit.Broker) {
	for _, b := range more {
		b.Why = f.clip(b.Why, longestWhy)
		i := slices.IndexFunc(f.Brokered, func(sum audit.Broker) bool { return sum.Secret == b.Secret && sum.URL == b.URL })
		if i < 0 {
			f.Brokered = extend(&f.bounds, "brokers", f.Brokered, b)
			continue
		}
		sum := &f.Brokered[i]
		sum.Calls, sum.Refused = sum.Calls+b.Calls, sum.Refused+b.Refused
		sum.Failed, sum.Masked = sum.Failed+b.Failed, sum.Masked+b.Masked
		sum.Why = cmp.Or(b.Why, sum.Why)
	}
}
