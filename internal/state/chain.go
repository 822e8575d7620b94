package state

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

// Each finished receipt names the one that was finished before it, with the SHA-256 of
// that one's file. The chain's note names the latest.

const chainNote Note = "chain.json"

type chain struct {
	Head   audit.Link `json:"head"`
	Before audit.Link `json:"before"` // what the head's receipt names
	First  string     `json:"first"`  // earlier runs were written without a chain
	Pruned string     `json:"pruned"` // the highest run that retention has removed
}

// latest passes over a head whose receipt a crash has kept from being written.
func (c *chain) latest(d *Dir) audit.Link {
	r, err := ReadReceipt(d.path, c.Head.Run)
	if c.Head.Run != "" && err == nil && r.Previous == nil {
		return c.Before
	}
	return c.Head
}

// IsHead reports whether a run's receipt is the last in the chain, or there is none.
func (d *Dir) IsHead(run string) bool {
	head := ReadNote[chain](d, chainNote).Head.Run
	return head == run || head == ""
}

// Seal stores a finished receipt as the last in the chain, durably. It may replace the last.
func (d *Dir) Seal(r *audit.Receipt) error {
	c := ReadNote[chain](d, chainNote)
	previous := c.latest(d)
	if previous.Run == r.Run {
		previous = c.Before
	}
	r.Version, r.Previous = RecordVersion, &previous
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	c.Head, c.Before = audit.Link{Run: r.Run, Digest: fmt.Sprintf("%x", sha256.Sum256(data))}, previous
	if c.First == "" {
		c.First = r.Run
	}
	if err := errors.Join(os.MkdirAll(RunPath(d.path, r.Run, ""), 0o700), WriteNote(d, chainNote, c)); err != nil {
		return err
	}
	return atomicfile.Write(RunPath(d.path, r.Run, ReceiptFile), FileMode, data)
}

// NotePruning records that a run is about to be removed, with the older ones.
func (d *Dir) NotePruning(run string) error {
	c := ReadNote[chain](d, chainNote)
	if runNumber(run) > runNumber(c.Pruned) {
		c.Pruned = run
	}
	return WriteNote(d, chainNote, c)
}

// CheckChain follows the receipts back from the head.
func (d *Dir) CheckChain() (audit.Chain, error) {
	runs, err := Runs(d.path)
	if err != nil {
		return audit.Chain{}, err
	}
	c := ReadNote[chain](d, chainNote)
	found := audit.Chain{Schema: audit.Schema, Head: c.latest(d), Faults: []string{}}
	reached, broken := map[string]bool{}, false
	for link := found.Head; link.Run != "" && !reached[link.Run]; {
		reached[link.Run] = true
		r, digest, err := d.readSealed(link.Run)
		if errors.Is(err, fs.ErrNotExist) && runNumber(link.Run) <= runNumber(c.Pruned) {
			break
		}
		if errors.Is(err, fs.ErrNotExist) {
			found.Faults = append(found.Faults, "the receipt of run "+link.Run+" is missing")
		} else if digest != link.Digest {
			found.Faults = append(found.Faults, "the receipt of run "+link.Run+" has been changed")
		}
		if broken = err != nil || r.Previous == nil; broken {
			break
		}
		found.Receipts, link = found.Receipts+1, *r.Previous
	}
	for _, run := range runs {
		r, _, err := d.readSealed(run)
		switch {
		case reached[run], err == nil && r.Ended.IsZero():
		case err == nil && r.Previous == nil && (c.First == "" || runNumber(run) < runNumber(c.First)):
			found.Unchained++
		case err == nil && r.Previous != nil && c.Pruned != "" && !broken && d.endedBefore(&r, reached):
			found.Unchained++ // a task that overlapped it, and has been pruned, was its link
		case !broken:
			found.Faults = append(found.Faults, "the receipt of run "+run+" is not in the chain")
		}
	}
	found.Intact = len(found.Faults) == 0
	return found, nil
}

func (d *Dir) endedBefore(r *audit.Receipt, runs map[string]bool) bool {
	for run := range runs {
		if other, err := ReadReceipt(d.path, run); err == nil && !r.Ended.Before(other.Ended) {
			return false
		}
	}
	return true
}

func (d *Dir) readSealed(run string) (r audit.Receipt, digest string, err error) {
	if !ValidRun(run) {
		return r, "", fs.ErrNotExist
	}
	f, err := OpenRecord(RunPath(d.path, run, ReceiptFile), os.O_RDONLY)
	if err != nil {
		return r, "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxRecord))
	return r, fmt.Sprintf("%x", sha256.Sum256(data)), errors.Join(err, json.Unmarshal(data, &r))
}
