package source

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/internal/source/cache"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/taskinit"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/rules"
)

// stateFolder is the source for what lies in scrub's own folder and is not
// scrub's. Where tasks cannot write there it has no findings, and a wipe removes
// only what a killed scrub has left.
type stateFolder struct{ *Set }

func (s stateFolder) Look(context.Context, How) (*Observation, error) {
	seen := &Observation{}
	unknown, err := s.e.Store.Unknown(s.e.Baseline, s.e.Boot)
	if err != nil {
		seen.Gaps = append(seen.Gaps, s.Gap(s.e.StateDir(), "it could not be read: "+err.Error()))
	}
	unknown = slices.DeleteFunc(unknown, func(path string) bool {
		return slices.ContainsFunc(append(s.e.RulesFiles(), s.e.PolicyFile), func(file string) bool { return pattern.Within(path, file) })
	})
	residue := stateResidue{store: s.e.Store, held: held.Of(s.e)}
	if s.e.Trusted() {
		residue.leftovers = slices.DeleteFunc(unknown, func(path string) bool { return !s.e.Store.IsLeftover(path) })
		for _, path := range trash.Waiting(s.e.Store) {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: path, Why: "residue that is out of every task's reach, and waits to be deleted"})
		}
	} else {
		residue.found = slices.Concat(unknown, s.strays())
	}
	seen.Survivors = append(seen.Survivors, held.Of(s.e).Survivors()...)
	for _, path := range residue.found {
		seen.Findings = append(seen.Findings, audit.Finding{
			Surface: audit.File, Name: path, Change: audit.Added, Outcome: audit.Found,
			Kind: rules.Persistence, Severity: rules.High, Rule: "scrub-state",
			Risk: "scrub's own folder outlives every scrub, so a file left in it reaches the next task.",
		})
	}
	for _, pack := range s.e.Copies().Resized() {
		seen.Rows = append(seen.Rows, DamagedPack(pack))
	}
	seen.Residue = residue
	return seen, nil
}

// DamagedPack is the row for stored copies that cannot be trusted.
func DamagedPack(path string) audit.Row {
	return audit.Row{Name: path, Result: audit.CheckUnproven, Detail: "these stored copies are damaged; see `scrub baseline check`"}
}

// strays returns the paths among the runs, saved versions, pins, reserve and unshipped
// archives that scrub did not write, or that it should have dropped.
func (s stateFolder) strays() (paths []string) {
	// check adds a folder's entries that are not known, or the folder if it is none.
	check := func(folder string, known func(os.DirEntry) bool) (isFolder bool) {
		info, err := os.Lstat(folder)
		if err != nil {
			return false
		}
		entries, err := os.ReadDir(folder + "/") // the slash keeps a pipe from being opened
		if err != nil || !info.IsDir() {
			paths = append(paths, folder)
			return false
		}
		for _, entry := range entries {
			if !known(entry) {
				paths = append(paths, filepath.Join(folder, entry.Name()))
			}
		}
		return true
	}
	store := s.e.Store
	runs, _ := state.Runs(s.e.StateDir()) // if they cannot be listed, their folder is a stray
	if check(store.Path(state.RunsFolder), func(e os.DirEntry) bool { return slices.Contains(runs, e.Name()) }) {
		for _, run := range runs {
			whole := !s.e.RecordsLeak() || s.tasks.OwnsRun(run)
			check(state.RunPath(s.e.StateDir(), run, ""), func(e os.DirEntry) bool { return belongsToRun(e, whole) })
		}
	}
	paths = append(paths, s.e.Saved().Strays()...)
	if check(store.Path(state.HeldFolder), func(os.DirEntry) bool { return true }) {
		paths = append(paths, held.Of(s.e).Strays()...)
	}
	check(store.Path(state.UnshippedFolder), handover.IsArchive)
	check(store.Path(state.ImagesFolder), container.IsCopy)
	check(store.Path(state.ReserveFolder), store.IsReserve)
	check(store.Path(state.TrashFolder), func(os.DirEntry) bool { return false })
	check(store.Path(state.ViewsFolder), func(e os.DirEntry) bool { return s.tasks.OwnsView(e.Name()) })
	now, _ := s.e.Scope() // a pin's name does not depend on the mounts
	check(store.Path(pinsFolder), func(e os.DirEntry) bool {
		return e.Type().IsRegular() && slices.ContainsFunc(cachesOf(s.e, now, s.e.Policy.Cache), func(c cache.Cache) bool { return c.PinName() == e.Name() })
	})
	return paths
}

type stateResidue struct {
	store            *state.Dir
	held             held.Store
	found, leftovers []string
}

func (r stateResidue) Undo(ctx context.Context, chosen []int) (Undone, error) {
	for _, path := range r.leftovers {
		_ = r.store.Remove(ctx, path) // no task can read it
	}
	failed := map[int]error{}
	if len(chosen) > 0 { // among them is all that was held before tasks could read it
		if err := r.held.Seal(ctx); err != nil {
			return Undone{}, err
		}
	}
	for _, i := range chosen {
		failed[i] = r.store.Remove(ctx, r.found[i])
	}
	return Undone{Failed: failed}, nil
}

func (r stateResidue) Accept(i int, _ *Amendment) error {
	return fault.New("scrub it instead", "%s lies in scrub's own folder, which no baseline covers", r.found[i])
}

func belongsToRun(e os.DirEntry, whole bool) bool {
	switch e.Name() {
	case state.ReceiptFile, state.SealedOutputs, state.ReportFile + seal.Suffix, state.JournalFile + seal.Suffix, state.EventsFile + seal.Suffix:
		return e.Type().IsRegular()
	case state.JournalFile, state.ReportFile, state.EventsFile, state.NeedlesFile:
		return whole && e.Type().IsRegular()
	case state.OutputsFolder, state.IncompleteOutputs, state.EvidenceFolder:
		return whole
	case taskinit.SocketName:
		return whole && e.Type() == os.ModeSocket
	case state.UnsavedLayers: // it holds only what was to outlive its task
		return e.IsDir()
	}
	return false
}
