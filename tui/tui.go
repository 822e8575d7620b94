// Package tui is scrub's terminal interface: a tree of an audit's findings, in
// which an operator decides what is scrubbed, kept or accepted. It acts only
// through scrub.Machine.
package tui

import (
	"context"
	"errors"
	"os"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/term"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
	"github.com/scrub/scrub/tui/internal/hush"
)

func init() { hush.Restore() }

// Triage audits an enrolment and shows it on the terminal of standard input and
// output. Unless o.ReadOnly is set, it holds the enrolment's lock until it
// returns. On a machine with no baseline it shows, read-only, what
// scrub.AuditKnown finds in the home and the workspaces.
//
// It returns the latest report, or nil if the user left before there was one.
func Triage(ctx context.Context, o scrub.Options, workspaces []string) (*audit.Report, error) {
	if err := needTerminal(); err != nil {
		return nil, err
	}
	s, err := openSession(ctx, o, workspaces)
	if err != nil {
		return nil, err
	}
	defer s.close()
	m := newModel(s, s.source, s.locked)
	switch err := show(ctx, m); {
	case err != nil:
		return nil, err
	case m.applying:
		return nil, fault.New("run `scrub tui` again to see what is left", "the change was stopped part-way")
	case m.report == nil:
		return nil, m.proof.err
	}
	return m.report, nil
}

// Browse shows a saved report under a name, and looks at nothing on this machine.
func Browse(ctx context.Context, name string, report *audit.Report) error {
	if err := needTerminal(); err != nil {
		return err
	}
	m := newModel(nil, safe(name), "this is a saved report")
	m.report = report
	return show(ctx, m)
}

func needTerminal() error {
	if !term.IsTerminal(os.Stdin.Fd()) || !term.IsTerminal(os.Stdout.Fd()) || os.Getenv("TERM") == "dumb" {
		return fault.New("`scrub audit` gives the same findings as text or JSON", "scrub tui needs a terminal that it can draw on")
	}
	return nil
}

func show(ctx context.Context, m *model) error {
	// Left to itself, bubbletea would run tmux from PATH to learn the colours.
	colours := max(colorprofile.Env(os.Environ()), colorprofile.ASCII)
	if os.Getenv("NO_COLOR") != "" {
		colours = colorprofile.ASCII
	}
	_, err := tea.NewProgram(m, tea.WithContext(ctx), tea.WithColorProfile(colours), tea.WithoutSignalHandler()).Run()
	if errors.Is(err, tea.ErrProgramKilled) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
