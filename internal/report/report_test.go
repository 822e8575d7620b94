package report

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/xeipuuv/gojsonschema"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestGolden(t *testing.T) {
	got := map[string]string{"verify.prom": string(metrics(sample(), noon))}
	for _, f := range append(formats, annotations) {
		got["verify."+string(f)] = written(t, sample(), f, Options{Version: "1.0.0"})
	}
	got["counts.text"] = written(t, sample(), Text, Options{CountsOnly: true})
	leak, survivors := sample(), sample()
	leak.Command, leak.Findings, leak.Checks = "leakcheck", nil, leak.Checks[1:2]
	leak.Survivors, leak.Gaps, leak.Warnings = nil, nil, nil
	survivors.Command, survivors.Findings, survivors.Checks = "survivors", nil, nil
	got["leakcheck.text"], got["survivors.text"] = written(t, leak, Text, Options{}), written(t, survivors, Text, Options{})
	for name, text := range got {
		name = filepath.Join("../../testdata/golden", name)
		if *update {
			if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, err := os.ReadFile(name)
		if diff := cmp.Diff(string(want), text); diff != "" {
			t.Errorf("%s (rewrite it with -update): %v\n%s", name, err, diff)
		}
	}
}

func TestExitCode(t *testing.T) {
	low, high := file("/a", rules.Temp, rules.Low, audit.Found), file("/b", rules.Home, rules.High, audit.Found)
	token := low
	token.Fingerprint = "1"
	passed, differs := check(audit.BaselineCheck, audit.CheckPassed), check(audit.BaselineCheck, audit.CheckFailed)
	partial := verdict.Check(audit.BaselineCheck, []audit.Row{{Result: audit.CheckFailed}, {Result: audit.CheckUnproven}})
	type findings = []audit.Finding
	type checks = []audit.Check
	for name, c := range map[string]struct {
		report          audit.Report
		always, forHigh int
	}{
		"clean":             {audit.Report{Checks: checks{passed}}, 0, 0},
		"wiped":             {audit.Report{Checks: checks{passed}, Findings: findings{file("/a", rules.Home, rules.Critical, audit.Removed)}}, 0, 0},
		"unchecked":         {audit.Report{}, 2, 2},
		"low":               {audit.Report{Checks: checks{differs}, Findings: findings{low}}, 1, 0},
		"high":              {audit.Report{Checks: checks{differs}, Findings: findings{low, high}}, 1, 1},
		"low secret":        {audit.Report{Checks: checks{check(audit.GitleaksCheck, audit.CheckFailed)}, Findings: findings{token}}, 1, 0},
		"low, no baseline":  {audit.Report{Findings: findings{low}}, 1, 2},
		"low, partly seen":  {audit.Report{Checks: checks{partial}, Findings: findings{low}}, 1, 2},
		"low, open gap":     {audit.Report{Checks: checks{differs}, Findings: findings{low}, Gaps: []audit.Gap{{}}}, 1, 2},
		"low and a leak":    {audit.Report{Checks: checks{differs, check(audit.BackToBackCheck, audit.CheckFailed)}, Findings: findings{low}}, 1, 1},
		"low but stuck":     {audit.Report{Checks: checks{differs}, Findings: findings{file("/a", rules.Temp, rules.Low, audit.Failed)}}, 1, 1},
		"no severity":       {audit.Report{Checks: checks{differs}, Findings: findings{file("/a", rules.Temp, "", audit.Found)}}, 1, 1},
		"unexplained check": {audit.Report{Checks: checks{differs}}, 1, 1},
		"acknowledged gap":  {audit.Report{Checks: checks{passed}, Gaps: []audit.Gap{{Acknowledged: true}}}, 0, 0},
		"retired":           {audit.Report{Checks: checks{passed}, Retired: "too old"}, 3, 3},
	} {
		for failOn, want := range map[rules.Severity]int{"": c.always, rules.Low: c.always, rules.High: c.forHigh} {
			if got := ExitCode(&c.report, failOn); got != want {
				t.Errorf("%s, failing on %q: exit %d, want %d", name, failOn, got, want)
			}
			// A gate that reads the report must agree with one that reads the exit code.
			for _, o := range []Options{{FailOn: failOn}, {FailOn: failOn, CountsOnly: true}} {
				for f, red := range map[Format]string{JUnit: `<(failure|error) `, SARIF: `"level": "error"`, annotations: `::error `} {
					if text := written(t, &c.report, f, o); regexp.MustCompile(red).MatchString(text) != (want != 0) {
						t.Errorf("%s, %+v: exit %d, but %s says\n%s", name, o, want, f, text)
					}
				}
			}
		}
	}
}

