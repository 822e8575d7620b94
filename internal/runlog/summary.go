package runlog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// Summary totals the residue of many runs.
type Summary struct {
	Runs     int            `json:"runs"`
	Nameless int            `json:"runs_without_names"` // these count only by kind
	Verdicts map[string]int `json:"verdicts"`
	Kinds    []KindTotal    `json:"kinds"` // the most harmful first
}

// KindTotal is the residue of one kind.
type KindTotal struct {
	Kind     rules.Kind  `json:"kind"`
	Findings int         `json:"findings"`
	Runs     int         `json:"runs"`
	Paths    []PathTotal `json:"paths"` // the most frequent first
}

// PathTotal is the residue under one name.
type PathTotal struct {
	Name  string `json:"name"`
	Runs  int    `json:"runs"`
	Bytes int64  `json:"bytes"` // the most in any one run: in observe mode, runs see the same bytes again
}

// leftover is one finding, which a later run may meet again unchanged.
type leftover struct {
	surface                     audit.Surface
	name, identity, fingerprint string
}

// Summarise totals the runs that have ended, in that order. What a run leaves, as in a trial, counts
// again only once it has changed. findings returns a run's
// findings, and false if they were not retained.
func Summarise(receipts []*audit.Receipt, findings func(run string) ([]audit.Finding, bool)) Summary {
	type key struct {
		kind rules.Kind
		name string
	}
	s := Summary{Verdicts: map[string]int{}, Kinds: []KindTotal{}}
	kinds, paths := map[rules.Kind]KindTotal{}, map[key]PathTotal{}
	var lingering map[leftover]bool // what the last run saw, and did not remove
	byEnd := slices.SortedStableFunc(slices.Values(receipts), func(a, b *audit.Receipt) int { return a.Ended.Compare(b.Ended) })
	for _, receipt := range byEnd {
		if receipt.Ended.IsZero() || receipt.Act != "" {
			continue
		}
		s.Runs++
		s.Verdicts[receipt.Verdict]++
		found, retained := findings(receipt.Run)
		if !retained {
			s.Nameless++
		}
		counts, seen := map[string]int{}, map[leftover]bool{}
		maps.Copy(counts, receipt.Residue)
		found = slices.DeleteFunc(slices.Clone(found), func(f audit.Finding) bool {
			one := leftover{f.Surface, f.Name, f.Identity, f.Fingerprint}
			seen[one] = f.Remains()
			if lingering[one] {
				counts[string(f.Kind)]--
			}
			return lingering[one]
		})
		lingering = seen
		for kind, count := range counts {
			if total := kinds[rules.Kind(kind)]; count > 0 {
				kinds[rules.Kind(kind)] = KindTotal{rules.Kind(kind), total.Findings + count, total.Runs + 1, []PathTotal{}}
			}
		}
		sizes := map[key]int64{}
		for _, f := range found {
			k := key{f.Kind, recurringName(f)}
			sizes[k] = max(sizes[k], f.Bytes)
		}
		for k, size := range sizes {
			paths[k] = PathTotal{k.name, paths[k].Runs + 1, max(paths[k].Bytes, size)}
		}
	}
	for _, kind := range rules.Kinds() {
		total, seen := kinds[kind]
		if !seen {
			continue
		}
		for k := range paths {
			if k.kind == kind {
				total.Paths = append(total.Paths, paths[k])
			}
		}
		slices.SortFunc(total.Paths, func(a, b PathTotal) int {
			return cmp.Or(b.Runs-a.Runs, cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
		})
		s.Kinds = append(s.Kinds, total)
	}
	return s
}

// recurringName leaves out a process's number, which differs in every run.
func recurringName(f audit.Finding) string {
	if f.Surface == audit.File {
		return f.Name
	}
	name := f.Name
	if i := strings.LastIndex(name, " (pid "); f.Surface == audit.Process && i > 0 {
		name = name[:i]
	}
	return string(f.Surface) + " " + name
}
