package report

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/rules"
)

// These types are the part of SARIF 2.1.0 that scrub writes. go-sarif would set
// up its schema validator at every start; here only the tests pay for one.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver sarifDriver `json:"driver"`
		} `json:"tool"`
		Invocations []sarifInvocation `json:"invocations"`
		Results     []sarifResult     `json:"results"`
		Properties  map[string]string `json:"properties"`
	}
	sarifDriver struct {
		Name    string      `json:"name"`
		Version string      `json:"version,omitempty"`
		Rules   []sarifRule `json:"rules"`
	}
	sarifRule struct {
		ID               string            `json:"id"`
		ShortDescription sarifMessage      `json:"shortDescription"`
		FullDescription  sarifMessage      `json:"fullDescription"`
		Help             sarifMessage      `json:"help"`
		Properties       map[string]string `json:"properties,omitempty"`
	}
	sarifInvocation struct {
		Successful    bool                `json:"executionSuccessful"`
		ExitCode      int                 `json:"exitCode"`
		Notifications []sarifNotification `json:"toolExecutionNotifications,omitempty"`
	}
	sarifNotification struct {
		Level   level        `json:"level"`
		Message sarifMessage `json:"message"`
	}
	sarifResult struct {
		RuleID       string            `json:"ruleId"`
		RuleIndex    int               `json:"ruleIndex"`
		Level        level             `json:"level"`
		Message      sarifMessage      `json:"message"`
		Locations    []sarifLocation   `json:"locations"`
		Fingerprints map[string]string `json:"partialFingerprints,omitempty"`
		Properties   map[string]string `json:"properties,omitempty"`
	}
	sarifLocation struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region struct {
				StartLine int `json:"startLine"`
			} `json:"region"`
		} `json:"physicalLocation"`
	}
	sarifMessage struct {
		Text string `json:"text"`
	}
)

// mostResults is all that GitHub takes in one run.
const mostResults = 25_000

var sarifHelp = sarifMessage{"On the machine, `scrub log last` shows this scrub, and `scrub tui` what is there now."}

func newSARIF(v *renderer) *sarifLog {
	run := sarifRun{
		Invocations: []sarifInvocation{{Successful: v.exit != exitUnproven, ExitCode: v.exit}},
		Results:     []sarifResult{},
		Properties:  map[string]string{"verdict": string(v.Verdict()), "next": escape.Text(v.next())},
	}
	for _, warning := range v.Warnings {
		run.Invocations[0].Notifications = append(run.Invocations[0].Notifications, sarifNotification{levelWarning, sarifText(warning)})
	}
	driver := sarifDriver{Name: "scrub", Version: v.Version, Rules: []sarifRule{}}
	indexOf := map[string]int{}
	alerts := v.alerts()
	if len(alerts) > mostResults {
		rank := func(a alert) int { return slices.Index([]level{levelError, levelWarning, levelNote}, a.level) }
		slices.SortStableFunc(alerts, func(a, b alert) int { return rank(a) - rank(b) })
		notice := sarifText(fmt.Sprintf("only the worst %d of %d results are listed; --format json has all", mostResults, len(alerts)))
		run.Invocations[0].Notifications = append(run.Invocations[0].Notifications, sarifNotification{levelWarning, notice})
		alerts = alerts[:mostResults]
	}
	for _, a := range alerts {
		id := escape.Text(a.rule)
		if _, known := indexOf[id]; !known {
			indexOf[id] = len(driver.Rules)
			driver.Rules = append(driver.Rules, sarifRule{id, sarifText(a.about), sarifText(a.about), sarifHelp, securitySeverity(a.finding)})
		}
		result := sarifResult{RuleID: id, RuleIndex: indexOf[id], Level: a.level, Message: sarifText(a.text), Locations: []sarifLocation{locate(a)}}
		if f := a.finding; f != nil {
			result.Properties = map[string]string{
				"surface": string(f.Surface), "change": string(f.Change), "kind": string(f.Kind),
				"severity": string(f.Severity), "outcome": string(f.Outcome),
			}
			if !v.CountsOnly {
				sum := sha256.Sum256([]byte(strings.Join([]string{a.place, f.Name, f.Rule, f.Fingerprint}, "\x00")))
				hash := hex.EncodeToString(sum[:16])
				result.Fingerprints = map[string]string{"finding/v1": hash, "primaryLocationLineHash": hash + ":1"} // GitHub reads only the second
			}
		}
		run.Results = append(run.Results, result)
	}
	run.Tool.Driver = driver
	return &sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []sarifRun{run}}
}

// sarifText keeps SARIF's own markup out of a message: {0} is a placeholder
// and [text](target) a link.
func sarifText(text string) sarifMessage {
	return sarifMessage{sarifMarkup.Replace(escape.Text(text))}
}

var sarifMarkup = strings.NewReplacer("{", "{{", "}", "}}", "](", `]\x28`)

// securitySeverity gives the score by which GitHub ranks a rule's alerts.
func securitySeverity(f *audit.Finding) map[string]string {
	if f == nil || f.Severity.Rank() == 0 {
		return nil
	}
	score := map[rules.Severity]string{rules.Low: "2.0", rules.Medium: "5.5", rules.High: "8.0", rules.Critical: "9.5"}
	return map[string]string{"security-severity": score[f.Severity]}
}

// locate gives a file its URI. GitHub refuses a result without one, so anything
// else gets a relative name such as "process/sleep".
func locate(a alert) sarifLocation {
	var location sarifLocation
	uri := a.place + "/" + url.PathEscape(a.name)
	if a.place == string(audit.File) {
		parts := strings.Split(a.name, "/")
		for i, part := range parts {
			parts[i] = strings.ReplaceAll(url.PathEscape(part), ":", "%3A")
		}
		uri = strings.Join(parts, "/")
		if strings.HasPrefix(uri, "/") {
			uri = "file://" + uri
		}
	}
	location.Physical.Artifact.URI = uri
	location.Physical.Region.StartLine = 1 // GitHub requires a region
	if a.finding != nil {
		location.Physical.Region.StartLine = max(a.finding.Line, 1)
	}
	return location
}
