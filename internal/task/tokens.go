package task

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover/revoke"
	"github.com/scrub/scrub/rules"
)

// revoke ends the life of the task's secrets, all at once. It returns why each of
// those that it could not revoke is still live.
func (r *command) revoke(ctx context.Context) map[string]string {
	if len(r.Secrets) == 0 {
		return nil
	}
	r.receipt.Secrets = make([]audit.Revocation, len(r.Secrets))
	stillLive := map[string]string{}
	var mu sync.Mutex
	var group sync.WaitGroup
	for i, name := range r.Secrets {
		fate := &r.receipt.Secrets[i]
		fate.Name = name
		ways := slices.DeleteFunc(slices.Clone(r.e.Policy.Revoke), func(rule rules.Revoke) bool { return rule.Secret != name })
		if len(ways) == 0 && slices.Contains(r.e.Policy.Task.LastingSecrets, name) {
			fate.Why = "the policy lists it under lasting_secrets"
			continue
		}
		if len(ways) == 0 {
			fate.Why = "the policy has no [[revoke]] for it"
			r.note("the token in " + name + " is still live: " + fate.Why + "; if it is meant to last, list it under lasting_secrets in [task]")
			continue
		}
		group.Go(func() {
			var err error
			for _, rule := range ways {
				err = errors.Join(err, r.revokeOne(ctx, rule))
			}
			fate.Revoked = err == nil
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				fate.Why = strings.ReplaceAll(err.Error(), "\n", "; ")
				stillLive[name] = fate.Why
			}
		})
	}
	group.Wait()
	return stillLive
}

func (r *command) revokeOne(ctx context.Context, rule rules.Revoke) error {
	rule.ClientSecretFile = r.store.User.Expand(rule.ClientSecretFile)
	if len(rule.Command) > 0 {
		program, err := r.store.Program(rule.Command[0])
		if err != nil {
			return err
		}
		rule.Command = append([]string{program}, rule.Command[1:]...)
	}
	return revoke.Token(ctx, rule, r.tokens[rule.Secret])
}
