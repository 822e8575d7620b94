package proof

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// coarsestTime is how far a filesystem may round a change's time down.
const coarsestTime = 2 * time.Second

// findGiven adds to a scan the values of --secret that lie in its paths. The needles of those that
// it finds outlive their task, so every scrub fails until they are gone. Only a search of all that
// is kept can show that.
func (p *verification) findGiven(ctx context.Context, o scan.Options, all bool, result *scan.Result) error {
	earlier := *state.ReadNote[[]*needle.Set](p.Store, state.Exposures)
	sets := slices.DeleteFunc(slices.Clone(earlier), func(s *needle.Set) bool { return s.Empty() || !p.Given.Empty() && s.Salt == p.Given.Salt })
	if !p.Given.Empty() {
		sets = append(sets, p.Given)
	}
	var exposed []*needle.Set
	var findings []audit.Finding
	for _, set := range sets {
		set.Conceal()
		before := len(findings)
		for _, hit := range searchSince(ctx, set, o) {
			f := givenFinding(hit)
			if !slices.ContainsFunc(o.Policy.Accept, func(a rules.Accept) bool { return a.Fingerprint == f.Fingerprint }) {
				findings = append(findings, f)
			}
		}
		mayBeUnseen := len(result.Unread) > 0 || !all && set != p.Given
		if len(findings) > before || mayBeUnseen {
			exposed = append(exposed, set)
		}
	}
	if err := ctx.Err(); err != nil || len(earlier)+len(exposed) == 0 {
		return err
	}
	if len(findings) > 0 {
		row := audit.Row{Name: "values of --secret", Result: audit.CheckFailed, Detail: fmt.Sprintf("%d found", len(findings))}
		result.Findings, result.Check.Rows = append(result.Findings, findings...), append(result.Check.Rows, row)
		result.Check.Result = audit.CheckFailed
		result.Check.Detail += "; " + row.Name + ": " + row.Detail
	}
	return p.Store.WithReserve(func() error { return state.WriteNote(p.Store, state.Exposures, &exposed) })
}

// searchSince reads only what has changed since the task had its first secret, since much may be kept.
func searchSince(ctx context.Context, set *needle.Set, o scan.Options) (hits []needle.Hit) {
	since := set.Since.Add(-coarsestTime).UnixNano()
	listed := map[string]bool{}
	for _, root := range o.Paths {
		listed[root] = true
	}
	for _, root := range o.Paths {
		hits = append(hits, set.Search(ctx, root, func(e *tree.Entry) (read, descend bool) {
			path := e.Path()
			elsewhere := path != root && listed[path] || o.Skip(path)
			return !elsewhere && e.Ctime >= since, !elsewhere
		})...)
	}
	return hits
}

// givenFinding has a fingerprint of the variable and the place, which says nothing of the value.
func givenFinding(hit needle.Hit) audit.Finding {
	path := redact.Name(hit.Path)
	sum := sha256.Sum256([]byte("--secret\x00" + hit.Name + "\x00" + path))
	return audit.Finding{
		Surface: audit.File, Name: path, Change: audit.Added, Kind: rules.Credential, Severity: rules.Critical, Rule: "given-secret", Outcome: audit.Found,
		Risk: "The next task can read this secret and act as its owner.", Detail: "the value of " + hit.Name, Fingerprint: fmt.Sprintf("%x", sum[:16]),
	}
}
