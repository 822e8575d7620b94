package held

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// How much is read for secrets, beyond what the rules name. A failed task's files are worth a wait.
const (
	quickScan  = 2 << 20
	longerScan = 256 << 20
	scanTime   = 10 * time.Second
)

// findCredentials returns the paths, at or below the doomed ones, that hold a task's
// credentials: those that the rules name as such, and those in which a scan finds a secret.
// Where a scan fails, what the rules suspect counts. The list is in order of cost.
func (h *Holder) findCredentials(ctx context.Context, w Wipe, all []Doomed) map[string]bool {
	byPath := make(map[string]Doomed, len(all))
	for _, d := range all {
		byPath[d.Path] = d
	}
	found, toScan := map[string]bool{}, map[string]string{} // by where each lies, its path
	var suspects []string
	for _, f := range w.Findings {
		d, doomed := byPath[cmp.Or(f.Within, f.Name)]
		switch {
		case !doomed || d.Kind != Whole || !pattern.Within(d.Path, f.Name):
		case f.Kind == rules.Credential && !rules.SometimesCredential(f.Rule):
			found[f.Name] = true
		case f.Kind == rules.Credential || f.Kind == rules.History:
			toScan[d.source()+f.Name[len(d.Path):]] = f.Name
			suspects = append(suspects, f.Name)
		}
	}
	budget := int64(quickScan)
	if h.outcome == Failed {
		budget = longerScan
	}
	for _, d := range all {
		if d.Kind == Whole && !found[d.Path] && d.cost() <= budget {
			budget -= d.cost()
			toScan[d.source()] = d.Path
		}
	}
	holders, whole := h.scan(ctx, toScan)
	if !whole {
		holders = append(holders, suspects...)
	}
	for _, path := range holders {
		found[path] = true
	}
	return found
}

// scan returns the files that hold a secret, and whether it could read all.
func (h *Holder) scan(ctx context.Context, places map[string]string) (paths []string, whole bool) {
	if len(places) == 0 {
		return nil, true
	}
	ctx, cancel := context.WithTimeout(ctx, scanTime)
	defer cancel()
	var tops []string
	for _, place := range slices.Sorted(maps.Keys(places)) {
		if len(tops) == 0 || !pattern.Within(tops[len(tops)-1], place) {
			tops = append(tops, place)
		}
	}
	e := h.store.e
	result, err := scan.Run(ctx, scan.Options{Paths: tops, Policy: e.ScanPolicy(), KnownAs: e.Catalogue(e.Baseline.Login).Usual})
	var files []string
	for _, f := range result.Findings {
		files = append(files, f.Name)
	}
	for _, top := range tops {
		files = append(files, h.given.HoldersOfTokens(ctx, top)...)
	}
	for _, file := range files {
		for place := file; place != "/"; place = filepath.Dir(place) {
			if path, ok := places[place]; ok {
				paths = append(paths, path+nearestEntry(file, place)[len(place):])
				break
			}
		}
	}
	return paths, err == nil
}

// nearestEntry returns the file that a finding of the scan lies in. Its name may go on into
// an archive, or have a secret masked, and then a folder above stands for it.
func nearestEntry(name, top string) string {
	for ; name != top; name = filepath.Dir(name) {
		if _, err := tree.Look(name); err == nil {
			break
		}
	}
	return name
}
