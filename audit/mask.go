package audit

import (
	"slices"

	"github.com/scrub/scrub/internal/mask"
)

// Masked returns the report without any secret that a task used as a name,
// wherever that name is quoted. Its findings are then only fit to be shown or
// stored, not to be acted on.
func (r *Report) Masked() *Report {
	masked := *r
	masked.Findings, masked.Survivors, masked.Gaps = slices.Clone(r.Findings), slices.Clone(r.Survivors), slices.Clone(r.Gaps)
	masked.Checks, masked.Warnings = slices.Clone(r.Checks), slices.Clone(r.Warnings)
	const textsOfAFinding = 7
	texts := append(make([]*string, 0, textsOfAFinding*len(r.Findings)), &masked.Retired, &masked.Next)
	masked.AtRisk, masked.Keeps, masked.ForAnyone = slices.Clone(r.AtRisk), slices.Clone(r.Keeps), slices.Clone(r.ForAnyone)
	masked.LeftOut, masked.Unnamed = slices.Clone(r.LeftOut), slices.Clone(r.Unnamed)
	for _, findings := range [][]Finding{masked.Findings, masked.AtRisk, masked.LeftOut, masked.Unnamed} {
		for i := range findings {
			f := &findings[i]
			texts = append(texts, &f.Name, &f.Within, &f.By, &f.Detail, &f.Error, &f.Service)
			if f.Surface != File { // elsewhere an identity may be the name
				texts = append(texts, &f.Identity)
			}
		}
	}
	for i := range masked.Keeps {
		masked.Keeps[i].Paths = slices.Clone(r.Keeps[i].Paths)
		texts = append(texts, each(masked.Keeps[i].Paths)...)
	}
	for i := range masked.Survivors {
		texts = append(texts, &masked.Survivors[i].Name, &masked.Survivors[i].Why)
	}
	for i := range masked.Gaps {
		texts = append(texts, &masked.Gaps[i].Name, &masked.Gaps[i].Why)
	}
	for i := range masked.Checks {
		check := &masked.Checks[i]
		check.Rows, texts = slices.Clone(check.Rows), append(texts, &check.Detail)
		for j := range check.Rows {
			texts = append(texts, &check.Rows[j].Name, &check.Rows[j].Detail)
		}
	}
	mask.Names(append(texts, slices.Concat(each(masked.Warnings), each(masked.ForAnyone))...)...)
	return &masked
}

func each(list []string) (texts []*string) {
	for i := range list {
		texts = append(texts, &list[i])
	}
	return texts
}
