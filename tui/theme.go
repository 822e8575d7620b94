package tui

import (
	"charm.land/lipgloss/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/triage"
	"github.com/scrub/scrub/rules"
)

// theme holds the styles. Colour only ever repeats what a word or a sign says,
// so nothing is lost under NO_COLOR.
type theme struct {
	plain, strong, faint, selected lipgloss.Style
	accent, good, warn, bad, worst lipgloss.Style
}

// newTheme uses the terminal's own palette, except for the yellow, cyan and
// green that most palettes make unreadable on a light background.
func newTheme(dark bool) *theme {
	pick, plain := lipgloss.LightDark(dark), lipgloss.NewStyle()
	return &theme{
		plain:    plain,
		strong:   plain.Bold(true),
		faint:    plain.Faint(true),
		selected: plain.Reverse(true),
		accent:   plain.Foreground(pick(lipgloss.ANSIColor(25), lipgloss.Cyan)),
		good:     plain.Foreground(pick(lipgloss.ANSIColor(28), lipgloss.Green)),
		warn:     plain.Foreground(pick(lipgloss.ANSIColor(130), lipgloss.Yellow)),
		bad:      plain.Foreground(lipgloss.Red),
		worst:    plain.Foreground(lipgloss.Red).Bold(true),
	}
}

func (t *theme) severity(s rules.Severity) lipgloss.Style {
	switch s {
	case rules.Critical:
		return t.worst
	case rules.High:
		return t.bad
	case rules.Medium:
		return t.warn
	}
	return t.faint
}

func (t *theme) action(a triage.Action) lipgloss.Style {
	return [...]lipgloss.Style{triage.Undecided: t.faint, triage.Scrub: t.bad, triage.Keep: t.good, triage.Accept: t.accent}[a]
}

func (t *theme) verdict(v audit.Verdict) lipgloss.Style {
	switch v {
	case audit.Clean:
		return t.good.Bold(true)
	case audit.Unproven:
		return t.warn.Bold(true)
	}
	return t.worst
}

func (t *theme) result(r audit.Result) lipgloss.Style {
	switch r {
	case audit.CheckPassed:
		return t.good
	case audit.CheckFailed:
		return t.worst
	case audit.NotApplicable:
		return t.faint
	}
	return t.warn
}

func (t *theme) outcome(o audit.Outcome) lipgloss.Style {
	if o == audit.Removed || o == audit.Restored {
		return t.good
	}
	return t.worst
}
