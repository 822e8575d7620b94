package scrub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

// A harness enrols once, and then runs each task between a gate and a scrub.
func Example() {
	if code, handled := scrub.Stage(); handled {
		os.Exit(code)
	}
	m, err := scrub.Open(scrub.Options{User: "runner"})
	if err != nil {
		log.Fatalf("%v; %s", err, scrub.Hint(err))
	}
	defer m.Close()
	result, err := m.Run(context.Background(), scrub.RunOptions{Task: scrub.Task{Team: "web"}, Command: []string{"make", "test"}})
	if err != nil || result.Receipt == nil {
		log.Print("the task did not run, or was not scrubbed away: ", err)
		return
	}
	fmt.Println(result.Receipt.Run, result.Code, result.Report.Verdict())
}

func ExamplePropose() {
	ctx := context.Background()
	proposal, err := scrub.Propose(ctx, scrub.Options{User: "runner"}, scrub.EnrolOptions{Workspaces: []string{"/srv/work"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("every scrub will wipe", proposal.Policy.Restore)
	m, err := proposal.Enrol(ctx)
	if err != nil {
		log.Fatal(err)
	}
	m.Close()
}

// rehearsal enrols two new folders, so that an example touches nothing else.
func rehearsal() (m *scrub.Machine, workspace string, done func()) {
	folder, err := os.MkdirTemp("", "scrub-example-")
	home, workspace := filepath.Join(folder, "home"), filepath.Join(folder, "work")
	if err = errors.Join(err, os.Mkdir(home, 0o700), os.Mkdir(workspace, 0o700)); err == nil {
		m, err = scrub.Rehearse(context.Background(), home, workspace, filepath.Join(folder, "state"))
	}
	if err != nil {
		log.Fatal(err)
	}
	return m, workspace, func() { m.Close(); _ = os.RemoveAll(folder) }
}

// Begin and End go around a task that the caller runs itself.
func ExampleMachine_Begin() {
	m, workspace, done := rehearsal()
	defer done()
	ctx := context.Background()

	gate, err := m.Begin(ctx, scrub.BeginOptions{Task: scrub.Task{Team: "web"}, Holder: os.Getpid()})
	if err != nil || gate.Verdict() != audit.Clean {
		log.Print("the task must not start: ", err)
		return
	}
	_ = os.WriteFile(filepath.Join(workspace, "customers.csv"), []byte("Ada\n"), 0o600) // the task

	after, err := m.End(ctx)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(filepath.Base(after.Findings[0].Name), after.Findings[0].Outcome)
	if receipt, err := m.Receipt("last"); err == nil {
		fmt.Println(receipt.Run, receipt.Labels.Team, receipt.Verdict)
	}
}

func ExampleWriteReport() {
	report := &audit.Report{Findings: []audit.Finding{
		{Surface: audit.File, Name: "/srv/work/left", Change: audit.Added, Kind: rules.Workspace, Severity: rules.Medium, Outcome: audit.Found},
	}}
	if err := scrub.WriteReport(io.Discard, report, scrub.ReportOptions{Format: "sarif"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Verdict(), scrub.ExitCode(report))
	// Output: dirty 1
}

func ExampleHint() {
	err := scrub.WriteReport(os.Stdout, &audit.Report{}, scrub.ReportOptions{Format: "yaml"})
	fmt.Println(scrub.Hint(err) != "")
	// Output: true
}
