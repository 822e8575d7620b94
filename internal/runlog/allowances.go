package runlog

import (
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/mask"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// noteAllowances lets a receipt be judged without its policy at hand.
func noteAllowances(receipt *audit.Receipt, policy *rules.Policy) {
	var b bounds
	receipt.Gaps = extend(&b, "gaps", nil, masked(verdict.Acknowledged(policy))...)
	receipt.Keeps = extend(&b, "keeps", nil, masked(verdict.Kept(policy))...)
	for _, lack := range b.shortfalls() {
		if !slices.Contains(receipt.Incomplete, lack) { // a close that has crashed is repeated
			receipt.Incomplete = append(receipt.Incomplete, lack)
		}
	}
}

// masked hides secrets in place. A kept process's arguments may hold one, and receipts travel.
func masked(all []audit.Allowance) []audit.Allowance {
	var texts []*string
	for i := range all {
		texts = append(texts, &all[i].Name, &all[i].Why)
	}
	mask.Names(texts...)
	return all
}
