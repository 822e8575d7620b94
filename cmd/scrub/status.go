package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

func showStatus(cmd *cobra.Command, g *globals) error {
	err := withMachine(g.caller(true), func(m *scrub.Machine) error {
		showSummary(m.Summary())
		for _, line := range m.Status() {
			say("%s", line)
		}
		return nil
	})
	if errors.Is(err, scrub.ErrNoBaseline) {
		say("There is no baseline: %s.", fault.Cure(err))
		say("To try scrub safely, run `scrub demo`.")
	} else if err != nil {
		return err
	}
	fmt.Println()
	return cmd.Help()
}

func showSummary(s scrub.Summary) {
	field := func(name, value string) {
		if value != "" {
			say("%-9s %s", name, value)
		}
	}
	field("User", s.User+", in mode "+s.Mode)
	field("Digest", s.Digest)
	field("Recorded", fmt.Sprintf("%s (%s ago)", s.Recorded.Format(time.RFC3339), roughly(time.Since(s.Recorded))))
	field("Holds", fmt.Sprintf("%d entries, with %s of copies", s.Entries, report.Size(s.StoreBytes)))
	field("Restore", strings.Join(s.Restore, ", "))
	field("Shared", strings.Join(s.Shared, ", "))
	field("Guard", strings.Join(s.Guard, ", "))
	field("Policy", s.Policy)
	field("State", s.State)
	if !s.BootRecorded {
		field("Boot", "not recorded; run `scrub baseline boot` before this boot's first task")
	}
	if !s.Trusted {
		field("Trust", "a hostile task could edit scrub's own files; --expect pins them")
	}
}

func roughly(age time.Duration) string {
	if age >= 48*time.Hour {
		return fmt.Sprint(int(age.Hours()/24), " days")
	}
	return age.Round(time.Second).String()
}