func TestHostileNamesStayText(t *testing.T) {
	command := regexp.MustCompile(`(?m)^\s*::|##[a-z]*\[`)
	annotation := regexp.MustCompile(`(?m)^::(error|warning) title=scrub[^:,\n]*::`)
	span := regexp.MustCompile("`[^`|<\n]+`")
	for _, name := range hostile {
		for _, f := range append(formats, annotations) {
			for _, o := range []Options{{}, {All: true}} {
				text := written(t, tainted(name), f, o)
				safe := !strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) && utf8.ValidString(text)
				lines := strings.Count(text, "\n") - strings.Count(text, `"name_base64"`)
				safe = safe && lines == strings.Count(written(t, tainted("x"), f, o), "\n")
				switch f {
				case annotations:
					safe = safe && len(annotation.FindAllString(text, -1)) == strings.Count(text, "\n") && !strings.Contains(text, "%0A")
					text = annotation.ReplaceAllString(text, "command ")
				case Markdown:
					safe = safe && span.ReplaceAllString(text, "") == span.ReplaceAllString(written(t, tainted("x"), f, o), "")
				case JUnit:
					var suites junitSuites
					safe = safe && xml.Unmarshal([]byte(text), &suites) == nil && suites.Tests == strings.Count(text, "<testcase ") &&
						!strings.Contains(text, "[[ATTACHMENT")
				case SARIF:
					validSARIF(t, text)
				}
				if !safe || command.MatchString(text) {
					t.Fatalf("%q is more than text in %s:\n%s", name, f, text)
				}
			}
		}
	}
}

// sarifSchema is the JSON schema that OASIS publishes with SARIF 2.1.0, as
// shipped in github.com/owenrumney/go-sarif v3.3.1, without its white space.
var sarifSchema = sync.OnceValues(func() (*gojsonschema.Schema, error) {
	text, err := os.ReadFile("../../testdata/sarif-schema-2.1.0.json")
	if err != nil {
		return nil, err
	}
	return gojsonschema.NewSchema(gojsonschema.NewBytesLoader(text))
})

func sarifFaults(t *testing.T, text string) []gojsonschema.ResultError {
	t.Helper()
	schema, err := sarifSchema()
	if err != nil {
		t.Fatal(err)
	}
	result, err := schema.Validate(gojsonschema.NewStringLoader(text))
	if err != nil {
		t.Fatal(err)
	}
	return result.Errors()
}

func validSARIF(t *testing.T, text string) sarifRun {
	t.Helper()
	var log sarifLog
	if faults, err := sarifFaults(t, text), json.Unmarshal([]byte(text), &log); len(faults) > 0 || err != nil {
		t.Fatal(faults, err)
	}
	return log.Runs[0]
}

func TestSARIFFollowsItsSchema(t *testing.T) {
	clean := &audit.Report{Checks: []audit.Check{check(audit.BaselineCheck, audit.CheckPassed)}}
	for _, r := range []*audit.Report{sample(), clean, {}, {Retired: "too old"}} {
		for _, o := range []Options{{}, {CountsOnly: true, Version: "1.0.0"}} {
			run := validSARIF(t, written(t, r, SARIF, o))
			for _, result := range run.Results {
				if got := run.Tool.Driver.Rules[result.RuleIndex].ID; got != result.RuleID {
					t.Errorf("a result of %s points at %s", result.RuleID, got)
				}
			}
		}
	}
	if len(sarifFaults(t, strings.ReplaceAll(written(t, sample(), SARIF, Options{}), `"error"`, `"fatal"`))) == 0 {
		t.Error("the validator accepts a level that SARIF does not have")
	}
}

func TestNamesSurviveJSONAndSARIF(t *testing.T) {
	for _, name := range hostile {
		name = "/" + name + "#?a:b"
		r := &audit.Report{Findings: []audit.Finding{file(name, rules.Temp, rules.Low, audit.Found)}}
		back, err := Read(strings.NewReader(written(t, r, JSON, Options{})))
		if err != nil || back.Findings[0].Name != name {
			t.Errorf("%q came back from JSON as %+v, %v", name, back, err)
		}
		uri := validSARIF(t, written(t, r, SARIF, Options{})).Results[0].Locations[0].Physical.Artifact.URI
		if parsed, err := url.Parse(uri); err != nil || parsed.Path != name {
			t.Errorf("%q came back from SARIF as %q, %v", name, uri, err)
		}
	}
}

func TestCountsOnlyShowsNothingOfTheTask(t *testing.T) {
	for _, command := range []string{"verify", "survivors", "leakcheck"} {
		one, other := tainted("customer"), tainted("merger")
		one.Command, other.Command = command, command
		for _, f := range append(formats, annotations) {
			o := Options{CountsOnly: true, All: true}
			if diff := cmp.Diff(written(t, one, f, o), written(t, other, f, o)); diff != "" {
				t.Errorf("%s as %s depends on the task's text:\n%s", command, f, diff)
			}
		}
		if diff := cmp.Diff(metrics(one, noon), metrics(other, noon)); diff != "" {
			t.Errorf("metrics depend on the task's text:\n%s", diff)
		}
	}
}

