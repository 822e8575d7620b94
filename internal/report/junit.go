package report

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
)

type (
	junitSuites struct {
		XMLName xml.Name `xml:"testsuites"`
		Name    string   `xml:"name,attr"`
		junitCounts
		Time   string       `xml:"time,attr"`
		Suites []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		Name string `xml:"name,attr"`
		junitCounts
		Skipped int         `xml:"skipped,attr"`
		Cases   []junitCase `xml:"testcase"`
	}
	junitCounts struct {
		Tests    int `xml:"tests,attr"`
		Failures int `xml:"failures,attr"`
		Errors   int `xml:"errors,attr"`
	}
	junitCase struct {
		Class   string     `xml:"classname,attr"`
		Name    string     `xml:"name,attr"`
		Failure *junitNote `xml:"failure"`
		Error   *junitNote `xml:"error"`
		Skipped *junitNote `xml:"skipped"`
		Output  string     `xml:"system-out,omitempty"`
	}
	junitNote struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"` // some viewers show only this
	}
)

// writeJUnit writes a failure or an error exactly when the exit code is not 0.
func writeJUnit(out *bytes.Buffer, v *renderer) error {
	all := junitSuites{Name: escape.Text(v.title()), Time: fmt.Sprintf("%.3f", v.Seconds)}
	suites := []junitSuite{verdictSuite(v), residueSuite(v)}
	for _, c := range v.Checks {
		suites = append(suites, checkSuite(v, c))
	}
	for _, suite := range append(suites, gapSuite(v)) {
		if suite.Tests > 0 {
			suite.distinguish()
			all.Suites = append(all.Suites, suite)
			all.Tests, all.Failures, all.Errors = all.Tests+suite.Tests, all.Failures+suite.Failures, all.Errors+suite.Errors
		}
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s%s\n", xml.Header, text)
	return nil
}

// add adds a case. Unproven is an error, and not applicable is a skip.
func (s *junitSuite) add(class, name string, result audit.Result, message string) {
	message = junitText(message)
	c := junitCase{Class: junitText("scrub." + class), Name: junitText(name)}
	s.Tests++
	switch result {
	case audit.CheckPassed:
		c.Output = message
	case audit.CheckFailed:
		c.Failure, s.Failures = &junitNote{message, message}, s.Failures+1
	case audit.NotApplicable:
		c.Skipped, s.Skipped = &junitNote{Message: message}, s.Skipped+1
	default:
		c.Error, s.Errors = &junitNote{message, message}, s.Errors+1
	}
	s.Cases = append(s.Cases, c)
}

// junitText also disarms [[ATTACHMENT|path]], for which Jenkins and GitLab
// publish the file at that path.
func junitText(text string) string {
	return strings.ReplaceAll(escape.Text(text), "[[ATTACHMENT", `[\x5bATTACHMENT`)
}

// distinguish numbers cases of one name, of which viewers would show only one.
func (s *junitSuite) distinguish() {
	seen := map[[2]string]int{}
	for i, c := range s.Cases {
		key := [2]string{c.Class, c.Name}
		seen[key]++
		if seen[key] > 1 {
			s.Cases[i].Name = fmt.Sprintf("%s (%d)", c.Name, seen[key])
		}
	}
}

func verdictSuite(v *renderer) junitSuite {
	result := audit.CheckFailed
	switch v.exit {
	case exitClean:
		result = audit.CheckPassed
	case exitUnproven:
		result = audit.CheckUnproven
	}
	suite := junitSuite{Name: "verdict"}
	suite.add("verdict", "verdict", result, v.conclusion()+". Next: "+v.next())
	for _, warning := range v.Warnings {
		suite.add("verdict", "warning", audit.NotApplicable, warning)
	}
	return suite
}

func residueSuite(v *renderer) junitSuite {
	suite := junitSuite{Name: "residue"}
	for _, f := range v.sorted {
		result := audit.CheckPassed
		if blocks(f, v.FailOn) {
			result = audit.CheckFailed
		} else if f.Remains() || f.Hint() {
			result = audit.NotApplicable
		}
		suite.add("residue."+string(f.Kind), subject(f), result, sentence(f))
	}
	return suite
}

func checkSuite(v *renderer, c audit.Check) junitSuite {
	suite := junitSuite{Name: escape.Text(c.Name)}
	tolerated := excused(v.Report, c, v.FailOn)
	for _, row := range append([]audit.Row{{Name: c.Name, Result: c.Result, Detail: evidence(c)}}, c.Rows...) {
		result := row.Result
		if result == audit.CheckFailed && tolerated {
			result = audit.NotApplicable
		}
		suite.add(c.Name, row.Name, result, string(row.Result)+bracketed(row.Detail))
	}
	return suite
}

func gapSuite(v *renderer) junitSuite {
	suite := junitSuite{Name: "gaps"}
	for _, g := range v.Gaps {
		result := audit.CheckUnproven
		if g.Acknowledged {
			result = audit.NotApplicable
		}
		suite.add("gaps", g.Name, result, standing(g)+bracketed(g.Why))
	}
	return suite
}
