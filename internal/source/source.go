// Package source lists the places where residue lies: files, caches, scrub's own
// folder, and each surface of package surface. A finding comes with the one thing
// that can undo it, so nothing is removed by its name alone.
package source

import (
	"context"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Source is one place where residue lies.
type Source interface {
	// Look reads the place, and changes nothing in it. What it cannot read is a
	// gap, not an error.
	Look(ctx context.Context, how How) (*Observation, error)
}

// Residue acts on the findings of the Observation that it came with, by index.
type Residue interface {
	// Undo reverts the chosen findings, which are in order.
	Undo(ctx context.Context, chosen []int) (Undone, error)
	// Accept makes one finding part of a baseline.
	Accept(i int, into *Amendment) error
}

// Sweeper is a Source whose residue can act while it is being removed, so that a
// wipe must find and undo it in one motion.
type Sweeper interface {
	Sweep(ctx context.Context) []audit.Finding
}

// How says how to look.
type How struct {
	Full bool // believe no stamp and no memo
	// Quiet says that no task can be running, so that stamps may be renewed.
	Quiet bool
	// Wiping says that all that is found will be undone, under the lock.
	Wiping bool
	// Found hears of findings early, one at a time, from those sources that can tell.
	Found func(audit.Finding)
	Only  map[string]bool // see tree.Comparison
}

// Observation is what one look at a source found. A finding that is Within
// another comes after it.
type Observation struct {
	Findings []audit.Finding
	Residue  Residue
	Notes
}

// Notes is what a look learns beside findings.
type Notes struct {
	Survivors []audit.Survivor
	Gaps      []audit.Gap
	Warnings  []string
	Rows      []audit.Row // for the baseline check
	Kept      []string    // the kept paths that exist
	Learned   bool        // stamps are worth saving
	// LostFromGuard says that something is missing from a guarded root. It may
	// have been moved anywhere.
	LostFromGuard bool
}

// Add takes in another source's notes.
func (n *Notes) Add(more Notes) {
	n.Survivors = append(n.Survivors, more.Survivors...)
	n.Gaps = append(n.Gaps, more.Gaps...)
	n.Warnings = append(n.Warnings, more.Warnings...)
	n.Rows = append(n.Rows, more.Rows...)
	n.Kept = append(n.Kept, more.Kept...)
	n.Learned = n.Learned || more.Learned
	n.LostFromGuard = n.LostFromGuard || more.LostFromGuard
}

// Undone says what an Undo could not do. Only a new look shows what it did.
type Undone struct {
	Failed map[int]error   // by the finding's index
	Left   []audit.Finding // further things, inside the findings, that are still there
}

// Amendment is a baseline that is taking in findings.
type Amendment struct {
	Roots       []tree.Root               // the baseline's
	Items       map[string][]surface.Item // likewise
	FilledPipes []string                  // likewise
	Recorded    []tree.Root               // the same roots, as they are now

	accepted map[string][]surface.Change // by surface
	inSystem []*tree.Change              // accepted outside the roots
}

var errOtherBoot = fault.New("keep it in the policy, or make the change under `scrub baseline update --all -- COMMAND`",
	"the baseline is of an earlier boot, so it cannot take what belongs to this one")

// Settle gives a finding the outcome of the attempt to undo it. A failure has its cause, and its cure if it knows one.
func Settle(f audit.Finding, err error) audit.Finding {
	switch {
	case err != nil:
		f.Outcome, f.Error = audit.Failed, strings.ReplaceAll(err.Error(), "\n", "; ")
		if cure := fault.Cure(err); !strings.Contains(f.Error, cure) {
			f.Error += "; " + cure
		}
	case f.Change == audit.Added:
		f.Outcome = audit.Removed
	default:
		f.Outcome = audit.Restored
	}
	return f
}

// Traits say how a surface's residue behaves.
type Traits struct {
	// CallersOwn residue can be dropped only by whoever called scrub, and no task
	// that scrub starts inherits it.
	CallersOwn bool
	PerBoot    bool // each boot starts afresh
	System     bool // it is the admin's between tasks; see opening
}

// TraitsOf returns those of a surface.
func TraitsOf(on audit.Surface) Traits { return traits[on] }

var traits = map[audit.Surface]Traits{
	audit.Process:   {PerBoot: true},
	audit.Container: {System: true},
	audit.Mount:     {PerBoot: true, System: true},
	audit.IPC:       {PerBoot: true},
	audit.Keyring:   {PerBoot: true},
	audit.Network:   {PerBoot: true, System: true},
	audit.Unit:      {PerBoot: true, System: true},
	audit.Variable:  {PerBoot: true, CallersOwn: true},
}

// Stuck reports whether a finding is still there although it is scrub's to undo.
func Stuck(f audit.Finding) bool { return f.Remains() && !TraitsOf(f.Surface).CallersOwn }