func TestWritingLeavesTheReportAlone(t *testing.T) {
	r := sample()
	for _, f := range formats {
		written(t, r, f, Options{CountsOnly: f == Text, FailOn: rules.Critical})
	}
	if diff := cmp.Diff(sample(), r); diff != "" {
		t.Error(diff)
	}
}

func TestASummaryIsShortButListsEveryFailure(t *testing.T) {
	r := &audit.Report{}
	long := strings.Repeat("deep/", 200)
	for i := range 300 {
		r.Findings = append(r.Findings,
			file(fmt.Sprintf("/gone/%s%d", long, i), rules.Temp, rules.Low, audit.Removed),
			file(fmt.Sprintf("/stuck/%s%d", long, i), rules.Temp, rules.Low, audit.Failed))
	}
	for f, limit := range map[Format]int{Text: mostPerKind, Markdown: mostPerTable} {
		short, all := written(t, r, f, Options{}), written(t, r, f, Options{All: true})
		got := []int{strings.Count(short, "/stuck/"+long), strings.Count(short, "/gone/"), strings.Count(short, "/gone/"+long), strings.Count(all, "/gone/"+long)}
		if !cmp.Equal(got, []int{300, limit, 0, 300}) || !strings.Contains(short, fmt.Sprintf("%d more", 300-limit)) {
			t.Errorf("%s lists %v", f, got)
		}
	}
	if lines := strings.Count(written(t, r, annotations, Options{}), "\n"); lines != 10 {
		t.Errorf("%d annotations; GitHub shows 10", lines)
	}
}

func TestTextEndsWithVerdictAndNextStep(t *testing.T) {
	passed := []audit.Check{check(audit.BaselineCheck, audit.CheckPassed)}
	found := []audit.Finding{file("/a", rules.Temp, rules.Low, audit.Found)}
	for want, r := range map[string]audit.Report{
		"clean\nNext: nothing; the machine is ready":            {Command: "verify", Checks: passed},
		"clean\nNext: rotate":                                   {Command: "verify", Checks: passed, Findings: []audit.Finding{{Outcome: audit.Removed, Fingerprint: "1"}}},
		"dirty (1 finding remains)\nNext: run `scrub --verify`": {Command: "audit", Digest: "1", Findings: found},
		"dirty (1 finding remains)\nNext: undo what remains":    {Command: "verify", Findings: found},
		"dirty (1 finding remains)\nNext: nothing was touched":  {Command: "verify", Observe: true, Findings: found},
		"dirty (1 finding remains)\nNext: run `eval":            {Command: "verify", Findings: []audit.Finding{{Surface: audit.Variable, Outcome: audit.Failed}}},
		"dirty (1 finding remains)\nNext: its own":              {Findings: found, Next: "its own"},
		"unproven (no check was run)\nNext: run `scrub init`":   {Command: "audit"},
		"unproven (1 gap is not acknowledged)\nNext: close":     {Checks: passed, Gaps: []audit.Gap{{}}},
		"retire (too old)\nNext: replace":                       {Retired: "too old"},
	} {
		text := written(t, &r, Text, Options{})
		if !regexp.MustCompile(regexp.QuoteMeta("Verdict: "+want) + `.*\n$`).MatchString(text) {
			t.Errorf("want %q at the end of\n%s", want, text)
		}
	}
}

func TestARowThatRepeatsItsCheckIsShownOnce(t *testing.T) {
	const tally = "secrets: 1 found"
	scan := audit.Check{Name: audit.GitleaksCheck, Result: audit.CheckFailed, Detail: tally, Rows: []audit.Row{{Name: tally, Result: audit.CheckFailed}}}
	if text := written(t, &audit.Report{Checks: []audit.Check{scan}}, Text, Options{}); strings.Count(text, tally) != 1 {
		t.Error(text)
	}
}

func TestAProbeShowsWhatItDidNotTest(t *testing.T) {
	r := &audit.Report{Command: "probe", Checks: []audit.Check{
		verdict.Check("unauthorised effects", []audit.Row{{Name: "write outside", Result: audit.CheckPassed}}),
		verdict.Check("limit behaviour", []audit.Row{{Name: "memory", Result: audit.CheckPassed}}),
		verdict.Check("not tested", []audit.Row{{Name: "kernel exploits", Result: audit.NotApplicable}}),
	}}
	for _, f := range []Format{Text, Markdown} {
		text := written(t, r, f, Options{})
		if !strings.Contains(text, "memory") || !strings.Contains(text, "kernel exploits") || strings.Contains(text, "write outside") {
			t.Error(text)
		}
	}
}

