package state

import (
	"encoding/json"
	"slices"

	"github.com/scrub/scrub/audit"
)

// chainV1 named only the head.
type chainV1 struct {
	Head   audit.Link `json:"head"`
	Before audit.Link `json:"before"` // what the head's receipt names
	First  string     `json:"first"`  // earlier runs were written without a chain
	Pruned string     `json:"pruned"` // the highest run that retention has removed
}

// migrateChain works the chain out from the receipts, given a file of version 1, a damaged
// one or none. It takes each digest from a link where there is one, so an earlier edit still shows.
func (d *Dir) migrateChain(stored []byte) *chain {
	ended := d.endedReceipts()
	named := namedBy(ended)
	c := &chain{}
	old := decodeChainV1(stored)
	lost := old == nil
	if lost {
		old = &chainV1{Head: likelyHead(ended, named)}
		c.Rebuilt = old.Head.Run
	}
	head := old.Head
	if file := d.readReceiptFile(head.Run); file.Link != head && file.err == nil && file.Previous == nil {
		head = old.Before // a crash has kept its receipt from being written
	}
	pruned := func(run string) bool { return lost || runNumber(run) <= runNumber(old.Pruned) }
	d.followLinks(c, head, pruned)

	reached := digestsOf(c.Sealed)
	chainBegun := false
	for _, file := range ended {
		_, inChain := reached[file.Run]
		chainBegun = chainBegun || inChain
		beforeAnyChain := file.Previous == nil && (old.First == "" || runNumber(file.Run) < runNumber(old.First))
		// Version 1 pruned by number, so it may have removed an overlapping task that was the link.
		cutOff := file.Previous != nil && !chainBegun && pruned(c.Base.Run) && c.Base.Run != ""
		if inChain || !beforeAnyChain && !cutOff {
			continue
		}
		if digest, linked := named[file.Run]; linked {
			file.Digest = digest
		}
		c.Older = append(c.Older, file.Link)
	}
	c.count(old.Pruned)
	for _, link := range slices.Concat(c.Older, c.Sealed) {
		c.count(link.Run)
	}
	return c
}

func decodeChainV1(stored []byte) *chainV1 {
	var note envelope[chainV1]
	if json.Unmarshal(stored, &note) != nil || note.Version != 1 {
		return nil
	}
	return note.Content
}

// endedReceipts returns them in the order of the times at which they say that they ended.
func (d *Dir) endedReceipts() (ended []receiptFile) {
	runs, _ := Runs(d.path) // whoever needs them meets the error too
	for _, run := range runs {
		if file := d.readReceiptFile(run); file.err == nil && !file.Ended.IsZero() {
			ended = append(ended, file)
		}
	}
	slices.SortStableFunc(ended, func(a, b receiptFile) int { return a.Ended.Compare(b.Ended) })
	return ended
}

// namedBy returns the digests that receipts give of others, by run.
func namedBy(files []receiptFile) map[string]string {
	named := map[string]string{}
	for _, file := range files {
		if file.Previous != nil {
			named[file.Previous.Run] = file.Previous.Digest
		}
	}
	return named
}

// likelyHead returns the latest sealed receipt that no other names.
func likelyHead(ended []receiptFile, named map[string]string) audit.Link {
	for _, file := range slices.Backward(ended) {
		if _, followed := named[file.Run]; file.Previous != nil && !followed {
			return file.Link
		}
	}
	return audit.Link{}
}

// followLinks fills Sealed and Base, back from a head. It lists a receipt that is missing
// unless that was pruned.
func (d *Dir) followLinks(c *chain, link audit.Link, pruned func(run string) bool) {
	seen := map[string]bool{}
	for ValidRun(link.Run) && !seen[link.Run] {
		seen[link.Run] = true
		file := d.readReceiptFile(link.Run)
		if file.missing() && pruned(link.Run) {
			c.Base = link
			break
		}
		c.Sealed = append(c.Sealed, link)
		if file.Previous == nil {
			break
		}
		link = *file.Previous
	}
	slices.Reverse(c.Sealed)
}
