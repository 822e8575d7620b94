package scrub

import (
	"context"
	"os"

	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/undo"
)

// Removal is what Uninstall is about to remove.
type Removal struct {
	StateDir, PolicyFile string
	// Held is what scrubs have set aside and may not be a task's, newest first. Run is "" if
	// that scrub was killed; the next gives it one.
	Held []HeldPath
	// Folders hold more of that, which Undo cannot bring back: what cannot be listed, and the
	// kept files that a fresh task has displaced or could not save.
	Folders []string
}

// Holds reports whether anything would go that may be someone else's.
func (r Removal) Holds() bool { return len(r.Held)+len(r.Folders) > 0 }

// ErrHeld means that Uninstall was not allowed to destroy what is held.
var ErrHeld = fault.New("take what you want with `scrub undo RUN --to DIR`, then pass --drop-held",
	"some held files may be someone else's, so nothing was removed")

// Uninstall undoes an enrolment, damaged or not: it removes the baseline, the records, all
// that is held, a runner's hooks and, from its usual place, the policy. confirm hears of them
// first, and may stop it with an error. If the Removal Holds anything, confirm must also return
// true. The task user's files are not touched.
func Uninstall(ctx context.Context, o Options, confirm func(Removal) (dropHeld bool, err error)) error {
	return baseline.Uninstall(ctx, o.internal(), func(site enrolment.Site) error {
		removal := removalAt(site)
		dropHeld, err := confirm(removal)
		if err != nil {
			return err
		}
		if removal.Holds() && !dropHeld {
			return ErrHeld
		}
		return preset.Uninstall(site.StateDir(), site.User.Name)
	})
}

func removalAt(site enrolment.Site) Removal {
	r := Removal{StateDir: site.StateDir(), PolicyFile: site.PolicyFile}
	for _, stake := range held.AtStake(site) {
		if len(stake.Items) == 0 {
			r.Folders = append(r.Folders, stake.Folder)
		}
		for _, item := range stake.Items {
			r.Held = append(r.Held, heldPath(undo.Entry{Item: item, Run: stake.Run, At: stake.At, Whose: stake.Whose}))
		}
	}
	runs, _ := state.Runs(r.StateDir) // there may be none
	for _, run := range runs {
		layers := state.RunPath(r.StateDir, run, state.UnsavedLayers)
		if _, err := os.Lstat(layers); err == nil {
			r.Folders = append(r.Folders, layers)
		}
	}
	return r
}
