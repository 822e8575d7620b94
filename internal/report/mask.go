package report

import (
	"bytes"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/secrets"
)

// Masked returns the report without any secret that a task used as a name. Its
// findings are then only fit to be shown, not to be acted on.
func Masked(r *audit.Report) *audit.Report {
	masked := *r
	masked.Findings, masked.Survivors, masked.Gaps = slices.Clone(r.Findings), slices.Clone(r.Survivors), slices.Clone(r.Gaps)
	var names []*string
	for i := range masked.Findings {
		f := &masked.Findings[i]
		names = append(names, &f.Name, &f.Within, &f.By)
		if f.Surface != audit.File { // elsewhere an identity may be the name
			names = append(names, &f.Identity)
		}
	}
	for i := range masked.Survivors {
		names = append(names, &masked.Survivors[i].Name)
	}
	for i := range masked.Gaps {
		names = append(names, &masked.Gaps[i].Name)
	}
	// Setting up the scanner takes longer than a small audit, and a token
	// needs a longish word.
	names = slices.DeleteFunc(names, func(name *string) bool {
		return !slices.ContainsFunc(strings.Split(*name, "/"), func(word string) bool { return len(word) >= shortestSecret })
	})
	for batch := range slices.Chunk(names, 256) {
		maskNames(batch)
	}
	return &masked
}

const shortestSecret = 16

// maskNames scans names together, since hardly any holds a secret.
func maskNames(names []*string) {
	scanner, err := secrets.New(secrets.Config{})
	if err != nil {
		return // only a file of extra rules can be at fault
	}
	var all []byte
	for _, name := range names {
		all = append(all, *name+"\n"+strings.ReplaceAll(*name, "/", "\n")+"\n"...)
	}
	if bytes.Equal(scanner.Mask(all), all) {
		return
	}
	for _, name := range names {
		*name = scanner.MaskPath(*name)
	}
}
