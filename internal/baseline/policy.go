package baseline

import (
	"slices"

	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state/aspect"
)

// recordPolicy is the only way for a record to take a policy's digest, so none vouches for
// a policy without its reach. now is the scope of the record's roots.
func (r *recording) recordPolicy(now *scope.Scope) {
	reach := r.Reach(now, r.links)
	if was := r.record.Reach; was != nil { // this much is the machine's, not the policy's
		reach.ServiceData = was.ServiceData
	}
	r.record.Policy, r.record.Reach = r.Policy.Digest(), reach
	r.record.Looked = r.record.Looked.With(aspect.Reach)
}

// amendPolicy is recordPolicy for a baseline whose files have not all been recorded
// again. It therefore forgets nothing that was left out, and notes what has been left out
// since its copies were taken. unrecorded are the kept paths that exist now.
func (r *recording) amendPolicy(unrecorded []string) error {
	now, err := r.scope()
	if err != nil {
		return err
	}
	was := r.record.Reach
	r.recordPolicy(now)
	byPolicy := scope.Build(scope.Facts{User: r.User, Policy: r.Policy, Links: r.links}).Lasting()
	added := slices.DeleteFunc(byPolicy, func(glob string) bool { return slices.Contains(was.Lasting, glob) })
	reach := r.record.Reach
	reach.Outdated = union(was.Outdated, added)
	reach.Lasting = union(was.Lasting, reach.Lasting)
	r.record.Unrecorded = union(r.record.Unrecorded, unrecorded)
	return nil
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
