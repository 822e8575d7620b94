package source

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source/cache"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const (
	cacheMemoName = "cache.memo"
	pinsFolder    = "pins"
	pinTime       = time.Minute
)

// caches is the source for what no trusted lockfile vouches for.
type caches struct {
	*Set
	repinned bool          // judge as if the lockfiles had just been pinned
	warm     []rules.Cache // if set, it is for these, in a task's copy, and not for the machine's
}

// RepinnedCaches returns the caches as they will be judged after PinLockfiles.
func (s *Set) RepinnedCaches() Source { return caches{Set: s, repinned: true} }

// WarmCaches returns the source for some caches in a task's warm folders, which this process sees.
func (s *Set) WarmCaches(entries []rules.Cache) Source { return caches{Set: s, warm: entries} }

// subjects returns the caches to look at, and the permit to prune them.
func (s caches) subjects(now *scope.Scope) ([]cache.Cache, tree.Permit) {
	if s.warm == nil {
		return cachesOf(s.e, now, now.MachineCaches()), now.Permit(scope.Prune)
	}
	var paths []string
	all := cachesOf(s.e, now, s.warm)
	for i := range all {
		all[i].Warm, paths = true, append(paths, all[i].Path)
	}
	return all, scope.InCopy(paths...)
}

func cachesOf(e *enrolment.Enrolment, now *scope.Scope, entries []rules.Cache) (all []cache.Cache) {
	for _, c := range entries {
		lockfile := scope.Absolute(e.User.Home, c.Lockfile)
		if linked := now.RealGlobs(lockfile); !slices.Equal(linked, pattern.Alternatives(lockfile)) {
			lockfile = linked[0]
			if len(linked) > 1 {
				lockfile = "{" + strings.Join(linked, ",") + "}"
			}
		}
		all = append(all, cache.Cache{Kind: c.Kind, Path: now.Real(c.Path), Lockfile: lockfile, TrustCheckout: c.TrustCheckout, User: e.User})
	}
	return all
}

func (s caches) Look(ctx context.Context, how How) (*Observation, error) {
	residue := &cacheResidue{}
	seen := &Observation{Residue: residue}
	if len(s.e.Policy.Cache) == 0 {
		return seen, nil
	}
	now, err := s.e.Scope()
	if err != nil {
		return nil, err
	}
	var all []cache.Cache
	all, residue.may = s.subjects(now)
	if len(all) == 0 {
		return seen, nil
	}
	stored, _ := s.e.Store.Read(cacheMemoName) // without it, everything is read
	memo := cache.OpenMemo(stored)
	if how.Full || s.e.DoubtsShortcuts() {
		memo = cache.OpenMemo(nil)
	}
	for _, c := range all {
		if how.Wiping && c.TrustCheckout {
			_ = pin(ctx, s.e, c) // the wipe takes the checkout away; without a pin the cache is only colder
		}
		plan, trust, err := s.examine(ctx, now, c, memo)
		if err != nil {
			seen.Gaps = append(seen.Gaps, audit.Gap{Name: c.Path, Why: "this cache was neither checked nor changed: " + err.Error()})
			continue
		}
		residue.plans = append(residue.plans, cachePlan{c, plan, len(seen.Findings)})
		for _, doomed := range plan.Doomed {
			seen.Findings = append(seen.Findings, cacheFinding(doomed, trust))
		}
		if len(plan.Odd) > 0 {
			seen.Findings = append(seen.Findings, oddModes(c, plan))
		}
		why := fmt.Sprintf("a verified %s cache, whose entries keep their times: %d entries match %s", c.Kind, plan.Matched, trust.Why)
		if len(trust.Sums) == 0 {
			why = fmt.Sprintf("a %s cache in which nothing can stay: %s", c.Kind, trust.Why)
		}
		seen.Survivors = append(seen.Survivors, audit.Survivor{Name: c.Path, Why: why})
	}
	if len(now.WarmCaches()) > 0 {
		memo.Retain()
	}
	if learned := memo.Bytes(); how.Wiping && ctx.Err() == nil && !bytes.Equal(learned, stored) {
		_ = s.e.Store.Write(cacheMemoName, learned) // only a saving
	}
	return seen, nil
}

