package proof

import (
	"context"
	"path/filepath"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/rules"
)

// The wipe must not wait long for advice, however much a task left to read.
const exposureTime = 10 * time.Second

// Exposed returns the secrets in credential and history residue. Wiping one
// does not take it back from whoever has read it.
func Exposed(ctx context.Context, s enrolment.Setup, report *audit.Report, findings []audit.Finding) []audit.Finding {
	var holders []audit.Finding
	var paths []string
	for _, f := range findings {
		if mayHoldSecrets(f) {
			holders = append(holders, f)
			if len(paths) == 0 || !pattern.Within(paths[len(paths)-1], f.Name) {
				paths = append(paths, f.Name)
			}
		}
	}
	if len(paths) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, exposureTime)
	defer cancel()
	result, err := audit.Scan(ctx, audit.ScanOptions{Paths: paths, Policy: s.ScanPolicy()})
	if err != nil {
		report.Warnings = append(report.Warnings, "credential and history residue was not all searched for secrets ("+err.Error()+"); assume that it held some")
	}
	attribute(s.ScanPolicy(), result.Findings, holders)
	return result.Findings
}

// attribute gives each secret its innermost holder. The scan has masked the
// tokens in a secret's path, so a holder goes by its masked name too.
func attribute(scan rules.Scan, secrets, holders []audit.Finding) {
	if len(secrets) == 0 {
		return
	}
	byName := make(map[string]*audit.Finding, len(holders))
	mask, err := redact.New(scan, false)
	for i, holder := range holders {
		if byName[holder.Name] = &holders[i]; err == nil {
			byName[mask.Path(holder.Name)] = &holders[i]
		}
	}
	for i := range secrets {
		secret := &secrets[i]
		secret.Detail = "exposed: rotate it"
		for path := secret.Name; len(path) > 1; path = filepath.Dir(path) {
			if holder := byName[path]; holder != nil {
				secret.Within, secret.Change = holder.Name, holder.Change
				break
			}
		}
	}
}

// shareOutcomes gives each secret the outcome of the finding that held it.
func shareOutcomes(secrets, findings []audit.Finding) []audit.Finding {
	if len(secrets) == 0 {
		return nil
	}
	at := make(map[string]int, len(findings))
	for j := range findings {
		at[findings[j].Name] = j
	}
	for i, secret := range secrets {
		if j, ok := at[secret.Within]; ok {
			secrets[i].Outcome, secrets[i].Error = findings[j].Outcome, findings[j].Error
		}
	}
	return secrets
}

func mayHoldSecrets(f audit.Finding) bool {
	hasContent := f.Change == audit.Added || f.Change == audit.Modified && f.Bytes > 0
	return f.Surface == audit.File && hasContent && (f.Kind == rules.Credential || f.Kind == rules.History)
}
