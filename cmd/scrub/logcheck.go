package main

import (
	"cmp"
	"fmt"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/report"
)

// checkChain prints what following the receipts has shown, and reports whether they are intact.
func (l *runLog) checkChain() (intact bool, err error) {
	chain, err := l.m.CheckReceipts()
	if err != nil || l.format == report.JSON {
		return chain.Intact, cmp.Or(err, writeIndented(&l.out, chain))
	}
	for _, text := range chain.Faults {
		fmt.Fprintln(&l.out, "Broken:", escape.Text(text))
	}
	if chain.Unchained > 0 {
		fmt.Fprintf(&l.out, "%d older receipts come before the chain, so its head does not vouch for them.\n", chain.Unchained)
	}
	switch {
	case !chain.Intact:
		fmt.Fprintln(&l.out, "Next: trust only the copies of those receipts that have left this machine, and find out who can write to the state folder.")
	case chain.Head.Run == "":
		fmt.Fprintln(&l.out, "No receipt has been chained yet.")
	default:
		fmt.Fprintf(&l.out, "The chain of %d receipts is intact. Keep its head off this machine:\n%s %s\n", chain.Receipts, chain.Head.Run, chain.Head.Digest)
	}
	return chain.Intact, nil
}
