package proof

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/rules"
)

// The wipe must not wait long for advice, however much a task left to read.
const exposureTime = 10 * time.Second

// mostManifests bounds the files that are read although no rule names them.
const mostManifests = 200

// Exposure is what the content of credential and history residue showed.
type Exposure struct {
	secrets []audit.Finding
	plain   map[string]*rules.Rule // by name, the findings that are no credentials after all
}

// Exposed reads credential and history residue, which must still be there. Wiping a
// secret does not take it back from whoever has read it. login is the baseline's, or nil.
func Exposed(ctx context.Context, s enrolment.Setup, login []string, report *audit.Report, findings []audit.Finding) Exposure {
	var holders []audit.Finding
	var paths []string
	manifests := 0
	for _, f := range findings {
		manifest := manifests < mostManifests && mayBeManifest(f)
		if manifest {
			manifests++
		}
		if manifest || mayHoldSecrets(f) {
			holders = append(holders, f)
			if len(paths) == 0 || !pattern.Within(paths[len(paths)-1], f.Name) {
				paths = append(paths, f.Name)
			}
		}
	}
	if len(paths) == 0 {
		return Exposure{}
	}
	ctx, cancel := context.WithTimeout(ctx, exposureTime)
	defer cancel()
	catalogue := s.Catalogue(login)
	result, err := scan.Run(ctx, scan.Options{Paths: paths, Policy: s.ScanPolicy(), Key: s.Store.FingerprintKey(), KnownAs: catalogue.Usual})
	index := &holderIndex{holders: holders, scan: s.ScanPolicy()}
	e := Exposure{secrets: index.attribute(result), plain: map[string]*rules.Rule{}}
	if err != nil {
		report.Warnings = append(report.Warnings, "credential and history residue was not all searched for secrets ("+err.Error()+"); assume that it held some")
		return e
	}
	suspect := index.suspects(result)
	for _, f := range holders {
		if rules.SometimesCredential(f.Rule) && !suspect[f.Name] && ctx.Err() == nil {
			e.plain[f.Name] = withoutSecret(ctx, catalogue, f)
		}
	}
	return e
}

// Explain returns the findings as their content explains them, and then the secrets,
// each with the outcome of the finding that held it. It takes over the list, as append does.
func (e Exposure) Explain(findings []audit.Finding) []audit.Finding {
	if len(e.secrets)+len(e.plain) == 0 {
		return findings
	}
	at := map[string]int{} // of each finding that held a secret
	for _, secret := range e.secrets {
		at[secret.Within] = -1
	}
	for i, f := range findings {
		if _, held := at[f.Name]; held {
			at[f.Name] = i
		}
		if rule := e.plain[f.Name]; rule != nil && rule.ID == f.Rule {
			findings[i].Kind, findings[i].Severity, findings[i].Risk = rule.Kind, rule.Severity, rule.Risk
		}
	}
	findings = slices.Grow(findings, len(e.secrets))
	for _, secret := range e.secrets {
		if i := at[secret.Within]; i >= 0 {
			secret.Outcome, secret.Error = findings[i].Outcome, findings[i].Error
		}
		findings = append(findings, secret)
	}
	return findings
}

// holderIndex finds holders by path. The scan has masked the tokens in the paths
// that it returns, so a holder goes by its masked name too.
type holderIndex struct {
	holders []audit.Finding
	scan    rules.Scan
	byName  map[string][]*audit.Finding // made on first use
}

// above returns the holders of a path, innermost first.
func (x *holderIndex) above(path string) (holders []*audit.Finding) {
	if x.byName == nil {
		x.byName = make(map[string][]*audit.Finding, len(x.holders))
		mask, err := redact.New(x.scan, false)
		for i, holder := range x.holders {
			x.byName[holder.Name] = append(x.byName[holder.Name], &x.holders[i])
			if err != nil {
				continue
			}
			if masked := mask.Path(holder.Name); masked != holder.Name {
				x.byName[masked] = append(x.byName[masked], &x.holders[i])
			}
		}
	}
	for ; len(path) > 1; path = filepath.Dir(path) {
		holders = append(holders, x.byName[path]...)
	}
	return holders
}

// attribute returns a scan's secrets, each with its innermost holder. A hint is
// one if the catalogue names its very file, which then is no mere source.
func (x *holderIndex) attribute(result scan.Result) []audit.Finding {
	secrets := slices.Clone(result.Findings)
	for _, hint := range result.Hints {
		if holders := x.above(hint.Name); len(holders) > 0 && holders[0].Name == hint.Name && holders[0].Kind == rules.Credential {
			hint.Severity, hint.Risk = rules.High, holders[0].Risk
			secrets = append(secrets, hint)
		}
	}
	secrets = slices.DeleteFunc(secrets, func(secret audit.Finding) bool { // of a file that no rule names, only what is certain counts
		holders := x.above(secret.Name)
		return len(holders) == 1 && !mayHoldSecrets(*holders[0]) && secret.Severity != rules.Critical
	})
	for i := range secrets {
		secret := &secrets[i]
		secret.Detail = audit.Exposed
		if holders := x.above(secret.Name); len(holders) > 0 {
			secret.Within, secret.Change = holders[0].Name, holders[0].Change
		}
	}
	return secrets
}

// suspects names the holders in which a scan found anything, or that it could not read in full.
func (x *holderIndex) suspects(result scan.Result) map[string]bool {
	paths := slices.Clone(result.Unread)
	for _, f := range slices.Concat(result.Findings, result.Hints) {
		paths = append(paths, f.Name)
	}
	suspect := map[string]bool{}
	for _, path := range paths {
		for _, holder := range x.above(path) {
			suspect[holder.Name] = true
		}
	}
	return suspect
}

func mayHoldSecrets(f audit.Finding) bool {
	hasContent := f.Change == audit.Added || f.Change == audit.Modified && f.Bytes > 0
	return f.Surface == audit.File && hasContent && (f.Kind == rules.Credential || f.Kind == rules.History)
}

// mayBeManifest reports whether a finding is one file that could be a Kubernetes Secret
// or a kubeconfig, which can have any name.
func mayBeManifest(f audit.Finding) bool {
	const largest = 1 << 20
	single := f.Surface == audit.File && f.Change != audit.Deleted && f.Files == 0
	small := 0 < f.Bytes && f.Bytes <= largest
	return single && small && !mayHoldSecrets(f) && slices.Contains([]string{".yaml", ".yml"}, filepath.Ext(f.Name))
}