func (s caches) examine(ctx context.Context, now *scope.Scope, c cache.Cache, memo *cache.Memo) (*cache.Plan, cache.Trust, error) {
	if err := checkPrunable(s.e.Setup, now, c.Path); err != nil {
		return nil, cache.Trust{}, err
	}
	pinned, _ := s.e.Store.Read(filepath.Join(pinsFolder, c.PinName())) // there may be none
	if s.repinned {
		pinned, _ = c.Pin(ctx, pinned) // Trust meets the same error
	}
	trust, err := c.Trust(ctx, pinned)
	if err != nil {
		return nil, trust, err
	}
	plan, err := c.Examine(ctx, trust.Sums, memo)
	return plan, trust, err
}

// checkPrunable refuses a folder that cannot be the task's cache and nothing else.
// No copy is kept of a cache, so a mistyped path would be a loss.
func checkPrunable(s enrolment.Setup, now *scope.Scope, folder string) error {
	if precious := now.NotACache(folder); precious != "" {
		return fmt.Errorf("it holds %s, which is no part of a cache", precious)
	}
	if info, err := os.Lstat(folder); err == nil && info.IsDir() && !s.Access().Writes(folder) {
		return fmt.Errorf("%s cannot write to it, so what it holds is not a task's", s.User.Name)
	}
	return nil
}

// CheckCaches refuses a policy with a cache that no scrub would prune.
func CheckCaches(s enrolment.Setup, now *scope.Scope) error {
	for _, c := range s.Policy.Cache {
		if err := checkPrunable(s, now, now.Real(c.Path)); err != nil {
			return fault.New("name the cache's own folder under [[cache]] in "+s.PolicyFile+", or take the entry out",
				"%s cannot be a cache: %w%s", c.Path, err, enrolment.NothingDone)
		}
	}
	return nil
}

// cacheResidue holds the plans in the order of their findings.
type cacheResidue struct {
	plans []cachePlan
	may   tree.Permit
}

type cachePlan struct {
	cache cache.Cache
	plan  *cache.Plan
	first int // the index of its first finding
}

func (r *cacheResidue) Undo(ctx context.Context, chosen []int) (Undone, error) {
	failed := map[int]error{}
	for _, p := range r.plans {
		tried, allGone := map[string]error{}, true
		for j, doomed := range p.plan.Doomed {
			if _, isChosen := slices.BinarySearch(chosen, p.first+j); !isChosen {
				allGone = false
				continue
			}
			err, wentWithAnother := tried[doomed.Within]
			if !wentWithAnother {
				err = tree.Remove(ctx, r.may, doomed.Path)
				tried[doomed.Path] = err
			}
			failed[p.first+j] = err
			allGone = allGone && err == nil
		}
		if i := p.first + len(p.plan.Doomed); len(p.plan.Odd) > 0 && slices.Contains(chosen, i) {
			for path, permissions := range p.plan.Odd {
				failed[i] = cmp.Or(failed[i], tree.MakePlain(path, permissions))
			}
		}
		if allGone {
			_ = p.cache.Rebuild(p.plan) // what is missing is fetched, and what is half written is residue
		}
	}
	return Undone{Failed: failed}, nil
}

func (*cacheResidue) Accept(int, *Amendment) error {
	return fault.New("scrub it instead", "it lies in a cache, which no baseline covers")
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

// oddModes is the one finding for all of a plan's Odd. It follows those of its Doomed.
func oddModes(c cache.Cache, plan *cache.Plan) audit.Finding {
	return audit.Finding{
		Surface: audit.File, Name: c.Path, Change: audit.Modified, Kind: rules.Package, Outcome: audit.Found,
		Severity: rules.Low, Rule: "cache-modes", Risk: "A mode or an ACL can carry a message, or let another user alter a verified package.",
		Detail: fmt.Sprintf("unusual modes or ACLs: %d, as on %s", len(plan.Odd), slices.Min(slices.Collect(maps.Keys(plan.Odd)))),
	}
}
