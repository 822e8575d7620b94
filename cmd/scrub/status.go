package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

func statusCommand(g *globals) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether each enrolled user's machine is fit to take tasks",
		Long: `Says whether the hooks or the service are wired, this boot is recorded, the policy
is in step with the baseline, the last verdict was clean, and the machine is in
service, and lists the open tasks. It reads only scrub's records, so it is quick
and safe during a job.

Exit codes: 0 healthy, 1 not.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: text or json")
	cmd.RunE = func(*cobra.Command, []string) error {
		if format != "text" && format != "json" {
			return fault.New("use text or json", "the status cannot be shown as %q", format)
		}
		healthy, err := showStatus(g, format == "json")
		if err == nil && !healthy {
			return exitCode(exitResidue)
		}
		return err
	}
	return cmd
}

// showOverview is what scrub does with no command.
func showOverview(g *globals) error {
	_, err := showStatus(g, false)
	if err == nil {
		fmt.Println("\n`scrub --help` lists the commands.")
	}
	return err
}

func showStatus(g *globals, asJSON bool) (healthy bool, err error) {
	health, err := scrub.Health(g.options())
	switch {
	case err != nil && !errors.Is(err, scrub.ErrNoBaseline):
		return false, err
	case asJSON:
		return health.Healthy, escape.JSON(os.Stdout, health, "  ")
	case err != nil:
		say("There is no baseline: %s.", fault.Cure(err))
		say("To try scrub safely, run `scrub demo`.")
	}
	for i, user := range health.Users {
		if i > 0 {
			fmt.Println()
		}
		showHealth(user)
	}
	return health.Healthy, nil
}

func showHealth(user audit.UserHealth) {
	if user.Healthy {
		say("%s: healthy", user.User)
	} else {
		say("%s: NOT healthy", user.User)
	}
	for _, check := range user.Checks {
		say("  %-4s  %-10s  %s", map[bool]string{true: "ok", false: "FAIL"}[check.OK], check.Name, check.Detail)
	}
	if user.Digest != "" {
		say("  In mode %s, with the digest %s", user.Mode, user.Digest)
	}
	for _, t := range user.Tasks {
		say("  Open: %s", openTaskText(t))
	}
	for _, note := range user.Notes {
		say("  Note: %s", note)
	}
}

func openTaskText(t audit.OpenTask) string {
	facts := []string{"run " + t.Run, map[bool]string{true: "fresh", false: "in place"}[t.Fresh]}
	if t.Confined {
		facts = append(facts, "confined")
	}
	if !t.Started.IsZero() {
		facts = append(facts, "since "+t.Started.Local().Format(time.DateTime))
	}
	switch {
	case !t.Alive:
		facts = append(facts, "abandoned")
	case t.Holder == 0:
		facts = append(facts, "with no holder")
	default:
		facts = append(facts, fmt.Sprint("held by process ", t.Holder))
	}
	if t.Running {
		facts = append(facts, "running a command")
	}
	labels := labelText(&audit.Receipt{Job: t.Job, Labels: t.Labels})
	return strings.TrimSuffix(strings.Join(facts, ", ")+"; "+labels, "; ")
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
