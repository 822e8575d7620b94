package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// subject is an enrolled machine, as a comparison needs it.
type subject struct {
	Files      *tree.Scope
	KeepWhy    []string // the reason for each of Files.Keep
	Store      tree.Store
	Workspaces []string
	Catalogue  *rules.Catalogue
	Others     *surface.Scope
	Daemon     *container.Scope // Others, with what is known of the container daemon
}

// fileFindings is the findings about files, and by the same index the changes that
// each stands for. There may be very many, so the findings are a list that a Report
// can take over.
type fileFindings struct {
	Findings []audit.Finding
	Changes  [][]tree.Change // of a file, or of all that a package installed
	Retimed  []string        // see tree.Difference
	Foreign  []tree.Foreign  // likewise
}

func (r *fileFindings) add(f audit.Finding, changes []tree.Change) {
	r.Findings = append(r.Findings, f)
	r.Changes = append(r.Changes, changes)
}

// FindFiles returns how the roots differ from their record, and adds all else that
// it learns to o. found, if not nil, hears of findings as they come.
func (s *subject) FindFiles(ctx context.Context, o *Observation, how tree.Comparison, found func(audit.Finding)) (*fileFindings, error) {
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
	if s.Others.Policy.WholeSystem || s.Files.Layers != nil {
		residue = s.byPackage(residue)
	}
	for _, kept := range diff.Kept {
		o.Kept = append(o.Kept, kept.Path)
		o.Survivors = append(o.Survivors, audit.Survivor{Name: kept.Path, Why: s.KeepWhy[kept.Glob]})
	}
	residue.Retimed, residue.Foreign = diff.Retimed, diff.Foreign
	slices.Sort(diff.Carriers)
	for _, path := range diff.Carriers {
		o.Survivors = append(o.Survivors, audit.Survivor{Name: path, Why: "a new folder around something that stays; it keeps its name, owner and time, and whether others may enter it"})
	}
	for _, entry := range diff.Foreign {
		o.Survivors = append(o.Survivors, audit.Survivor{Name: entry.Path, Why: cmp.Or(entry.Claim, "another user's, in a shared folder")})
	}
	var gaps []audit.Gap
	for _, blind := range diff.Blind {
		gaps = append(gaps, s.Gap(blind.Path, "it could not be read: "+blind.Err.Error()))
	}
	o.Learned = o.Learned || diff.Learned
	o.conclude("file", fmt.Sprintf("%d entries in %d roots", diff.Entries, len(s.Files.Roots)), len(residue.Findings), gaps)
	return residue, nil
}

// explainChanges makes a finding of each change, and of each part of an added folder.
func (s *subject) explainChanges(changes []tree.Change) *fileFindings {
	count := len(changes)
	for _, c := range changes {
		if c.Tree != nil {
			count += len(c.Tree.Parts)
		}
	}
	spare := count / 32 // so that a long list need not be copied to take in the findings about all else
	residue := &fileFindings{Findings: make([]audit.Finding, 0, count+spare), Changes: make([][]tree.Change, 0, count)}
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

// CompareSurface adds how one surface other than files differs from its record, and
// returns the change behind each finding, and the ids of all that tasks have left in the system.
func (s *subject) CompareSurface(ctx context.Context, o *Observation, on surface.Surface) (changes []surface.Change, left []string) {
	listing, err := on.List(ctx)
	if err != nil {
		o.conclude(on.Name(), "", 0, []audit.Gap{s.Gap(on.Name(), "it could not be listed: "+err.Error())})
		return nil, nil
	}
	recorded := slices.DeleteFunc(slices.Clone(s.Others.Baseline[on.Name()]), func(was surface.Item) bool { return slices.Contains(listing.Lost, was.ID) })
	changes = slices.DeleteFunc(surface.Diff(recorded, listing.Items), func(c surface.Change) bool {
		return s.Others.IsAdmins(on.Name(), *c.Item())
	})
	changed := map[string]bool{}
	for _, change := range changes {
		changed[change.Item().ID] = true
		o.Findings = append(o.Findings, s.ItemFinding(on.Name(), change))
		if !change.Item().Users {
			left = append(left, change.Item().ID)
		}
	}
	for _, item := range listing.Items {
		if item.Deferred {
			left = append(left, item.ID)
		}
		if item.Spared != "" {
			o.Survivors = append(o.Survivors, audit.Survivor{Name: item.Name, Why: item.Spared})
		} else if on.Name() == string(audit.Process) && !changed[item.ID] {
			o.Survivors = append(o.Survivors, audit.Survivor{Name: item.Name, Why: "it was running when the baseline was recorded"})
		}
	}
	for _, note := range listing.Survivors {
		o.Survivors = append(o.Survivors, audit.Survivor(note))
	}
	var gaps []audit.Gap
	for _, note := range listing.Gaps {
		gaps = append(gaps, s.Gap(note.Name, note.Why))
	}
	o.Warnings = append(o.Warnings, listing.Warnings...)
	o.conclude(on.Name(), "", len(changes), gaps)
	return changes, left
}

func (o *Observation) conclude(name, detail string, differences int, gaps []audit.Gap) {
	row := audit.Row{Name: name, Result: audit.CheckPassed, Detail: detail}
	if differences > 0 {
		row.Result, row.Detail = audit.CheckFailed, fmt.Sprint("differences: ", differences)
	} else if slices.ContainsFunc(gaps, func(g audit.Gap) bool { return !g.Acknowledged }) {
		row.Result, row.Detail = audit.CheckUnproven, "not all of it could be seen"
	}
	o.Rows, o.Gaps = append(o.Rows, row), append(o.Gaps, gaps...)
}

// Gap returns a gap, acknowledged if the policy names it.
func (s *subject) Gap(name, why string) audit.Gap {
	return audit.Gap{Name: name, Why: why, Acknowledged: slices.ContainsFunc(s.Others.Policy.Keep, func(k rules.Keep) bool {
		return k.Gap != "" && (k.Gap == name || s.Others.Matches(k.Gap, name))
	})}
}
