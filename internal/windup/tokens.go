package windup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"filippo.io/age"

	"github.com/scrub/scrub/internal/handover/revoke"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/rules"
)

// mostAtOnce bounds the stored tokens that one retry takes up.
const mostAtOnce = 64

// Revocable reports whether the policy says how to revoke the token in a variable.
func (d *Duties) Revocable(name string) bool { return len(d.waysFor(name)) > 0 }

func (d *Duties) waysFor(name string) []rules.Revoke {
	return slices.DeleteFunc(slices.Clone(d.e.Policy.Revoke), func(rule rules.Revoke) bool { return rule.Secret != name })
}

// Token returns a secret as the record is to have it. That includes its value only if a later scrub
// could revoke it, and no task could read it.
func (d *Duties) Token(name, value string) ledger.Token {
	k := ledger.Token{Name: name}
	if !d.Revocable(name) || !d.e.Trusted() {
		return k
	}
	var sealed bytes.Buffer
	err := seal.Key(d.e.Baseline.Key).Fill(&sealed, func(w io.Writer) error {
		_, err := io.WriteString(w, value)
		return err
	})
	if err == nil {
		k.Sealed = sealed.Bytes()
	}
	return k
}

func (d *Duties) unseal(k ledger.Token) (string, error) {
	opened, err := age.Decrypt(bytes.NewReader(k.Sealed), seal.Key(d.e.Baseline.Key))
	if err != nil {
		return "", err
	}
	value, err := io.ReadAll(opened)
	return string(value), err
}

// Revoke tries each of the policy's ways that has not worked yet. The token that it returns is dead
// if it has no Why. Any goroutine may call it, without the lock.
func (d *Duties) Revoke(ctx context.Context, k ledger.Token, value string) ledger.Token {
	var failure error
	for _, rule := range d.waysFor(k.Name) {
		digest := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", rule)))
		if slices.Contains(k.Done, digest) { // a service refuses a token that it has revoked
			continue
		}
		err := d.revokeBy(ctx, rule, value)
		if err == nil {
			k.Done = append(k.Done, digest)
		}
		failure = errors.Join(failure, err)
	}
	k.Why = ""
	if failure != nil {
		k.Why = strings.ReplaceAll(failure.Error(), "\n", "; ")
	}
	return k
}

func (d *Duties) revokeBy(ctx context.Context, rule rules.Revoke, value string) error {
	rule.ClientSecretFile = d.e.User.Expand(rule.ClientSecretFile)
	if len(rule.Command) > 0 {
		program, err := d.e.Handover().Program(rule.Command[0])
		if err != nil {
			return err
		}
		rule.Command = append([]string{program}, rule.Command[1:]...)
	}
	return revoke.Token(ctx, rule, value)
}

// revokeStored revokes the chosen tokens of the record, side by side.
func (d *Duties) revokeStored(ctx context.Context, chosen func(ledger.Token) bool) error {
	record, err := d.ledger.Read()
	if err != nil {
		return err
	}
	tokens := slices.DeleteFunc(record.Tokens, func(k ledger.Token) bool { return !chosen(k) || !d.Revocable(k.Name) })
	if len(tokens) == 0 {
		return nil
	}
	var group sync.WaitGroup
	for i, k := range tokens {
		tokens[i].Why = cmp.Or(k.Why, "scrub was stopped before it could revoke it")
		value, err := d.unseal(k)
		if err == nil && i < mostAtOnce {
			group.Go(func() { tokens[i] = d.Revoke(ctx, k, value) })
		}
	}
	group.Wait()
	for i := range tokens {
		if !d.e.Trusted() { // tasks have gained rights since it was sealed
			tokens[i].Sealed = nil
		}
	}
	cut := min(len(tokens), mostAtOnce)
	return d.ledger.Revoked(slices.Concat(tokens[cut:], tokens[:cut]))
}
