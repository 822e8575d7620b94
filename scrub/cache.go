package scrub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/cache"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const (
	cacheMemoName = "cache.memo"
	pinsFolder    = "pins"
	pinTime       = time.Minute
)

func proposeCaches(u *account.User) (notes []string) { return cache.Propose(u) }

func (m *Machine) caches() (all []cache.Cache) {
	for _, c := range m.policy.Cache {
		all = append(all, cache.Cache{
			Kind: c.Kind, Path: filepath.Clean(m.user.Expand(c.Path)), Lockfile: m.glob(c.Lockfile),
			TrustCheckout: c.TrustCheckout, User: m.user,
		})
	}
	return all
}

// PinLockfiles reads the caches' lockfiles that a task could write, so that
// later scrubs go by what they hold now. Call it only between tasks.
func (m *Machine) PinLockfiles() error {
	if err := m.mayChange(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), pinTime)
	defer cancel()
	for _, c := range m.caches() {
		if err := m.pin(ctx, c); err != nil {
			return fault.New("mend it, or the [[cache]] for "+c.Path+" in "+m.policyFile, "read a cache's lockfile: %w", err)
		}
	}
	return nil
}

func (m *Machine) pin(ctx context.Context, c cache.Cache) error {
	name := filepath.Join(pinsFolder, c.PinName())
	old, _ := m.store.Read(name) // there may be none yet
	pinned, err := c.Pin(ctx, old)
	if err != nil || bytes.Equal(old, pinned) {
		return err
	}
	if err := os.Mkdir(m.store.Path(pinsFolder), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return m.store.Write(name, pinned)
}

// strayPins returns what lies among the pins but belongs to no cache of the
// policy, if a task could have put it there.
func (m *Machine) strayPins() (paths []string) {
	if m.Trusted() {
		return nil
	}
	if info, err := os.Lstat(m.store.Path(pinsFolder)); err == nil && !info.IsDir() {
		return []string{m.store.Path(pinsFolder)}
	}
	entries, _ := os.ReadDir(m.store.Path(pinsFolder)) // there may be none yet
	caches := m.caches()
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !slices.ContainsFunc(caches, func(c cache.Cache) bool { return c.PinName() == entry.Name() }) {
			paths = append(paths, m.store.Path(filepath.Join(pinsFolder, entry.Name())))
		}
	}
	return paths
}

// cacheMemo returns the memo, and the stored bytes that it came from.
func (m *Machine) cacheMemo(full bool) (*cache.Memo, []byte) {
	stored, _ := m.store.Read(cacheMemoName) // without it, everything is read
	// The digest does not cover the memo, and here a task could forge it.
	if full || m.options.Expect != "" && !m.Trusted() && !m.hashedAll {
		return cache.OpenMemo(nil), stored
	}
	return cache.OpenMemo(stored), stored
}

func (m *Machine) examine(ctx context.Context, c cache.Cache, memo *cache.Memo) (*cache.Plan, cache.Trust, error) {
	// Elsewhere nothing could be put back, so a mistyped path would be a loss.
	if root := tree.Innermost(m.baseline.Roots, c.Path); (root == nil || root.Zone != tree.Restore) && m.policy.Digest() != m.baseline.Policy {
		return nil, cache.Trust{}, errors.New("it is under no restore root, and the policy has changed; confirm it with `scrub baseline update`")
	}
	others := append(m.Roots(), m.user.Home, m.StateDir(), m.policyFile)
	for _, other := range m.caches() {
		if other.Path != c.Path {
			others = append(others, other.Path)
		}
	}
	for _, path := range others {
		// A cache may be a root of its own, if it lies outside the others.
		if tree.Contains(c.Path, path) && (path != c.Path || path == m.user.Home || slices.Contains(m.expandAll(slices.Concat(m.policy.Guard, m.policy.Workspaces)), path)) {
			return nil, cache.Trust{}, fmt.Errorf("it holds %s, which is no part of a cache", path)
		}
	}
	pinned, _ := m.store.Read(filepath.Join(pinsFolder, c.PinName())) // there may be none
	trust, err := c.Trust(ctx, pinned)
	if err != nil {
		return nil, trust, err
	}
	plan, err := c.Examine(ctx, trust.Sums, memo)
	return plan, trust, err
}

// auditCaches says what each cache may keep and why, and what it may not.
func (m *Machine) auditCaches(ctx context.Context, full bool) (findings []audit.Finding, survivors []audit.Survivor, gaps []audit.Gap) {
	for _, path := range m.strayPins() {
		findings = append(findings, strangerFinding(path))
	}
	if len(m.policy.Cache) == 0 {
		return findings, nil, nil
	}
	memo, _ := m.cacheMemo(full)
	for _, c := range m.caches() {
		plan, trust, err := m.examine(ctx, c, memo)
		if err != nil {
			gaps = append(gaps, audit.Gap{Name: c.Path, Why: "this cache was neither checked nor changed: " + err.Error()})
			continue
		}
		for _, doomed := range plan.Doomed {
			findings = append(findings, cacheFinding(doomed, trust))
		}
		why := fmt.Sprintf("a verified %s cache: %d entries match %s", c.Kind, plan.Matched, trust.Why)
		if len(trust.Sums) == 0 {
			why = fmt.Sprintf("a %s cache in which nothing can stay: %s", c.Kind, trust.Why)
		}
		survivors = append(survivors, audit.Survivor{Name: c.Path, Why: why})
	}
	return findings, survivors, gaps
}

// scrubCaches removes from each cache what no trusted lockfile vouches for.
func (m *Machine) scrubCaches(ctx context.Context, full bool) (findings []audit.Finding) {
	for _, path := range m.strayPins() {
		findings = append(findings, removeStranger(ctx, path))
	}
	if len(m.policy.Cache) == 0 {
		return findings
	}
	memo, stored := m.cacheMemo(full)
	for _, c := range m.caches() {
		if c.TrustCheckout {
			_ = m.pin(ctx, c) // the wipe takes the checkout away; without a pin the cache is only colder
		}
		plan, trust, err := m.examine(ctx, c, memo)
		if err != nil {
			continue // the final audit reports the gap
		}
		failures := map[string]error{}
		gone := true
		for _, doomed := range plan.Doomed {
			err := failures[doomed.Within]
			if doomed.Within == "" {
				err = firstFailure(tree.RemoveAll(ctx, doomed.Path))
				failures[doomed.Path], gone = err, gone && err == nil
			}
			findings = append(findings, settle(cacheFinding(doomed, trust), err))
		}
		if gone {
			_ = c.Rebuild(plan) // what is missing is fetched, and what is half written is residue
		}
	}
	if learned := memo.Bytes(); ctx.Err() == nil && !bytes.Equal(learned, stored) {
		_ = m.store.Write(cacheMemoName, learned) // only a saving
	}
	return findings
}

func cacheFinding(d cache.Doomed, trust cache.Trust) audit.Finding {
	f := audit.Finding{
		Surface: audit.File, Name: d.Path, Change: audit.Added, Kind: rules.Package, Outcome: audit.Found,
		Severity: rules.Low, Rule: "cache-unverified", Risk: "Nothing vouches for it, and the next build may use it.",
		Detail: d.Why, Within: d.Within, Files: d.Files, Bytes: d.Bytes,
	}
	if d.Tampered {
		f.Severity, f.Rule, f.Risk = rules.High, "cache-tampered", "The next build would take it for the package that the lockfile names."
	}
	if len(trust.Sums) == 0 {
		f.Detail = trust.Why
	}
	return f
}
