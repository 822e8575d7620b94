package task

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/runlog"
)

// lasting says why a secret that cannot be revoked is no cause for a warning, or returns "".
func (r *command) lasting(name string) string {
	switch {
	case r.task.Duties.Revocable(name):
	case slices.Contains(r.e.Policy.Task.LastingSecrets, name):
		return "the policy lists it under lasting_secrets"
	case r.dummies[name] != "":
		return "the task had only a dummy"
	}
	return ""
}

// owedTokens returns what the next scrub must see to if this one dies.
func (r *command) owedTokens() (owed []ledger.Token) {
	for _, name := range r.Secrets {
		if r.lasting(name) == "" {
			owed = append(owed, r.task.Duties.Token(name, r.tokens[name]))
		}
	}
	return owed
}

// untraceable says of each secret that the command gets, and that cannot be told from chance, that it is so.
func (r *command) untraceable() (all []string) {
	for _, name := range r.Secrets {
		if r.dummies[name] == "" && !redact.Distinctive(r.tokens[name]) {
			all = append(all, "the value of "+name+" is too short to be searched for")
		}
	}
	return all
}

// checkTraceable refuses such a secret where scrub would hand on what the command makes. In an
// open task, any later command or its end may ask for that.
func (r *command) checkTraceable() error {
	handsOn := r.joined || r.Diff || r.Capture || r.SaveWarm || r.Save != "" || len(r.Collect)+len(r.Carry) > 0
	short := r.untraceable()
	if !handsOn || len(short) == 0 {
		return nil
	}
	return fault.New("use a value of 8 bytes or more, or a [[broker]] entry; if it may be handed on, pass it with --env",
		"%s, so scrub could not keep it out of what the task hands on", short[0])
}

// learnSecrets takes in those of the task's other commands, which may have started since this one did.
func (r *command) learnSecrets() error {
	stored, err := r.task.Log.Needles(r.receipt.Run)
	r.store.Needles = cmp.Or(stored, r.store.Needles).With(r.tokens)
	return err
}

// revoke ends the life of the command's secrets, all at once. It returns those for which that has failed.
func (r *command) revoke(ctx context.Context) []ledger.Token {
	if len(r.Secrets) == 0 {
		return nil
	}
	r.receipt.Secrets = make([]audit.Revocation, len(r.Secrets))
	tried := make([]ledger.Token, len(r.Secrets))
	duties := r.task.Duties
	var group sync.WaitGroup
	for i, name := range r.Secrets {
		fate := &r.receipt.Secrets[i]
		fate.Name, fate.Why = name, r.lasting(name)
		switch {
		case duties.Revocable(name):
			group.Go(func() {
				tried[i] = duties.Revoke(ctx, duties.Token(name, r.tokens[name]), r.tokens[name])
				fate.Revoked, fate.Why = tried[i].Why == "", tried[i].Why
			})
		case fate.Why == "":
			fate.Why = "the policy has no [[revoke]] for it"
			r.note("the token in " + name + " is still live: " + fate.Why + "; if it is meant to last, list it under lasting_secrets in [task]")
		}
	}
	group.Wait()
	return slices.DeleteFunc(tried, func(k ledger.Token) bool { return k.Why == "" })
}

// mishandled says how a command of an open task has handed a secret back, or left one live.
func (r *command) mishandled() (err error) {
	var leaked []string
	for _, saved := range []*audit.Outputs{r.receipt.Diff, r.receipt.Collected, r.receipt.Captured} {
		if saved != nil {
			leaked = append(leaked, saved.Held...)
		}
	}
	if len(leaked) > 0 {
		slices.Sort(leaked)
		err = fault.New(runlog.LeakCure, "what the command handed back held the value of %s", strings.Join(slices.Compact(leaked), ", "))
	}
	for _, k := range r.stillLive {
		err = errors.Join(err, fault.New("mend the cause; or revoke it by hand, then run `scrub dismiss`", "the token in %s is still live: %s", k.Name, k.Why))
	}
	return err
}
