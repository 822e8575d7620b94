package main

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/scrub"
)

const statusFlag = "status"

// statusFile is where a program that calls run or exec learns how that went. Naming it keeps
// scrub's messages off standard error.
type statusFile struct{ fileFlag }

// commandStatus is what the file holds. Every key is always there.
type commandStatus struct {
	Schema    int      `json:"schema"`
	Run       string   `json:"run"`
	Code      int      `json:"code"` // scrub's own
	Exit      *int     `json:"exit"` // the command's, if it started
	Failed    string   `json:"failed"`
	Error     string   `json:"error"`
	Hint      string   `json:"hint"`
	CutOff    string   `json:"cut_off"`
	TimedOut  bool     `json:"timed_out"`
	Ceiling   string   `json:"ceiling"`
	Tripwires []string `json:"tripwires"`
	Messages  []string `json:"messages"`
}

func addStatusFlag(cmd *cobra.Command, g *globals) *statusFile {
	status := &statusFile{fileFlag{g: g}}
	cmd.Flags().Var(status, statusFlag, "write how it went, and scrub's messages, to this `file` as JSON, and nothing to standard error")
	return status
}

func (s *statusFile) Set(path string) error {
	if err := s.fileFlag.Set(path); err != nil {
		s.file = nil
		return err
	}
	messages.withhold()
	return nil
}

// tell says how a command has ended. It returns the code to exit with, which is not the
// command's if the caller could not be told.
func (s *statusFile) tell(ctx context.Context, result scrub.RunResult, failure error) (code int) {
	if s == nil || !s.given() {
		if failure != nil {
			complain(failure)
		}
		return result.Code
	}
	status := statusOf(result, failure)
	withheld := messages.resume()
	for line := range strings.Lines(withheld) {
		status.Messages = append(status.Messages, strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "scrub: "))
	}
	var text bytes.Buffer
	_ = writeIndented(&text, status) // plain values always encode
	if err := s.write(ctx, outfile.Evidence, text.Bytes()); err != nil {
		_, _ = messages.Write([]byte(withheld)) // it never fails
		complain(errors.Join(failure, fault.New("name another file with --status", "%w", err)))
		return scrub.ExitNotClean
	}
	return result.Code
}

func statusOf(result scrub.RunResult, failure error) commandStatus {
	s := commandStatus{Schema: audit.Schema, Code: result.Code, Failed: result.Failed(failure), TimedOut: result.TimedOut, Tripwires: []string{}, Messages: []string{}}
	if r := result.Receipt; r != nil {
		s.Run, s.CutOff, s.Ceiling, s.Tripwires = r.Run, r.CutOff, r.Ceiling, append(s.Tripwires, r.Tripwires...)
	}
	if result.Receipt != nil && result.Started {
		s.Exit = result.Receipt.Exit
	}
	switch {
	case failure != nil:
		s.Error, s.Hint = oneLine(failure.Error()), oneLine(cureOf(failure))
	case result.Receipt == nil:
		s.Error, s.Hint = "the gate stayed shut", "the messages say why"
	case s.Failed == "scrub" && result.Report != nil && result.Report.Verdict() != audit.Clean:
		s.Error, s.Hint = "the scrub after the task did not end clean", "see `scrub log "+s.Run+"`"
	case s.Failed == "scrub":
		s.Error, s.Hint = s.CutOff, "see `scrub log "+s.Run+"`"
	}
	return s
}

// statusAskedOf returns the file that a refused command line names, or nil. Parsing stops at
// the first bad flag, so it may not have come that far.
func statusAskedOf(cmd *cobra.Command, args []string) *statusFile {
	flag := cmd.Flags().Lookup(statusFlag)
	if flag == nil {
		return nil
	}
	status, _ := flag.Value.(*statusFile)
	if path, found := findFlag(cmd, args, statusFlag); found && status != nil && !status.given() {
		_ = status.Set(path) // the complaint then goes to standard error
	}
	return status
}

// findFlag returns the value of a flag among scrub's own arguments. It never takes one that may
// be the command's.
func findFlag(cmd *cobra.Command, args []string, wanted string) (value string, found bool) {
	end := slices.Index(args, "--")
	if end >= 0 {
		args = args[:end]
	}
	mayBeValue := false
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		flag := cmd.Flags().Lookup(strings.TrimPrefix(name, "--"))
		switch {
		case !strings.HasPrefix(name, "-") && !mayBeValue && args[i] != cmd.Name():
			return "", false
		case name == "--"+wanted && joined:
			return value, true
		case name == "--"+wanted && i+1 < len(args):
			return args[i+1], true
		case strings.HasPrefix(name, "--") && flag != nil && flag.NoOptDefVal == "" && !joined:
			i++
		}
		mayBeValue = strings.HasPrefix(name, "-") && flag == nil && !joined && end >= 0
	}
	return "", false
}
