package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Subject is an enrolled machine, as a comparison needs it. It serves
// scrub.Machine; other programs use that.
type Subject struct {
	Files      *tree.Scope
	KeepWhy    []string // the reason for each of Files.Keep
	Store      tree.Store
	Workspaces []string
	Catalogue  *rules.Catalogue
	Others     *surface.Scope
}

// Residue is a finding together with what undoes it.
type Residue struct {
	Finding
	Changes []tree.Change   // of a file, or of all that a package installed
	On      surface.Surface // of anything else, with Item
	Item    surface.Change
}

// Observation is what one look at the machine found. A finding that is Within
// another comes after it.
type Observation struct {
	Residue   []Residue
	Survivors []Survivor
	Gaps      []Gap
	Warnings  []string
	Rows      []Row    // for the baseline check, one a surface
	Kept      []string // the kept paths that exist
	Retimed   []string // see tree.Difference
	Learned   bool     // stamps are worth saving
}

// FileResidue is the findings about files, and by the same index the changes that
// each stands for. There may be very many, so the findings are a list that a Report
// can take over. It serves scrub.Machine, as Subject does.
type FileResidue struct {
	Findings []Finding
	Changes  [][]tree.Change // of a file, or of all that a package installed
}

func (r *FileResidue) add(f Finding, changes []tree.Change) {
	r.Findings = append(r.Findings, f)
	r.Changes = append(r.Changes, changes)
}

// FindFiles returns how the roots differ from their record, and adds all else that
// it learns to o. found, if not nil, hears of findings as they come.
func (s *Subject) FindFiles(ctx context.Context, o *Observation, how tree.Comparison, found func(Finding)) (*FileResidue, error) {
	how.Rule = func(abs string) string {
		if rule := s.Catalogue.File(abs); rule != nil {
			return rule.ID
		}
		return ""
	}
	if found != nil {
		how.Found = func(c tree.Change) { found(s.fileFinding(&c)) }
	}
	diff, err := tree.Compare(ctx, s.Files, how)
	if err != nil {
		return nil, err
	}
	residue := s.explainChanges(diff.Changes)
	if s.Others.Policy.WholeSystem {
		residue = s.byPackage(residue)
	}
	for _, kept := range diff.Kept {
		o.Kept = append(o.Kept, kept.Path)
		o.Survivors = append(o.Survivors, Survivor{kept.Path, s.KeepWhy[kept.Glob]})
	}
	o.Retimed = append(o.Retimed, diff.Retimed...)
	slices.Sort(diff.Carriers)
	for _, path := range diff.Carriers {
		o.Survivors = append(o.Survivors, Survivor{path, "a new folder around something that stays; it keeps its name, owner and time, and whether others may enter it"})
	}
	for _, entry := range diff.Foreign {
		o.Survivors = append(o.Survivors, Survivor{entry.Path, cmp.Or(entry.Claim, "another user's, in a shared folder")})
	}
	if open := slices.DeleteFunc(diff.Foreign, func(entry tree.Foreign) bool { return !entry.Open }); len(open) > 0 {
		o.Warnings = append(o.Warnings, fmt.Sprintf("other users' files that tasks can write to stay, and the verdict says nothing of them: %d, such as %s", len(open), open[0].Path))
	}
	var gaps []Gap
	for _, blind := range diff.Blind {
		gaps = append(gaps, s.Gap(blind.Path, "it could not be read: "+blind.Err.Error()))
	}
	o.Learned = o.Learned || diff.Learned
	o.conclude("file", fmt.Sprintf("%d entries in %d roots", diff.Entries, len(s.Files.Roots)), len(residue.Findings), gaps)
	return residue, nil
}

// explainChanges makes a finding of each change, and of each part of an added folder.
func (s *Subject) explainChanges(changes []tree.Change) *FileResidue {
	count := len(changes)
	for _, c := range changes {
		if c.Tree != nil {
			count += len(c.Tree.Parts)
		}
	}
	spare := count / 32 // so that a long list need not be copied to take in the findings about all else
	residue := &FileResidue{make([]Finding, 0, count+spare), make([][]tree.Change, 0, count)}
	for i := range changes {
		c := &changes[i]
		residue.add(s.fileFinding(c), changes[i:i+1:i+1])
		if c.Tree == nil {
			continue
		}
		for _, part := range c.Tree.Parts {
			inner := []tree.Change{{Root: c.Root, Path: part.Path, Seen: part.Seen}}
			finding := s.fileFinding(&inner[0])
			finding.Within = c.Path
			residue.add(finding, inner)
		}
	}
	return residue
}

// CompareSurface adds how one surface other than files differs from its record.
func (s *Subject) CompareSurface(ctx context.Context, o *Observation, on surface.Surface) {
	listing, err := on.List(ctx)
	if err != nil {
		o.conclude(on.Name(), "", 0, []Gap{s.Gap(on.Name(), "it could not be listed: "+err.Error())})
		return
	}
	changes := surface.Diff(s.Others.Baseline[on.Name()], listing.Items)
	changed := map[string]bool{}
	for _, change := range changes {
		changed[change.Item().ID] = true
		o.Residue = append(o.Residue, Residue{Finding: s.ItemFinding(on.Name(), change), On: on, Item: change})
	}
	for _, item := range listing.Items {
		if item.Spared != "" {
			o.Survivors = append(o.Survivors, Survivor{item.Name, item.Spared})
		} else if on.Name() == string(Process) && !changed[item.ID] {
			o.Survivors = append(o.Survivors, Survivor{item.Name, "it was running when the baseline was recorded"})
		}
	}
	for _, note := range listing.Survivors {
		o.Survivors = append(o.Survivors, Survivor(note))
	}
	var gaps []Gap
	for _, note := range listing.Gaps {
		gaps = append(gaps, s.Gap(note.Name, note.Why))
	}
	o.Warnings = append(o.Warnings, listing.Warnings...)
	o.conclude(on.Name(), "", len(changes), gaps)
}

func (o *Observation) conclude(name, detail string, differences int, gaps []Gap) {
	row := Row{Name: name, Result: CheckPassed, Detail: detail}
	if differences > 0 {
		row.Result, row.Detail = CheckFailed, fmt.Sprint("differences: ", differences)
	} else if slices.ContainsFunc(gaps, func(g Gap) bool { return !g.Acknowledged }) {
		row.Result, row.Detail = CheckUnproven, "not all of it could be seen"
	}
	o.Rows, o.Gaps = append(o.Rows, row), append(o.Gaps, gaps...)
}

// Gap returns a gap, acknowledged if the policy names it.
func (s *Subject) Gap(name, why string) Gap {
	return Gap{name, why, slices.ContainsFunc(s.Others.Policy.Keep, func(k rules.Keep) bool {
		return k.Gap != "" && (k.Gap == name || s.Others.Matches(k.Gap, name))
	})}
}

// Findings returns the residue's findings.
func (o *Observation) Findings() []Finding {
	findings := make([]Finding, len(o.Residue))
	for i := range o.Residue {
		findings[i] = o.Residue[i].Finding
	}
	return findings
}