func TestATrialAnnotatesNoError(t *testing.T) {
	r := sample()
	r.Observe = true
	if text := written(t, r, annotations, Options{}); strings.Contains(text, "::error") || !strings.Contains(text, "CLAUDE.md") {
		t.Error(text)
	}
}

func TestTheManualNamesEveryFieldAndMetric(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/reports.md")
	if err != nil {
		t.Fatal(err)
	}
	output := written(t, tainted("\xff"), JSON, Options{}) + string(metrics(sample(), noon))
	for _, match := range regexp.MustCompile(`"(\w+)": |# TYPE (\w+)`).FindAllStringSubmatch(output, -1) {
		if name := match[1] + match[2]; !regexp.MustCompile("[`\"]" + name + "[`\"]").Match(manual) {
			t.Fatalf("docs/reference/reports.md lacks %s", name)
		}
	}
}

func TestColourAddsOnlyColour(t *testing.T) {
	coloured, bare := written(t, sample(), Text, Options{Colour: true}), written(t, sample(), Text, Options{})
	if coloured == bare || regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(coloured, "") != bare {
		t.Errorf("%q", coloured)
	}
}

func TestRead(t *testing.T) {
	stored, err := os.ReadFile("../../testdata/formats/report-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	text := string(stored)
	for _, variant := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		got, err := Read(strings.NewReader(variant))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(written(t, sample(), JSON, Options{}), written(t, got, JSON, Options{})); diff != "" {
			t.Error(diff)
		}
	}
	for bad, want := range map[string]string{
		"": "not a scrub report", "{}": "no schema", text[:len(text)/2]: "not a scrub report", text + text: "not a scrub report",
		`{"schema": 2, "verdict": {}}`: "schema 2", `{"schema": 1, "findings": 1}`: "damaged",
		strings.Replace(text, `"dirty"`, `"clean"`, 1): `its content says "dirty"`,
	} {
		if _, err := Read(strings.NewReader(bad)); fault.Cure(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", bad, err, want)
		}
	}
}

func TestJSONInBatchesIsTheSameText(t *testing.T) {
	for _, size := range []int{batchSize, batchSize + 1, 2 * batchSize, 2*batchSize + 7} {
		for _, last := range []audit.Outcome{audit.Removed, audit.Failed} {
			r := &audit.Report{Checks: []audit.Check{{Name: audit.BaselineCheck, Result: audit.CheckPassed}}, AtRisk: sample().Findings}
			for i := range size {
				name := fmt.Sprintf("/work/%d ##[%s%s", i, findingsOpen, findingsClose)
				r.Findings = append(r.Findings, audit.Finding{Surface: audit.File, Name: name, Outcome: audit.Removed})
			}
			r.Findings[size-1].Outcome = last
			var want strings.Builder
			if err := escape.JSON(&want, r, indent); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want.String(), written(t, r, JSON, Options{})); diff != "" {
				t.Errorf("%d findings, the last %s:\n%s", size, last, diff)
			}
			if err := Write(fullDisk{}, r, JSON, Options{}); !errors.Is(err, syscall.ENOSPC) {
				t.Errorf("%d findings on a full disk: %v", size, err)
			}
		}
	}
}

func TestBadFormatAndFullDisk(t *testing.T) {
	if f, err := ParseFormat("SARIF"); f != SARIF || err != nil {
		t.Error(f, err)
	}
	if _, err := ParseFormat("xml"); !strings.Contains(fault.Cure(err), "junit") {
		t.Error(err)
	}
	if err := Write(fullDisk{}, sample(), Text, Options{}); !errors.Is(err, syscall.ENOSPC) {
		t.Error(err)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestSize(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1536: "1.5 KiB", 1<<20 - 1: "1.0 MiB", 1<<63 - 1: "8.0 EiB"} {
		if got := Size(bytes); got != want {
			t.Errorf("Size(%d) = %s, want %s", bytes, got, want)
		}
	}
}

func TestReportsStayWithinGitHubsLimits(t *testing.T) {
	r := &audit.Report{Command: audit.VerifyCommand}
	for i := range 26_000 {
		r.Findings = append(r.Findings, audit.Finding{Surface: audit.File, Name: fmt.Sprintf("/%0200d", i), Outcome: audit.Failed, Error: "locked"})
	}
	var summary, sarif bytes.Buffer
	if err := errors.Join(Write(&summary, r, Markdown, Options{}), Write(&sarif, r, SARIF, Options{})); err != nil {
		t.Fatal(err)
	}
	if summary.Len() > 1<<20 || !strings.Contains(summary.String(), "more; `--all` lists them") {
		t.Errorf("the summary has %d bytes", summary.Len())
	}
	if n := strings.Count(sarif.String(), `"ruleId"`); n != 25_000 || !strings.Contains(sarif.String(), "only the worst 25000") {
		t.Errorf("SARIF has %d results", n)
	}
}
