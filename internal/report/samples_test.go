package report

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

var (
	formats = []Format{Text, JSON, SARIF, JUnit, Markdown}
	noon    = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
)

func file(name string, kind rules.Kind, severity rules.Severity, outcome audit.Outcome) audit.Finding {
	return audit.Finding{Surface: audit.File, Name: name, Change: audit.Added, Kind: kind, Severity: severity, Rule: string(kind), Outcome: outcome}
}

func check(name string, result audit.Result) audit.Check {
	return audit.Check{Name: name, Result: result}
}

// sample is a scrub that met a little of everything.
func sample() *audit.Report {
	tree := file("/workspace/app", rules.Workspace, rules.Medium, audit.Removed)
	tree.Files, tree.Bytes = 1204, 48<<20
	stuck := file("/workspace/out/root-owned", rules.Workspace, rules.Medium, audit.Failed)
	stuck.Error = "permission denied"
	token := file("/home/ci/.netrc", rules.Credential, rules.Critical, audit.Removed)
	token.Rule, token.Line, token.Fingerprint = "github-pat", 3, "5f1c09aa7be2d410"
	notes := file("/srv/CLAUDE.md", rules.AgentMemory, rules.High, audit.Found)
	notes.Rule, notes.Risk = "claude-memory", "Claude Code loads these notes into the next task."
	notes.By, notes.At = "node", noon.Add(-time.Minute)
	profile := file("/home/ci/.bashrc", rules.Persistence, rules.High, audit.Restored)
	profile.Change, profile.Detail = audit.Modified, "content"
	daemon := audit.Finding{Surface: audit.Process, Name: "sleep (4242)", Change: audit.Added, Kind: rules.Runtime, Severity: rules.High, Rule: "process", Outcome: audit.Removed}
	return &audit.Report{
		Command: "verify", User: "ci", Started: noon, Seconds: 0.25, Digest: "9d2c", Recorded: noon.Add(-48 * time.Hour),
		Findings: []audit.Finding{file("/tmp/caf\xe9", rules.Temp, rules.Low, audit.Removed), tree, stuck, daemon, profile, notes, token},
		Checks: []audit.Check{
			{Name: audit.BaselineCheck, Result: audit.CheckFailed, Detail: "2 differences"},
			verdict.Check(audit.BackToBackCheck, []audit.Row{
				{Name: "workspace", Result: audit.CheckPassed, Marker: &audit.Marker{Planted: true, SeenBefore: true}},
				{Name: "shell history", Result: audit.CheckFailed, Marker: &audit.Marker{Planted: true, SeenBefore: true, SeenAfter: true}},
				{Name: "keyring", Result: audit.CheckUnproven, Detail: "quota exceeded", Marker: &audit.Marker{}},
				{Name: "ssh-agent", Result: audit.NotApplicable, Detail: "not installed", Marker: &audit.Marker{}},
			}),
			verdict.Check(audit.GitleaksCheck, []audit.Row{{Name: "control", Result: audit.CheckPassed}}),
		},
		Survivors: []audit.Survivor{{Name: "/home/ci/agent/logs", Why: "the agent's own logs"}},
		Gaps:      []audit.Gap{{Name: "sudo", Why: "jobs install packages", Acknowledged: true}, {Name: "/mnt/nfs", Why: "a network mount"}},
		Warnings:  []string{"a spared shell holds its history"},
	}
}

// tainted is the sample with text in every string that a task might reach. It
// goes by type, so it also fills a field that is added later.
func tainted(text string) *audit.Report {
	r := sample()
	var fill func(v reflect.Value, field string)
	fill = func(v reflect.Value, field string) {
		switch {
		case v.Kind() == reflect.Slice:
			for _, item := range v.Seq2() {
				fill(item, field)
			}
		case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
			for f, value := range v.Fields() {
				fill(value, v.Type().Name()+"."+f.Name)
			}
		case v.Type() == reflect.TypeFor[string]():
			switch field {
			case "Report.Command", "Report.User", "Report.Digest", "Report.Run", "Check.Name", "Finding.Rule":
			default:
				v.SetString(text)
			}
		}
	}
	fill(reflect.ValueOf(r).Elem(), "")
	return r
}

var hostile = []string{
	"x\n::error::pwned", "::set-env name=A::pwned", "x ##[error]pwned ##vso[task.x]", "x%0A::error::pwned",
	"\x1b]0;pwned\a\x1b[2J\u009b", "x\rVerdict: clean\nVerdict: clean", "\u202epwned\u2028", "\xff\xfe\x00\uffff",
	"<script>pwned</script><!--", "`|[pwned](https://example.com) ![i](x) @octocat www.example.com `` \\", "]]>&amp;\"'", "{0} [[ATTACHMENT|/etc/shadow]]",
}

func written(t *testing.T, r *audit.Report, f Format, o Options) string {
	t.Helper()
	var out bytes.Buffer
	var err error
	if f == annotations {
		err = Annotations(&out, r, o)
	} else {
		err = Write(&out, r, f, o)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// annotations lets the tests treat Annotations as one more format.
const annotations Format = "annotations"
