package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

const chainNote Note = "chain.json"

const chainVersion = 2

// chain lists the retained runs in the order of their ends. Each sealed receipt names the one
// before it, with the SHA-256 of that one's file, so the last vouches for them all.
//
// A change to a receipt is announced here before it is made. So after a crash between any two
// writes, every receipt is in a state that the chain allows for.
type chain struct {
	Version int    `json:"version"`
	Highest string `json:"highest,omitempty"` // of all the runs that it has ever listed

	Older  []audit.Link `json:"older,omitempty"` // ended before the first of Sealed, and no link leads to them
	Base   audit.Link   `json:"base,omitzero"`   // what the first of Sealed names
	Sealed []audit.Link `json:"sealed"`

	Sealing audit.Link   `json:"sealing,omitzero"`  // is the head if its receipt was written
	Drafts  []audit.Link `json:"drafts,omitempty"`  // finished, and stored without a seal
	Leaving []audit.Link `json:"leaving,omitempty"` // let go by retention, and perhaps not yet removed

	// Rebuilt is the head that the receipts showed when this file was lost.
	Rebuilt string `json:"rebuilt,omitempty"`
}

// readChain never fails: no record may stand in the way of a scrub.
func (d *Dir) readChain() *chain {
	data, _ := d.Read(string(chainNote)) // nothing is no JSON
	c := &chain{}
	if json.Unmarshal(data, c) != nil || c.Version != chainVersion || !c.namesOnlyRuns() {
		return d.migrateChain(data)
	}
	if c.Sealing.Run != "" && d.readReceiptFile(c.Sealing.Run).Link == c.Sealing {
		c.extend(c.Sealing)
	}
	c.Sealing = audit.Link{}
	return c
}

func (c *chain) namesOnlyRuns() bool {
	invalid := func(l audit.Link) bool { return !ValidRun(l.Run) }
	return !slices.ContainsFunc(slices.Concat(c.Older, c.Sealed, c.Leaving), invalid)
}

func (d *Dir) writeChain(c *chain) error {
	c.Version = chainVersion
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	path := d.Path(string(chainNote))
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		_ = d.Remove(context.Background(), path) // a failure shows in the write
	}
	return d.Write(string(chainNote), append(data, '\n'))
}

// linkBefore returns what the receipt at an index of Sealed must name.
func (c *chain) linkBefore(i int) audit.Link {
	if i == 0 {
		return c.Base
	}
	return c.Sealed[i-1]
}

func (c *chain) head() audit.Link { return c.linkBefore(len(c.Sealed)) }

// placeOf returns the index that a run's receipt is to have: the head's, if it replaces that.
func (c *chain) placeOf(run string) int {
	if len(c.Sealed) > 0 && c.head().Run == run {
		return len(c.Sealed) - 1
	}
	return len(c.Sealed)
}

func (c *chain) extend(head audit.Link) {
	same := func(l audit.Link) bool { return l.Run == head.Run }
	c.Sealed = append(c.Sealed[:c.placeOf(head.Run)], head)
	c.Older = slices.DeleteFunc(c.Older, same)
	c.Drafts = slices.DeleteFunc(c.Drafts, same)
	c.count(head.Run)
}

// count keeps a run's number from being given again.
func (c *chain) count(run string) {
	if runNumber(run) > runNumber(c.Highest) {
		c.Highest = run
	}
}

// Head returns the run that was sealed last, or "".
func (d *Dir) Head() string { return d.readChain().head().Run }

// Seal stores a finished receipt as the last in the chain, durably. It may replace the last.
func (d *Dir) Seal(r *audit.Receipt) error {
	c := d.readChain()
	r.Previous = new(c.linkBefore(c.placeOf(r.Run)))
	data, link, err := encodeReceipt(r)
	if err != nil {
		return err
	}
	c.Sealing = link
	if err := d.announceAndStore(c, r.Run, data); err != nil {
		return err
	}
	c.Sealing = audit.Link{}
	c.extend(link)
	_ = d.writeChain(c) // readChain comes to the same
	return nil
}

// Draft stores a finished receipt that is still to be sealed, so that it does not pass for a forgery.
func (d *Dir) Draft(r *audit.Receipt) error {
	data, link, err := encodeReceipt(r)
	if err != nil {
		return err
	}
	c := d.readChain()
	c.Drafts = append(c.Drafts, link)
	return d.announceAndStore(c, r.Run, data)
}

func (d *Dir) announceAndStore(c *chain, run string, receipt []byte) error {
	if err := os.MkdirAll(RunPath(d.path, run, ""), 0o700); err != nil {
		return err
	}
	if err := d.writeChain(c); err != nil {
		return err
	}
	return atomicfile.Write(RunPath(d.path, run, ReceiptFile), FileMode, receipt)
}

// RemoveRuns takes runs off the chain and deletes them, along with any whose removal was cut
// short. The sealed ones among them must be the first to have ended.
func (d *Dir) RemoveRuns(ctx context.Context, runs []string) error {
	c := d.readChain()
	c.Leaving = slices.DeleteFunc(c.Leaving, func(l audit.Link) bool { return !exists(RunPath(d.path, l.Run, "")) })
	if len(runs) > 0 {
		if err := c.release(runs); err != nil {
			return err
		}
		if err := d.WithReserve(func() error { return d.writeChain(c) }); err != nil {
			return err
		}
	}
	var err error
	for _, l := range c.Leaving {
		err = errors.Join(err, d.Remove(ctx, RunPath(d.path, l.Run, "")))
	}
	return err
}

// release moves runs to Leaving.
func (c *chain) release(runs []string) error {
	going := setOf(runs)
	goes := func(l audit.Link) bool { return going[l.Run] }
	digests := digestsOf(c.Drafts, c.Older, c.Sealed, c.Leaving)
	for len(c.Sealed) > 0 && goes(c.Sealed[0]) {
		c.Base, c.Sealed = c.Sealed[0], c.Sealed[1:]
	}
	if i := slices.IndexFunc(c.Sealed, goes); i >= 0 {
		return fmt.Errorf("run %s cannot go before run %s, which ended earlier", c.Sealed[i].Run, c.Sealed[0].Run)
	}
	c.Older = slices.DeleteFunc(c.Older, goes)
	c.Drafts = slices.DeleteFunc(c.Drafts, goes)
	c.Leaving = slices.DeleteFunc(c.Leaving, goes)
	for _, run := range runs {
		c.Leaving = append(c.Leaving, audit.Link{Run: run, Digest: digests[run]})
		c.count(run)
	}
	if going[c.Rebuilt] {
		c.Rebuilt = ""
	}
	return nil
}

func setOf[T comparable](members []T) map[T]bool {
	set := make(map[T]bool, len(members))
	for _, member := range members {
		set[member] = true
	}
	return set
}

// digestsOf indexes links by run. A later one overrides an earlier.
func digestsOf(lists ...[]audit.Link) map[string]string {
	digests := map[string]string{}
	for _, l := range slices.Concat(lists...) {
		digests[l.Run] = l.Digest
	}
	return digests
}
