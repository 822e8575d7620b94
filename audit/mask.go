package audit

import (
	"slices"

	"github.com/scrub/scrub/internal/secrets"
)

// Masked returns the report without any secret that a task used as a name,
// wherever that name is quoted. Its findings are then only fit to be shown or
// stored, not to be acted on.
func (r *Report) Masked() *Report {
	masked := *r
	masked.Findings, masked.Survivors, masked.Gaps = slices.Clone(r.Findings), slices.Clone(r.Survivors), slices.Clone(r.Gaps)
	masked.Checks, masked.Warnings = slices.Clone(r.Checks), slices.Clone(r.Warnings)
	texts := []*string{&masked.Retired, &masked.Next}
	for i := range masked.Findings {
		f := &masked.Findings[i]
		texts = append(texts, &f.Name, &f.Within, &f.By, &f.Detail, &f.Error)
		if f.Surface != File { // elsewhere an identity may be the name
			texts = append(texts, &f.Identity)
		}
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
	for i := range masked.Warnings {
		texts = append(texts, &masked.Warnings[i])
	}
	secrets.MaskNames(texts...)
	return &masked
}
