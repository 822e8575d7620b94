package state

import (
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
)

// CheckChain holds every retained receipt against the chain, in linear time. It needs no lock.
func (d *Dir) CheckChain() (audit.Chain, error) {
	found, err := d.checkChainOnce()
	if err == nil && len(found.Faults) > 0 { // what a scrub at work makes one reading show, the next does not
		first := setOf(found.Faults)
		found, err = d.checkChainOnce()
		found.Faults = slices.DeleteFunc(found.Faults, func(text string) bool { return !first[text] })
	}
	found.Intact = err == nil && len(found.Faults) == 0
	return found, err
}

func (d *Dir) checkChainOnce() (audit.Chain, error) {
	runs, err := Runs(d.path)
	if err != nil {
		return audit.Chain{}, err
	}
	c := d.readChain()
	found := audit.Chain{Schema: audit.Schema, Head: c.head(), Receipts: len(c.Sealed), Unchained: len(c.Older), Faults: []string{}}
	blame := func(run, what string) {
		found.Faults = append(found.Faults, fmt.Sprintf("the receipt of run %s %s", run, what))
	}
	if c.Rebuilt != "" {
		blame(c.Rebuilt, "is the last that was found when "+string(chainNote)+" was lost or damaged; it may have been changed, and later ones removed")
	}
	for i, link := range slices.Concat(c.Sealed, c.Older) {
		switch file := d.readReceiptFile(link.Run); {
		case file.missing():
			blame(link.Run, "is missing")
		case file.Link != link:
			blame(link.Run, "has been changed")
		case i < len(c.Sealed) && !file.names(c.linkBefore(i)):
			blame(link.Run, "does not name the one before it, so one of the two has been changed")
		}
	}
	listed, excused := digestsOf(c.Sealed, c.Older), setOf(slices.Concat(c.Drafts, c.Leaving))
	for _, run := range runs {
		if _, checked := listed[run]; checked {
			continue
		}
		if file := d.readReceiptFile(run); file.claimsAnEnd() && !excused[file.Link] {
			blame(run, "is not in the chain")
		}
	}
	return found, nil
}

func (s receiptFile) names(previous audit.Link) bool {
	return s.Previous != nil && *s.Previous == previous
}

// claimsAnEnd is false for a run that is open, or that a crash has kept from ever ending.
func (s receiptFile) claimsAnEnd() bool {
	if s.missing() || s.empty {
		return false
	}
	return s.err != nil || s.ending != ending{}
}
